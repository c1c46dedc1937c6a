"""The input, output and signals of a command in a local sandbox, on pipes or a terminal."""

import asyncio
import contextlib
import os
import signal
import termios
from collections.abc import AsyncIterator, Awaitable, Callable

from stockade.drivers.driver import OUTPUT_CUT_SHORT, STDOUT
from stockade.drivers.local.output import OutputReader, has_writers
from stockade.drivers.local.runtimes.oci import Runtime
from stockade.linux import terminals
from stockade.linux.descriptors import WatchedProcess, until_ready
from stockade.model import limits

_TO_THE_GROUP = (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGCONT)  # As a terminal or a shell sends them.

_killing: set[asyncio.Task[None]] = set()


class LocalProcess:
    """The `Process` that `LocalInstance.exec` returns."""

    def __init__(
        self,
        watched: WatchedProcess,
        stdin: int,
        outputs: dict[int, int],
        runtime: Runtime,
        tree: str,
        log: Callable[[bytes], Awaitable[None]] | None,
        discard: Callable[[list[int]], asyncio.Task[None]],
    ) -> None:
        """Takes over the descriptors. `outputs` maps each to its stream.

        `discard` takes over those that background processes still write to, and has them read."""
        self._discard = discard
        self._watched, self._outputs, self._runtime, self._tree, self._log = watched, outputs, runtime, tree, log
        self.notices: list[str] = []
        self._stdin: int | None = stdin
        self._first_output = b""
        self._is_terminal = list(outputs.values()) == [STDOUT]
        for each in (stdin, *outputs):
            os.set_blocking(each, False)

    async def output(self) -> AsyncIterator[tuple[int, bytes]]:
        reader = OutputReader(list(self._outputs), self._watched.ended, lambda: self._runtime.is_busy(self._tree))
        async for descriptor, data in reader.pieces():
            self._first_output += data[: limits.RECORD_TEXT - len(self._first_output)]
            if self._log is not None:
                await self._log(data)
            yield self._outputs[descriptor], data
        if reader.was_cut_short:
            self.notices.append(OUTPUT_CUT_SHORT)
        if discarding := self._leave_background_processes():
            await asyncio.shield(discarding)

    def _leave_background_processes(self) -> asyncio.Task[None] | None:
        """If their output were closed, their next write would kill them."""
        held = list(filter(has_writers, self._outputs)) if self._watched.ended.done() else []
        for descriptor in held:
            del self._outputs[descriptor]
        return self._discard(held) if held else None

    async def write(self, data: bytes) -> None:
        while data and self._stdin is not None and not self._watched.ended.done():
            try:
                data = data[os.write(self._stdin, data) :]
            except BlockingIOError:
                await until_ready(writable=(self._stdin,), until=self._watched.ended)
            except OSError:  # It has closed its input.
                return

    def end_input(self) -> None:
        if not self._is_terminal:
            self._close_input()
        elif self._stdin is not None and not self._watched.ended.done():
            terminals.offer_end_of_file(self._stdin)
            asyncio.get_running_loop().call_later(limits.END_OF_INPUT_MS / 1000, self.end_input)

    def _close_input(self) -> None:
        if self._stdin is not None:
            os.close(self._stdin)
            self._stdin = None

    def signal(self, number: int) -> None:
        self._runtime.signal(self._watched, self._tree, number, number in _TO_THE_GROUP)

    def resize(self, rows: int, columns: int) -> None:
        if self._is_terminal and self._outputs:
            with contextlib.suppress(termios.error):
                termios.tcsetwinsize(next(iter(self._outputs)), (rows, columns))

    async def wait(self) -> int:
        status = await self._watched.wait()
        assert status is not None, "we or the launcher started it"
        # The runtime has detached by the time execve fails, as for a missing interpreter. It says why and exits with 1.
        if status == 1 and self._watched.never_executed:
            return 127 if b": no such file" in self._first_output.lower() else 126
        return self._runtime.status_of(status)

    async def kill_tree(self) -> None:
        """It goes on if the caller is cancelled, as the end of the command itself may bring about."""
        _killing.add(killing := asyncio.create_task(self._kill_tree()))
        killing.add_done_callback(_killing.discard)
        await asyncio.shield(killing)

    async def _kill_tree(self) -> None:
        self._watched.signal(signal.SIGKILL)
        while not await asyncio.to_thread(self._runtime.kill_round, self._tree):
            await asyncio.sleep(0.01)

    def close(self) -> None:
        self.signal(signal.SIGHUP)
        self._close_input()
        self._leave_background_processes()
        while self._outputs:
            os.close(self._outputs.popitem()[0])
