"""Runs a model's shell command, shortens its output and words its denials, for the adapters."""

from typing import NamedTuple

from stockade.client.async_sandbox import AsyncSandbox
from stockade.client.execution import ExecResult
from stockade.client.sandbox import Sandbox
from stockade.model.text import printable

# Models write for bash. One pipe keeps output and errors in their order.
_SHELL = ("/bin/sh", "-c", 'exec "$(command -v bash || echo /bin/sh)" -c -- "$0" 2>&1')


class Report(NamedTuple):
    """The result of a command, as a model is told it."""

    exit_code: int
    output: str
    truncated: bool
    notes: list[str]  # Stockade's own words, a line each.


def run(box: Sandbox, script: str, timeout: float | None, max_output: int) -> Report:
    ends = Ends(max_output)
    with box.stream([*_SHELL, script], timeout=timeout) as execution:
        execution.close_stdin()
        for _, data in execution:
            ends.add(data)
        return ends.report(execution.wait(), timeout)


async def run_async(box: AsyncSandbox, script: str, timeout: float | None, max_output: int) -> Report:
    """Cancelling it kills the command."""
    ends = Ends(max_output)
    async with await box.stream([*_SHELL, script], timeout=timeout) as execution:
        await execution.close_stdin()
        async for _, data in execution:
            ends.add(data)
        return ends.report(await execution.wait(), timeout)


def notes_on(result: ExecResult, timeout: float | None) -> list[str]:
    """What Stockade has to tell the model about a command, a line each."""
    notes = [f"The command was killed when its time-out of {timeout} seconds ran out."] if result.timed_out else []
    notes += [each for each in result.notices if not each.startswith("workspace: ")]  # That one is for the user.
    notes += [f"Denied by the sandbox: {each.call} ({each.reason}); {each.fix}." for each in result.denials]
    if result.denials:
        notes.append("Only the person who runs the sandbox can allow a call. If you need one of these, tell them.")
    return list(map(printable, notes))


class Ends:
    """Keeps the start and the end of a long output, since a build says last what failed."""

    def __init__(self, most: int) -> None:
        self._most, self._half = most, most // 2
        self._head, self._tail = bytearray(), bytearray()
        self._left_out = 0

    def add(self, data: bytes) -> None:
        room = self._half - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        excess = max(0, len(self._head) + len(self._tail) - self._most)
        del self._tail[:excess]
        self._left_out += excess

    def text(self) -> str:
        gap = b"\n[%d bytes left out]\n" % self._left_out if self._left_out else b""
        return (self._head + gap + self._tail).decode(errors="replace")

    def report(self, result: ExecResult, timeout: float | None) -> Report:
        return Report(result.exit_code, self.text(), bool(self._left_out), notes_on(result, timeout))
