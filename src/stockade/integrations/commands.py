"""Runs a command to its end, with its two streams apart, for the adapters of Pydantic AI and the OpenAI Agents SDK."""

from collections.abc import Sequence
from typing import Unpack

from stockade.client.async_sandbox import AsyncSandbox
from stockade.client.execution import ExecResult
from stockade.client.keywords import ExecOptions
from stockade.integrations import shell
from stockade.model.errors import CommandNotExecutable, CommandNotFound, NotFound, SandboxEnded, SandboxFailed
from stockade.model.text import printable

NOT_STARTED = (CommandNotFound, CommandNotExecutable, SandboxFailed)


async def run(
    box: AsyncSandbox, command: Sequence[str] | str, max_output: int, **options: Unpack[ExecOptions]
) -> ExecResult:
    """`stderr` ends with what was denied. A command that prints over `max_output` on a stream is killed.

    Raises SandboxEnded also if the sandbox has been deleted, or ends meanwhile."""
    try:
        result = await _collect(box, command, max_output, options)
    except (*NOT_STARTED, NotFound) as error:
        await check_running(box)
        if isinstance(error, NOT_STARTED):
            return not_started(error)
        raise
    if result.sandbox_ended:
        raise SandboxEnded(f"the sandbox {box.name} ended while the command ran; make a new one")
    return result._replace(stderr=with_notes(result.stderr, shell.notes_on(result, options.get("timeout"))))


def not_started(error: Exception) -> ExecResult:
    """As a shell reports it, so that a model's mistake does not end its run."""
    status = 127 if isinstance(error, CommandNotFound) else 126
    return ExecResult(status, b"", with_notes(b"", [printable(str(error))]), False, False, False, (), ())


def with_notes(output: bytes, notes: Sequence[str]) -> bytes:
    if notes and output and not output.endswith(b"\n"):
        output += b"\n"
    return output + "".join(f"stockade: {each}\n" for each in notes).encode()


async def is_running(box: AsyncSandbox) -> bool:
    try:
        return bool((await box.info())["state"] == "running")
    except NotFound:
        return False


async def check_running(box: AsyncSandbox) -> None:
    if not await is_running(box):
        raise SandboxEnded(f"the sandbox {box.name} has stopped or been deleted; make a new one")


async def _collect(
    box: AsyncSandbox, command: Sequence[str] | str, max_output: int, options: ExecOptions
) -> ExecResult:
    kept, truncated = {"stdout": bytearray(), "stderr": bytearray()}, False
    async with await box.stream(command, **options) as execution:
        await execution.close_stdin()
        async for stream, data in execution:
            room = max_output - len(kept[stream])
            kept[stream] += data[:room]
            if truncated := len(data) > room:
                await execution.kill()
                break
        result = await execution.wait(0)
    return result._replace(stdout=bytes(kept["stdout"]), stderr=bytes(kept["stderr"]), truncated=truncated)
