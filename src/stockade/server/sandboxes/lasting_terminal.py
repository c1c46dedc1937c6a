"""One command whose terminal the server holds, so that clients can come and go."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field

from stockade.drivers.driver import STDOUT
from stockade.model import limits
from stockade.model.errors import StockadeError
from stockade.server.sandboxes.commands import Execution, Outcome
from stockade.server.sandboxes.output_history import OutputHistory

REPLAY = 3  # Beside STDOUT and STDERR: output that is to be shown on a fresh terminal, and not answered.

_SHORTEST_PAUSE = 0.05


@dataclass(eq=False)
class Viewer:
    """The client that is attached."""

    position: int  # Of the next byte that it gets. Before the history's start, it gets a replay.
    is_stalled: bool = False  # It has stopped reading, and is not waited for.
    replaced: asyncio.Event = field(default_factory=asyncio.Event)


class LastingTerminal:
    """Reads a command's output whether or not anyone is attached, and passes it to at most one viewer."""

    def __init__(self, execution: Execution, size: tuple[int, int]) -> None:
        self.execution, self._size = execution, size
        self.viewer: Viewer | None = None
        self._history = OutputHistory()
        self._outcome: Outcome | None = None
        self._changed = asyncio.Event()  # Set, and replaced, at new output, a viewer's progress and the end.

    async def run(self) -> Outcome:
        busy_until = 0.0
        async for _, data in self.execution.process.output():
            await self._wait_for_viewer()
            began = time.monotonic()
            self._history.add(data)
            self._notify()
            # Invariant 9: with no client to slow it, a sandbox could otherwise keep the server busy.
            cost = max(len(data), limits.LASTING_PIECE_BYTES) / limits.LASTING_BYTES_PER_SECOND
            busy_until = max(busy_until, began) + max(cost, (time.monotonic() - began) * limits.LASTING_CPU_SHARE)
            if (pause := busy_until - time.monotonic()) > _SHORTEST_PAUSE:
                await asyncio.sleep(pause)
        try:
            self._outcome = await self.execution.outcome()
        except StockadeError as error:
            self._outcome = Outcome(await self.execution.process.wait(), False, False, [], [str(error)])
        self._notify()
        return self._outcome

    async def _wait_for_viewer(self) -> None:
        """One that is only slow loses nothing."""
        while (viewer := self.viewer) and not viewer.is_stalled:
            if self._history.end - viewer.position <= limits.REPLAY_BYTES // 2:
                return
            try:
                await asyncio.wait_for(self._changed.wait(), limits.STALLED_SECONDS)
            except TimeoutError:
                viewer.is_stalled = True

    @contextlib.contextmanager
    def viewed(self, size: tuple[int, int] | None = None) -> Iterator[Viewer]:
        """Takes over from another viewer. Without a size, it is the client that has just started the command."""
        if self.viewer is not None:
            self.viewer.replaced.set()
        self.viewer = viewer = Viewer(0 if size is None else -1)
        if size is not None:
            self.resize(*size)
        self._notify()
        try:
            yield viewer
        finally:
            if self.viewer is viewer:
                self.viewer = None
                self._notify()

    async def output_for(self, viewer: Viewer) -> AsyncIterator[tuple[int, bytes]]:
        """Ends when the outcome is known."""
        history = self._history
        while viewer.position < history.end or self._outcome is None:
            if viewer.position < history.start:
                piece, viewer.position = (REPLAY, history.replay()), history.end
                self._have_redrawn()
            elif data := history.piece_from(viewer.position):
                piece, viewer.position = (STDOUT, data), viewer.position + len(data)
            else:
                await self._changed.wait()
                continue
            viewer.is_stalled = False
            self._notify()
            yield piece

    async def outcome(self) -> Outcome:
        while self._outcome is None:
            await self._changed.wait()
        return self._outcome

    def resize(self, rows: int, columns: int) -> None:
        self._size = rows, columns
        self.execution.process.resize(rows, columns)

    def _have_redrawn(self) -> None:
        """The history may lack a part of the screen. Many programs draw it anew only if its size has changed."""
        rows, columns = self._size
        self.execution.process.resize(rows, max(columns - 1, 1))
        asyncio.get_running_loop().call_later(limits.REDRAW_SECONDS, lambda: self.resize(*self._size))

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
