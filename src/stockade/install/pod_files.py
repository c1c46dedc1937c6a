"""The layout of the volumes that a pod's containers share. The sidecar fills them before the
agent's container starts.
"""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

from stockade.linux import harness, home_files, no_links
from stockade.model.spec import GID, LAUNCHERS, TRUST_BUNDLE, UID

SIDECAR_UID = 1337
SETTINGS, CREDENTIAL, ADDRESSES = "STOCKADE_SIDECAR", "STOCKADE_CREDENTIAL", "POD_ADDRESSES"  # Its variables.

HARNESS, SCRATCH, VOLUMES = "/pod/harness", "/pod/scratch", "/pod/volumes"  # Where the sidecar sees them.
CERTIFICATES, ANCHORS = "/pod/certificates", "/pod/anchors"
READY = f"{HARNESS}/ready"
TOOLS = "/usr/local/lib/stockade"  # In the platform's image.

# Where the agent's container sees them.
OWN = "/.stockade"
HELPER, STATE, CLOSED = f"{OWN}/helper", f"{OWN}/state", f"{OWN}/closed"
ARCHIVE = f"{OWN}/archive"


def are_laid_out() -> bool:
    return os.path.exists(READY)


def lay_out(trust_bundle: str, folders: dict[str, int], home: str | None) -> None:
    """`folders` are the agent's own, with their modes. Outer ones come first.

    `home` is the one among them that it has as its home."""
    os.umask(0o022)
    top = Path(HARNESS)
    _lay_out_trust(trust_bundle)
    (launchers := top / os.path.basename(harness.NODE_LAUNCHERS)).mkdir(exist_ok=True)
    (launchers / "node").write_bytes(harness.NODE_LAUNCHER)
    (launchers / "node").chmod(0o755)
    with contextlib.suppress(FileExistsError):  # The helper, which sees the image, makes what this leads to.
        (top / os.path.basename(LAUNCHERS)).symlink_to(f"{STATE}/launchers")
    # The kernel lets nobody trace a program that they cannot read, and the helper starts without its filter.
    for name, mode in (("helper", 0o711), ("archive", 0o711), ("busybox", 0o755)):
        shutil.copyfile(f"{TOOLS}/{name}", top / name)
        (top / name).chmod(mode)
    try:
        subprocess.run([top / "helper", "run"], stdin=subprocess.DEVNULL, user=UID)
    except PermissionError:  # gVisor runs nothing that it may not read. There its own kernel is the boundary.
        for name in ("helper", "archive"):
            (top / name).chmod(0o755)
    (top / "state").mkdir(exist_ok=True)
    (top / "closed").mkdir(0o700, exist_ok=True)
    (top / "closed/last-words").touch()
    for folder, mode in folders.items():
        if is_new := not os.path.lexists(folder):
            os.mkdir(folder)
        if is_new or folder.startswith(f"{SCRATCH}/"):  # The kubelet has made those, empty.
            os.chmod(folder, mode)
            for path, content in harness.IN_THE_HOME.items() if folder == home else ():
                with no_links.opened(folder) as opened:
                    home_files.add(opened, path, content, (UID, GID))
    for folder in reversed(folders):  # Last, and inner ones first: we cannot write in what we have given away.
        os.lchown(folder, UID, GID)


def _lay_out_trust(trust_bundle: str) -> None:
    """Each volume covers a whole folder of the image's. That of certificates also covers Red Hat's two."""
    for name, content in (harness.files_of_roots(harness.roots_of(trust_bundle)) | harness.files(trust_bundle)).items():
        if Path(name).is_relative_to(harness.CERTIFICATES):
            file = CERTIFICATES / Path(name).relative_to(harness.CERTIFICATES)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
    for name in harness.RED_HAT_BUNDLES:
        with contextlib.suppress(FileExistsError):
            Path(CERTIFICATES, os.path.basename(name)).symlink_to(os.path.basename(TRUST_BUNDLE))
    Path(ANCHORS, os.path.basename(harness.P11_KIT_ANCHORS[0])).write_text(trust_bundle)
