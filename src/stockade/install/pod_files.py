"""The layout of the volumes that a pod's containers share. The sidecar fills them before the
agent's container starts.
"""

import os
import shutil
from pathlib import Path

from stockade.linux import harness
from stockade.model.spec import GID, UID

SIDECAR_UID = 1337
SETTINGS, CREDENTIAL, ADDRESSES = "STOCKADE_SIDECAR", "STOCKADE_CREDENTIAL", "POD_ADDRESSES"  # Its variables.

HARNESS, SCRATCH, VOLUMES = "/pod/harness", "/pod/scratch", "/pod/volumes"  # Where the sidecar sees them.
READY = f"{HARNESS}/ready"
TOOLS = "/usr/local/lib/stockade"  # In the platform's image.

# Where the agent's container sees them.
OWN = "/.stockade"
HELPER, STATE, CLOSED = f"{OWN}/helper", f"{OWN}/state", f"{OWN}/closed"


def are_laid_out() -> bool:
    return os.path.exists(READY)


def lay_out(trust_bundle: str, folders: dict[str, int]) -> None:
    """`folders` are the agent's own, with their modes. It never sees the folder that one lies in."""
    os.umask(0o022)
    top = Path(HARNESS)
    for name, content in harness.files(trust_bundle).items():
        (top / name[1:]).parent.mkdir(parents=True, exist_ok=True)
        (top / name[1:]).write_bytes(content)
    # The kernel lets nobody trace a program that they cannot read, and the helper starts without its filter.
    for name, mode in (("helper", 0o711), ("busybox", 0o755)):
        shutil.copyfile(f"{TOOLS}/{name}", top / name)
        (top / name).chmod(mode)
    (top / "state").mkdir(exist_ok=True)
    (top / "closed").mkdir(0o700, exist_ok=True)
    (top / "closed/last-words").touch()
    for folder, mode in folders.items():
        if not os.path.lexists(folder):
            os.mkdir(folder)
            os.chmod(folder, mode)
        os.lchown(folder, UID, GID)
