"""Chooses a sandbox's OCI runtime for the local driver, and says which limits cannot be enforced with it."""

import contextlib
from pathlib import Path

from stockade.drivers.local.runtimes import delegation
from stockade.drivers.local.runtimes.crun import Crun
from stockade.drivers.local.runtimes.oci import Runtime
from stockade.drivers.local.runtimes.runc import Runc
from stockade.drivers.local.runtimes.runsc import Runsc
from stockade.install.home import is_rootless
from stockade.model import limits
from stockade.model.errors import InvalidInput
from stockade.model.spec import GVISOR, RUNC, SandboxSpec
from stockade.model.text import quoted

_NOTE = "runtime"  # In the sandbox's folder.
_HOW = "docs/start/hosts.md says how to get one, or use sudo"


def checked(spec: SandboxSpec, required: str | None) -> str:
    name = spec.runtime or required or RUNC
    if name not in (RUNC, GVISOR):
        raise InvalidInput(f"--runtime {quoted(name)} is not known; write {RUNC} or {GVISOR}")
    if required not in (None, name):
        raise InvalidInput(f"this install requires {required} (STOCKADE_REQUIRE_RUNTIME); use --runtime {required}")
    if name == GVISOR and is_rootless():
        raise InvalidInput("gVisor needs root; run the command with sudo")
    if name == GVISOR and spec.resources.pids < limits.MIN_GVISOR_PIDS:
        raise InvalidInput(f"under gVisor, --pids counts the host's threads; allow at least {limits.MIN_GVISOR_PIDS}")
    if asked := [limit for limit in unenforced() if limit in spec.asked_limits]:
        raise InvalidInput(f"--{asked[0]} cannot be enforced, since no cgroup for it is delegated to you; {_HOW}")
    if is_rootless() and spec.volumes and "disk" in spec.asked_limits:
        raise InvalidInput("--disk cannot be enforced on a volume without root; drop one of them, or use sudo")
    return name


def warnings_about_host() -> list[str]:
    """The same for every sandbox, so a server says them once."""
    if not (missing := unenforced()):
        return []
    watched = ", and memory and processes are only watched" if "memory" in missing else ""
    return [f"nothing limits a sandbox's CPU{watched}, since no cgroup for that is delegated to you; {_HOW}"]


def note(folder: Path, name: str) -> None:
    (folder / _NOTE).write_text(name)


def runtime_of(home: Path, sandbox_id: str) -> Runtime:
    """As it was noted, so that a later server finds it too."""
    folder, kind = home / "sandboxes" / sandbox_id, Crun if is_rootless() else Runc
    with contextlib.suppress(FileNotFoundError):
        if (folder / _NOTE).read_text() == GVISOR:
            return Runsc(home, sandbox_id)
    return kind(home, sandbox_id)


def unenforced() -> list[str]:
    if not is_rootless():
        return []
    delegated = delegation.find()
    return [limit for limit in delegation.LIMITS if delegated is None or limit not in delegated.limits]
