"""Copies files in and out of a sandbox, for the API. Invariant 8: the server passes bytes, and the sandbox's user opens
the paths.
"""

import asyncio
import contextlib
import dataclasses
import posixpath
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Literal

from stockade.drivers.driver import STDOUT, Process
from stockade.install.packages import how_to_install
from stockade.model import limits
from stockade.model.errors import (
    CommandNotFound,
    Forbidden,
    InvalidInput,
    IsAFolder,
    NotFound,
    SandboxFailed,
    StockadeError,
)
from stockade.model.spec import FILE_TOOLS
from stockade.model.text import printable
from stockade.server.callers import Caller
from stockade.server.registry import Sandbox
from stockade.server.sandboxes import environment
from stockade.server.sandboxes.commands import Commands

Step = Literal["look", "read", "pack", "write", "unpack", "chmod"]

# A pipe or a device would keep the caller waiting for ever.
_REGULAR = (
    'if [ -d "$1" ]; then echo "Is a directory" >&2; exit 1; '
    'elif [ -e "$1" -a ! -f "$1" ]; then echo "it is not a regular file" >&2; exit 1; fi'
)
# $1 is the path, and $2 and $3 its folder and its name. $0 is busybox, which holds each of these programs.
_SCRIPTS: dict[Step, str] = {
    "look": 'if [ -d "$1" ]; then echo folder; elif [ -e "$1" ]; then echo file; else echo missing; fi',
    "read": f'{_REGULAR}; exec $0 cat "$1"',
    "pack": '$0 stat "$1" >/dev/null && exec $0 tar -c -f - -C "$2" "./$3"',
    "write": f'{_REGULAR}; $0 mkdir -p "$2" && exec $0 cat >"$1"',
    "unpack": 'umask 022; $0 mkdir -p "$1" && umask 0 && exec $0 tar -x -o -f - -C "$1"',
    "chmod": 'cd "$1" && exec $0 xargs -0 -r -n 2 $0 chmod',
}
_SAID_BYTES = 8 * limits.KIB  # A complaint names a path, of up to 4 KiB, before its cause.
_WRITABLE = "a sandbox can write in /workspace, /home/sandbox, /tmp, volumes and --writable folders"


class Files:
    """Runs each step of a copy as a command in the sandbox."""

    def __init__(self, commands: Commands) -> None:
        self._commands = commands

    async def transfer(
        self,
        caller: Caller,
        sandbox: Sandbox,
        step: Step,
        path: str,
        data: AsyncIterator[bytes] | None = None,
    ) -> AsyncGenerator[bytes]:
        """The step's output. Raises at the end if it failed."""
        if not path or "\0" in path:
            raise InvalidInput("the path is empty or holds NUL; write one like /workspace/report.txt")
        command = environment.command_for(sandbox, ())
        path = posixpath.join(command.workdir, path)
        folder, name = posixpath.split(path.rstrip("/") or "/")
        argv = (FILE_TOOLS, "sh", "-c", _SCRIPTS[step], FILE_TOOLS, path, folder, name or ".")
        command = dataclasses.replace(command, argv=argv, env={}, workdir="/")
        said = b""
        await self._commands.workspaces.sync(sandbox)
        try:
            async with self._commands.process(caller, sandbox, command, "sandbox.copy", f"{step} {path}") as process:
                feeding = asyncio.create_task(_feed(process, data))
                try:
                    async for stream, piece in process.output():
                        if stream == STDOUT:
                            yield piece
                        else:
                            said = (said + piece)[:_SAID_BYTES]
                    status = await process.wait()
                finally:
                    feeding.cancel()
                    await asyncio.wait([feeding])
        except CommandNotFound:
            raise SandboxFailed(
                f"copying needs a static busybox on the host when the sandbox starts; {how_to_install(['busybox'])}"
            ) from None
        if data is not None:
            await self._commands.workspaces.sync(sandbox)
        if status != 0:
            raise _explained(path, said.decode(errors="replace"), status, is_writing=data is not None)


async def _feed(process: Process, data: AsyncIterator[bytes] | None) -> None:
    with contextlib.ExitStack() as unless_whole:
        unless_whole.callback(process.signal, 9)
        with contextlib.suppress(ConnectionError):
            if data is not None:
                async for piece in data:
                    await process.write(piece)
            unless_whole.pop_all()
    process.end_input()


def _explained(path: str, said: str, status: int, is_writing: bool) -> StockadeError:
    """The cause is what follows the last colon. The rest names a path, which may hold any words."""
    first = printable(said.replace(path, printable(path)).strip().partition("\n")[0].removeprefix(f"{FILE_TOOLS}: "))
    problem = f"cannot copy {printable(path)} in the sandbox: {first or f'it ended with status {status}'}"
    cause = first.rpartition(": ")[2]
    if cause.startswith(("No such file", "nonexistent")):
        return NotFound(problem)
    if cause.startswith("Is a directory"):
        return IsAFolder(problem)
    if cause.startswith("Read-only") or (is_writing and cause.startswith("Permission denied")):
        return Forbidden(f"{problem}; {_WRITABLE}")
    if cause.startswith("No space"):
        return InvalidInput(f"{problem}; give the sandbox more with --disk")
    return Forbidden(problem) if cause.startswith("Permission denied") else InvalidInput(problem)
