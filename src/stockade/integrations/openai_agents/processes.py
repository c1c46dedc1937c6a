"""The commands of a session that go on between a model's turns: its tools `exec_command` and `write_stdin`."""

import asyncio
import codecs
from collections.abc import Sequence
from typing import Unpack

from stockade.client.async_sandbox import AsyncSandbox
from stockade.client.execution import AsyncExecution, ExecResult
from stockade.client.keywords import ExecOptions
from stockade.integrations import commands, shell
from stockade.integrations.extras import needs_extra
from stockade.model import limits
from stockade.model.errors import InvalidInput

with needs_extra("openai-agents"):
    from agents.sandbox.errors import PtySessionNotFoundError
    from agents.sandbox.session import pty_types

_TERMINAL = 24, 80
_FIRST_WAIT_MS = 10_000  # As in the SDK's own clients, for a caller that names no time.
_NO_INPUT = "stdin is not available for this process"  # `write_stdin` knows the error by these words.


class _Process:
    """A running command, whose output is read all the time so that it never waits for the model."""

    def __init__(self, execution: AsyncExecution, has_terminal: bool, timeout: float | None) -> None:
        self.execution, self.has_terminal, self.timeout = execution, has_terminal, timeout
        self._unread = shell.Ends(limits.OPENAI_UNREAD_BYTES)
        self.reading = asyncio.create_task(self._read())

    def take_output(self) -> str:
        unread, self._unread = self._unread, shell.Ends(limits.OPENAI_UNREAD_BYTES)
        return unread.text()

    async def end(self) -> None:
        self.reading.cancel()
        await asyncio.gather(self.reading, return_exceptions=True)
        await self.execution.close()  # A task that is cancelled before its first step runs none of its code.

    async def _read(self) -> ExecResult:
        # A character may come in two pieces, with a look of the model between them.
        decoders = {each: codecs.getincrementaldecoder("utf-8")("replace") for each in ("stdout", "stderr")}
        async with self.execution:
            if not self.has_terminal:
                await self.execution.close_stdin()
            async for stream, data in self.execution:
                self._unread.add(decoders[stream].decode(data).encode())
            for each in decoders.values():
                self._unread.add(each.decode(b"", final=True).encode())
            return await self.execution.wait()


class Processes:
    """The running commands of one sandbox, by the numbers that the model knows them by."""

    def __init__(self, box: AsyncSandbox) -> None:
        self._box = box
        self._by_id: dict[int, _Process] = {}  # The one that was used last comes last.

    async def start(
        self,
        argv: Sequence[str],
        has_terminal: bool,
        wait: float | None,
        max_tokens: int | None,
        **options: Unpack[ExecOptions],
    ) -> pty_types.PtyExecUpdate:
        options["terminal"] = _TERMINAL if has_terminal else None
        try:
            execution = await self._box.stream(argv, **options)
        except (*commands.NOT_STARTED, InvalidInput) as error:
            result = commands.not_started(error)
            return pty_types.PtyExecUpdate(None, result.stderr, result.exit_code, None)
        process_id = pty_types.allocate_pty_process_id(set(self._by_id))
        self._by_id[process_id] = process = _Process(execution, has_terminal, options.get("timeout"))
        wait_ms = pty_types.clamp_pty_yield_time_ms(_FIRST_WAIT_MS if wait is None else int(wait * 1000))
        try:
            await self._make_room()
            return await self._look(process_id, process, wait_ms, max_tokens)
        except asyncio.CancelledError:  # Nobody has learned its number.
            self._by_id.pop(process_id, None)
            await process.end()
            raise

    async def write(
        self, process_id: int, text: str, wait: float | None, max_tokens: int | None
    ) -> pty_types.PtyExecUpdate:
        if (process := self._by_id.pop(process_id, None)) is None:
            raise PtySessionNotFoundError(session_id=process_id)
        self._by_id[process_id] = process
        if text and not process.has_terminal:
            raise RuntimeError(_NO_INPUT)
        if text and not process.reading.done():
            await process.execution.write(text)
        wait_ms = pty_types.resolve_pty_write_yield_time_ms(yield_time_ms=int((wait or 0) * 1000), input_empty=not text)
        return await self._look(process_id, process, wait_ms, max_tokens)

    async def end_all(self) -> None:
        processes, self._by_id = self._by_id.values(), {}
        await asyncio.gather(*(each.end() for each in processes))

    async def _make_room(self) -> None:
        """As the SDK's own clients do: one that has ended goes first, and else the one that was longest unused."""
        while len(self._by_id) > pty_types.PTY_PROCESSES_MAX:
            uses = [(number, at, each.reading.done()) for at, (number, each) in enumerate(self._by_id.items())]
            await self._by_id.pop(pty_types.process_id_to_prune_from_meta(uses)).end()

    async def _look(
        self, process_id: int, process: _Process, wait_ms: int, max_tokens: int | None
    ) -> pty_types.PtyExecUpdate:
        await asyncio.wait([process.reading], timeout=wait_ms / 1000)
        text, tokens = pty_types.truncate_text_by_tokens(process.take_output(), max_tokens)
        if not process.reading.done():
            return pty_types.PtyExecUpdate(process_id, text.encode(), None, tokens)
        self._by_id.pop(process_id, None)
        if process.reading.cancelled():
            killed = commands.with_notes(text.encode(), ["The command was killed: its session ended, or too many ran."])
            return pty_types.PtyExecUpdate(None, killed, 137, tokens)
        result = process.reading.result()
        # The notes come after the cut, so that no limit of tokens hides a denial.
        output = commands.with_notes(text.encode(), shell.notes_on(result, process.timeout))
        return pty_types.PtyExecUpdate(None, output, result.exit_code, tokens)
