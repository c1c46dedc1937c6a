"""Chooses a sandbox's OCI runtime for the local driver, and says which limits cannot be enforced with it."""

import contextlib
from pathlib import Path

from stockade.drivers.local.runtimes import delegation
from stockade.drivers.local.runtimes.crun import Crun
from stockade.drivers.local.runtimes.namespace_root import CrunForBuilds, RuncForBuilds
from stockade.drivers.local.runtimes.oci import Runtime
from stockade.drivers.local.runtimes.runc import Runc
from stockade.drivers.local.runtimes.runsc import Runsc
from stockade.install.home import is_rootless
from stockade.model import limits
from stockade.model.errors import InvalidInput
from stockade.model.spec import GVISOR, RUNC, SandboxSpec
from stockade.model.text import quoted

_NOTE = "runtime"  # In the sandbox's folder.
_BUILD = "build"  # In that note, in the place of a runtime's name.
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
    if spec.is_build:
        _check_build(spec, name, required)
    if spec.image.is_over_host and spec.writable:
        raise InvalidInput("--writable cannot copy what was built on the host image; drop it, or use another --image")
    return name


def _check_build(spec: SandboxSpec, runtime: str, required: str | None) -> None:
    if runtime == GVISOR:
        fix = "build it elsewhere and push it to a registry" if required else "run `stockade image build` under runc"
        raise InvalidInput(f"no image is built under gVisor; {fix}, and then give it as --image")
    if is_rootless() and spec.image.is_host:
        raise InvalidInput(
            "without root nothing can be built on the host image, whose files are root's; "
            "name an image such as debian with --image or --from, or use sudo"
        )


def warnings_about_host() -> list[str]:
    """The same for every sandbox, so a server says them once."""
    if not (missing := unenforced()):
        return []
    watched = ", and memory and processes are only watched" if "memory" in missing else ""
    return [f"nothing limits a sandbox's CPU{watched}, since no cgroup for that is delegated to you; {_HOW}"]


def note(folder: Path, spec: SandboxSpec) -> None:
    (folder / _NOTE).write_text(_BUILD if spec.is_build else spec.runtime or "")


def runtime_of(home: Path, sandbox_id: str) -> Runtime:
    """As it was noted, so that a later server finds it too."""
    folder, kind = home / "sandboxes" / sandbox_id, Crun if is_rootless() else Runc
    with contextlib.suppress(FileNotFoundError):
        if (noted := (folder / _NOTE).read_text()) == GVISOR:
            return Runsc(home, sandbox_id)
        if noted == _BUILD:
            kind = CrunForBuilds if is_rootless() else RuncForBuilds
    return kind(home, sandbox_id)


def unenforced() -> list[str]:
    if not is_rootless():
        return []
    delegated = delegation.find()
    return [limit for limit in delegation.LIMITS if delegated is None or limit not in delegated.limits]
