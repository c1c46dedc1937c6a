"""Words the command that installs what this machine lacks, for its own package manager."""

import contextlib
import platform
from collections.abc import Iterable

from stockade.install.home import is_rootless

_APT, _DNF, _PACMAN, _ZYPPER = "apt-get install", "dnf install", "pacman -S", "zypper install"
# By ID or ID_LIKE in os-release(5).
_COMMANDS = {"debian": _APT, "ubuntu": _APT, "fedora": _DNF, "rhel": _DNF, "arch": _PACMAN, "suse": _ZYPPER}
# Where a package is not named after its program. None: the distribution is not known to have one.
_EVERYWHERE = {"nft": "nftables", "ip": "iproute2", "find": "findutils", "mkfs.ext4": "e2fsprogs"}
_EVERYWHERE |= {"mount": "util-linux", "unshare": "util-linux"}
_PACKAGES: dict[str, dict[str, str | None]] = {
    _APT: {"busybox": "busybox-static", "mount": "mount"},
    _DNF: {"ip": "iproute", "umoci": None, "runsc": None},
    _PACMAN: {"runsc": None},
    _ZYPPER: {"busybox": "busybox-static", "ca-certificates": "ca-certificates-mozilla", "runsc": None},
}


def how_to_install(programs: Iterable[str]) -> str:
    """The end of a message."""
    command = _command()
    names = _EVERYWHERE | _PACKAGES.get(command or "", {})
    packages = {program: names.get(program, program) for program in programs}
    steps = []
    if packaged := " ".join(dict.fromkeys(filter(None, packages.values()))):
        sudo = "sudo " if is_rootless() else ""
        steps.append(f"run: {sudo}{command} {packaged}" if command else f"install these packages: {packaged}")
    if unpackaged := [program for program, package in packages.items() if package is None]:
        steps.insert(0, f"get {' and '.join(unpackaged)} from the makers' own releases")
    return ", and ".join(steps)


def _command() -> str | None:
    with contextlib.suppress(OSError):
        release = platform.freedesktop_os_release()
        for name in f"{release['ID']} {release.get('ID_LIKE', '')}".split():
            if name in _COMMANDS:
                return _COMMANDS[name]
    return None
