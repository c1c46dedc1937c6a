"""A command in a local sandbox, with its pipes or its terminal."""

import asyncio
import contextlib
import os
import re
import signal
import termios
from collections.abc import AsyncIterator, Callable

from stockade.drivers.driver import STDOUT
from stockade.drivers.local.files import git_files
from stockade.drivers.local.runtimes.oci import Runtime
from stockade.linux.descriptors import WatchedProcess, until_ready
from stockade.model import limits

_TO_THE_GROUP = (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP)  # As a terminal sends them.
# The runtime has detached by the time execve fails, as for a missing interpreter. It then says this and exits with 1.
_EXECVE_FAILED = re.compile(rb"(?i)exec [^\n]+: (no such file or directory|exec format error|permission denied)\r?\n")

_killing: set[asyncio.Task[None]] = set()


class LocalProcess:
    def __init__(
        self,
        watched: WatchedProcess,
        stdin: int,
        outputs: dict[int, int],
        runtime: Runtime,
        tree: str,
        log: Callable[[bytes], None] | None,
    ) -> None:
        """Takes over the descriptors. `outputs` maps each to its stream."""
        self._watched, self._outputs, self._runtime, self._tree, self._log = watched, outputs, runtime, tree, log
        self.notices: list[str] = []
        self._stdin: int | None = stdin
        self._first_output = b""
        self._is_terminal = list(outputs.values()) == [STDOUT]
        for each in (stdin, *outputs):
            os.set_blocking(each, False)

    async def output(self) -> AsyncIterator[tuple[int, bytes]]:
        ended = self._watched.ended
        # What is in the pipes when the process ends is still read. What its children add later is not.
        tails = dict.fromkeys(self._outputs, limits.OUTPUT_TAIL_BYTES)
        while tails:
            if not ended.done():
                await until_ready(tuple(tails), until=ended)
            for descriptor in list(tails):
                was_over = ended.done()
                data = _read(descriptor)
                if data:
                    self._first_output += data[: limits.RECORD_TEXT - len(self._first_output)]
                    if not self.notices and git_files.REFUSED_WRITE.search(data):
                        self.notices.append(git_files.ADVICE)
                    if self._log is not None:
                        self._log(data)
                    yield self._outputs[descriptor], data
                    tails[descriptor] -= len(data) if was_over else 0
                if data == b"" or (was_over and (data is None or tails[descriptor] <= 0)):
                    del tails[descriptor]

    async def write(self, data: bytes) -> None:
        while data and self._stdin is not None and not self._watched.ended.done():
            try:
                data = data[os.write(self._stdin, data) :]
            except BlockingIOError:
                await until_ready(writable=(self._stdin,), until=self._watched.ended)
            except OSError:  # It has closed its input.
                return

    def end_input(self) -> None:
        if self._stdin is not None:
            os.close(self._stdin)
            self._stdin = None

    def signal(self, number: int) -> None:
        self._runtime.signal(self._watched, self._tree, number, number in _TO_THE_GROUP)

    def resize(self, rows: int, columns: int) -> None:
        if self._is_terminal:
            with contextlib.suppress(termios.error):
                termios.tcsetwinsize(next(iter(self._outputs)), (rows, columns))

    async def wait(self) -> int:
        status = await self._watched.wait()
        assert status is not None, "we started it, so it is our child"
        if status == 1 and (failure := _EXECVE_FAILED.fullmatch(self._first_output)):
            return 127 if failure[1].lower().startswith(b"no such") else 126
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
        self.end_input()
        while self._outputs:
            os.close(self._outputs.popitem()[0])


def _read(descriptor: int) -> bytes | None:
    """None if there is nothing yet, and empty at the end."""
    try:
        return os.read(descriptor, limits.STREAM_CHUNK)
    except BlockingIOError:
        return None
    except OSError:  # A terminal whose other side has closed.
        return b""
