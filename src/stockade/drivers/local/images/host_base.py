"""What a build on the `host` image has beyond an agent's view of the machine, and what its image keeps.

Such an image is one layer, which sandboxes get on top of the host's own folders.
"""

import contextlib
import grp
import os
import pwd
from pathlib import Path

from stockade.drivers.local.files.survey import survey
from stockade.drivers.local.images.layers import stamp
from stockade.linux import no_links
from stockade.model.spec import SYSTEM_FOLDERS

KEPT = (*SYSTEM_FOLDERS, "/etc", "/var")

_PACKAGE_DATABASES = ("/var/lib/dpkg", "/var/lib/apt/lists")  # Every user of the machine may read them.
_EXPECTED = """
    root run/lock srv var/backups var/cache/apt/archives/partial var/cache/debconf var/lib/apt/lists/partial
    var/lib/ucf var/log/apt var/spool var/tmp etc/apt/apt.conf.d etc/apt/preferences.d etc/apt/sources.list.d etc/pam.d
""".split()
_PRIVATE = "private files"
_FIRST_PERSON, _NOBODY = 1000, 65534
_CHANGED_BY_UPGRADES = ("/var/lib/dpkg/status", "/etc/ld.so.cache", "/usr/bin")


def furnish(layer: Path) -> list[str]:
    """Writes what package managers expect to find. Returns the host's folders to mount besides the system's."""
    databases = list(filter(os.path.isdir, _PACKAGE_DATABASES))
    for name in (*_EXPECTED, *(each[1:] for each in databases)):
        (layer / name).mkdir(parents=True, exist_ok=True)
    (layer / "var/tmp").chmod(0o1777)
    (layer / "var/run").symlink_to("/run")
    (layer / "var/lock").symlink_to("/run/lock")
    # `adduser` calls programs that ask PAM, and the host's rules may hold logins.
    (layer / "etc/pam.d/other").write_text("".join(f"{each} required pam_permit.so\n" for each in ("auth", "account")))
    # dpkg's database names the system's accounts. People's stay out.
    users = [each for each in pwd.getpwall() if _is_the_systems(each.pw_uid)]
    groups = [each for each in grp.getgrall() if _is_the_systems(each.gr_gid)]
    (layer / "etc/passwd").write_text(
        "".join(f"{each.pw_name}:*:{each.pw_uid}:{each.pw_gid}::{each.pw_dir}:{each.pw_shell}\n" for each in users)
    )
    (layer / "etc/group").write_text("".join(f"{each.gr_name}:*:{each.gr_gid}:\n" for each in groups))
    return databases


def private_paths(folder: str) -> list[str]:
    """What not every user of the machine may read. An agent cannot, and so a build's root must not."""
    test = "( -type d ! -perm -o=rx -o -type f ! -perm -o=r ) -prune".split()
    with no_links.opened(folder) as opened:
        return survey(opened, folder, {_PRIVATE: test})[_PRIVATE]


def version() -> str:
    """Changes when the machine's packages do."""
    return " ".join(str(stamp(os.stat(each))) for each in filter(os.path.exists, _CHANGED_BY_UPGRADES))


def has_folder(layer: Path, path: str) -> bool:
    with contextlib.suppress(OSError), no_links.opened(str(layer), path) as found:
        return os.path.isdir(no_links.path_to(found))
    return False


def _is_the_systems(number: int) -> bool:
    return number < _FIRST_PERSON or number == _NOBODY
