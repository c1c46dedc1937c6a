"""Packs and unpacks a session's snapshot with the sandbox's own `tar`. Nothing here parses what a sandbox packed."""

import asyncio
import contextlib
import io
import tarfile
import tempfile
from collections.abc import Set
from pathlib import Path
from typing import BinaryIO

from stockade.client.async_sandbox import AsyncSandbox
from stockade.client.execution import AsyncExecution
from stockade.integrations.extras import needs_extra
from stockade.model import limits
from stockade.model.errors import InvalidInput
from stockade.model.text import printable

with needs_extra("openai-agents"):
    from agents.sandbox.session.tar_workspace import shell_tar_exclude_args

_EMPTY = bytes(tarfile.RECORDSIZE)
_EVERYTHING = Path(".")
# GNU tar ends with status 1 after these, though its archive is whole. A server that writes its log causes them.
_HARMLESS = ("file changed as we read it", "File removed before we read it", "socket ignored")


async def pack(box: AsyncSandbox, root: str, left_out: Set[Path], most: int) -> io.IOBase:
    """A temporary file, which the caller closes."""
    if _EVERYTHING in left_out:
        return io.BytesIO(_EMPTY)
    said = b""
    with contextlib.ExitStack() as unless_whole:
        archive = unless_whole.enter_context(tempfile.TemporaryFile())
        async with await _tar(box, root, left_out, "-c -f - .") as execution:
            await execution.close_stdin()
            async for stream, data in execution:
                if stream == "stderr":
                    said = (said + data)[: limits.TOOL_COMPLAINT_BYTES]
                elif archive.tell() + len(data) > most:
                    raise InvalidInput(
                        f"the snapshot is over {most} bytes; raise max_snapshot, or use NoopSnapshotSpec"
                    )
                else:
                    archive.write(data)
            status = (await execution.wait()).exit_code
        lines = said.decode(errors="replace").splitlines()
        problems = [each for each in lines if not each.endswith(_HARMLESS)]
        if status != 0 and (status != 1 or problems or not lines):
            raise _failed("packed", status, problems)
        archive.seek(0)
        unless_whole.pop_all()
    return archive


async def unpack(box: AsyncSandbox, root: str, left_out: Set[Path], archive: BinaryIO) -> None:
    if not any(start := archive.read(len(_EMPTY))):  # GNU tar takes an empty archive, and busybox does not.
        return
    if _EVERYTHING in left_out:
        raise InvalidInput(
            f"a snapshot would overwrite {root}, which outlives the sandbox; drop the snapshot, or the client's "
            "workspace or volume"
        )
    async with await _tar(box, root, left_out, "-x -p -o -f -") as execution:
        feeding = asyncio.create_task(_feed(execution, start, archive))
        try:
            result = await execution.wait(limits.TOOL_COMPLAINT_BYTES)
        finally:
            feeding.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await feeding
    if result.exit_code != 0:
        raise _failed("unpacked", result.exit_code, result.stderr.decode(errors="replace").splitlines())


async def _feed(execution: AsyncExecution, piece: bytes, rest: BinaryIO) -> None:
    try:
        while piece:
            await execution.write(piece)
            piece = rest.read(limits.STREAM_WINDOW) if await execution.drain() else b""
    finally:
        await execution.close_stdin()  # Also if the archive cannot be read, or tar would wait for ever.


async def _tar(box: AsyncSandbox, root: str, left_out: Set[Path], arguments: str) -> AsyncExecution:
    script = " ".join(['mkdir -p "$1" && cd "$1" && exec tar', *shell_tar_exclude_args(left_out), arguments])
    return await box.stream(["/bin/sh", "-c", script, "sh", root], workdir="/", env={"LC_ALL": "C"})


def _failed(how: str, status: int, said: list[str]) -> InvalidInput:
    cause = printable(said[0]) if said else f"tar ended with status {status}"
    return InvalidInput(f"the snapshot could not be {how} ({cause}); mend that, or use NoopSnapshotSpec")
