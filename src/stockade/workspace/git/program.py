"""Runs the host's git with hooks, monitors and the network off, and with bounds on what a sandbox's data can cost."""

import contextlib
import os
import resource
import select
import subprocess
from collections.abc import Mapping
from typing import IO

from stockade.model import limits
from stockade.model.text import printable
from stockade.system_calls import memfd_create, pidfd_open
from stockade.workspace.versions import Refused

_OFF = ("core.hooksPath=/dev/null", "core.fsmonitor=false", "protocol.allow=never", "gc.auto=0", "pack.threads=1")
_INHERITED = ("PATH", "HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")
_ALWAYS = {"LC_ALL": "C", "GIT_NO_REPLACE_OBJECTS": "1", "GIT_NO_LAZY_FETCH": "1", "GIT_OPTIONAL_LOCKS": "0"}
_BOUNDS = {resource.RLIMIT_DATA: limits.GIT_MEMORY, resource.RLIMIT_FSIZE: limits.GIT_OBJECT_BYTES}


class GitFailed(Refused):
    """The message ends with git's own words."""


class Git:
    def __init__(self, folder: str, variables: Mapping[str, str] | None = None) -> None:
        self._folder = folder
        self._variables = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        self._variables |= {**_ALWAYS, **(variables or {})}

    def with_variables(self, **variables: str) -> "Git":
        return Git(self._folder, {**self._variables, **variables})

    def __call__(self, *arguments: str, given: bytes | IO[bytes] = b"", to: IO[bytes] | None = None) -> bytes:
        """Its output, unless that goes `to` a file. Raises GitFailed."""
        settings = [] if arguments[0] == "config" else [each for setting in _OFF for each in ("-c", setting)]
        with (
            open(memfd_create("said"), "w+b") as said,
            open(memfd_create("output"), "w+b") as output,
            subprocess.Popen(
                ["git", *settings, *arguments],
                cwd=self._folder,
                env=self._variables,
                stdin=subprocess.PIPE if isinstance(given, bytes) else given,
                stdout=to or output,
                stderr=said,
            ) as process,
        ):
            for kind, most in _BOUNDS.items():
                with contextlib.suppress(OSError, ValueError):  # It has ended, or has a lower one.
                    resource.prlimit(process.pid, kind, (most, most))
            _finish(process, given if isinstance(given, bytes) else None)
            if process.returncode:
                lines = os.pread(said.fileno(), 4096, 0).decode(errors="replace").splitlines()
                cause = next((each for each in lines if each.startswith(("error", "fatal"))), "it met a bound")
                raise GitFailed(f"git refuses it: {printable(cause.partition(': ')[2] or cause)[:200]}")
            if output.seek(0, os.SEEK_END) > limits.GIT_FILE_BYTES:
                raise GitFailed("it is too large to check")
            output.seek(0)
            return output.read()

    def text(self, *arguments: str, given: str = "") -> str:
        return os.fsdecode(self(*arguments, given=os.fsencode(given)))

    def text_or_none(self, *arguments: str, given: str = "") -> str | None:
        try:
            return self.text(*arguments, given=given)
        except GitFailed:
            return None


def _finish(process: "subprocess.Popen[bytes]", given: bytes | None) -> None:
    """Not `communicate` with a time-out, which sleeps between its looks at the process."""
    with open(pidfd_open(process.pid), "rb", 0) as handle:
        if process.stdin is not None:
            with contextlib.suppress(BrokenPipeError), process.stdin:
                process.stdin.write(given or b"")
        if not select.select([handle], [], [], limits.GIT_SECONDS)[0]:
            process.kill()
    process.wait()
