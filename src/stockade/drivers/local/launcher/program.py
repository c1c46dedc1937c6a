"""The launcher's program, which comes built, and the note that says which sandboxes have it."""

import functools
import os
from pathlib import Path

from stockade.model.spec import GVISOR, SandboxSpec

# In a sandbox's folder. A launcher that takes other requests needs another name, since sandboxes outlive an upgrade.
_NOTE = "launcher-1"


@functools.cache
def _built() -> bytes | None:
    file = Path(__file__).with_name(f"launcher-{os.uname().machine}")
    return file.read_bytes() if file.exists() else None


def program_for(spec: SandboxSpec) -> bytes | None:
    """None under gVisor, whose processes the host cannot see, and for a build, whose commands have capabilities."""
    return None if spec.runtime == GVISOR or spec.is_build else _built()


def note(folder: Path, spec: SandboxSpec) -> None:
    if program_for(spec) is None:
        forget(folder)
    else:
        (folder / _NOTE).touch()


def forget(folder: Path) -> None:
    (folder / _NOTE).unlink(missing_ok=True)


def is_in(folder: Path) -> bool:
    return (folder / _NOTE).exists()
