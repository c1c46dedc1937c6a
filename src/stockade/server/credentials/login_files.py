"""Writes credentials' login files, which hold placeholders, into a sandbox's home. Invariant 8: its own user writes
them.
"""

import asyncio
import contextlib
import posixpath

from stockade.drivers.driver import Command
from stockade.model import limits
from stockade.model.errors import SandboxFailed, StockadeError
from stockade.model.spec import FILE_TOOLS
from stockade.server.registry import Sandbox

_SCRIPT = 'umask 077; $0 mkdir -p "$2" && $0 rm -f "$1" && exec $0 cat >"$1"'


async def write_new(sandbox: Sandbox) -> None:
    """Those that it has not been given since its start. Raises SandboxFailed."""
    for path, text in sandbox.login_files.items():
        if sandbox.access is None or sandbox.written_files.get(path) == text:
            continue
        command = Command((FILE_TOOLS, "sh", "-c", _SCRIPT, FILE_TOOLS, path, posixpath.dirname(path)), {}, "/")
        try:
            with contextlib.closing(await sandbox.access.exec(command)) as process:
                async with asyncio.timeout(limits.STOP_SECONDS):
                    await process.write(text.encode())
                    process.end_input()
                    problem = await process.wait() and "something in the home is in its way"
        except (StockadeError, OSError) as error:
            problem = f"{error or 'it took too long'} (this needs a static busybox on the host)"
        if problem:
            raise SandboxFailed(f"cannot write the login file {path}: {problem}")
        sandbox.written_files[path] = text
