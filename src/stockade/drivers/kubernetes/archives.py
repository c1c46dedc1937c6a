"""Has a pod pack its folders into an archive, or unpack one, with `deploy/image/archive.c`. Used for snapshots.

Invariant 8: the sandbox's own user does both. Here an archive is only bytes.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable

from stockade.drivers.driver import STDOUT, TOO_MANY_ENTRIES, TOO_SLOW, WILL_NOT_PAUSE, Capture, Command, too_deep
from stockade.drivers.kubernetes.instance import PodInstance
from stockade.drivers.kubernetes.process import PodProcess
from stockade.install import pod_files
from stockade.model import limits
from stockade.model.errors import CommandNotFound, Conflict, SandboxFailed, StockadeError
from stockade.model.spec import SandboxSpec
from stockade.model.text import printable

_TOO_DEEP, _TOO_MANY, _NOT_PAUSED, _KILLED = 3, 4, 5, 137  # Its exit statuses.


async def pack(instance: PodInstance, asked: Capture, keep: Callable[[bytes], Awaitable[None]]) -> None:
    """Hands the archive to `keep`, piece by piece. The sandbox runs on, also if that raises."""
    command = _command("pack", asked.places, {*asked.left_out, *asked.spec.writable_places})
    said, piece = b"", bytearray()
    try:
        async with asyncio.timeout(limits.SNAPSHOT_SECONDS), instance.alone(command) as process:
            async for stream, data in process.output():
                if stream != STDOUT:
                    said = (said + data)[: limits.RECORD_TEXT]
                    continue
                piece += data
                if len(piece) >= limits.ARCHIVE_PIECE:
                    await keep(bytes(piece))
                    piece.clear()
            status = await process.wait() if process.has_all_output and not process.notices else _KILLED
    except TimeoutError:
        raise SandboxFailed(TOO_SLOW) from None
    except CommandNotFound:
        raise Conflict("the sandbox's pod is from a release without snapshots; use a new sandbox") from None
    if status:
        raise _explained(status, _text(said))
    await keep(bytes(piece))


async def unpack(instance: PodInstance, spec: SandboxSpec, pieces: AsyncIterator[bytes]) -> None:
    """Into a pod in which nothing of the agent's has run."""
    command = _command("unpack", spec.layers, spec.writable_places)
    try:
        async with asyncio.timeout(limits.SNAPSHOT_SECONDS), instance.alone(command) as process:
            async for piece in pieces:
                await process.write(piece)
            process.end_input()
            said, status = await _errors_of(process), await process.wait()
    except TimeoutError:
        raise SandboxFailed(
            f"the snapshot's files did not arrive in {limits.SNAPSHOT_SECONDS:g} seconds; try again"
        ) from None
    if status:
        cause = said or f"it ended with status {status}"
        raise SandboxFailed(f"cannot unpack the snapshot: {cause}; check --disk, --memory and --volume")


def _command(verb: str, folders: Iterable[str], left_out: Iterable[str]) -> Command:
    return Command((pod_files.ARCHIVE, verb, *folders, "--", *left_out), {}, "/")


async def _errors_of(process: PodProcess) -> str:
    said = b""
    async for _, data in process.output():
        said = (said + data)[: limits.RECORD_TEXT]
    return _text(said)


def _text(said: bytes) -> str:
    return printable(said.decode(errors="replace").strip())


def _explained(status: int, said: str) -> StockadeError:
    causes = {
        _TOO_DEEP: too_deep(said.rpartition(": ")[0]),
        _TOO_MANY: TOO_MANY_ENTRIES,
        _NOT_PAUSED: WILL_NOT_PAUSE,
        _KILLED: "the sandbox ended, or was out of reach, before its snapshot was complete; try again",
    }
    if status in causes:
        return Conflict(causes[status])
    return SandboxFailed(f"cannot take the snapshot: {said or f'it ended with status {status}'}; try again")
