"""Fair scheduling of socket reads among the sandboxes that share a proxy process.

The event loop reads every ready connection before it polls again. Without a quota, a sandbox with hundreds of busy
connections would make each step of another's wait for all of them.
"""

import asyncio
from collections import deque
from collections.abc import Callable

from stockade.model import limits


class Contention:
    """Tracks whether several sandboxes of this process have sent something lately, and sets the read quota by that."""

    def __init__(self) -> None:
        self.latest: FairShare | None = None
        self.reads = limits.READS_UNCONTENDED
        self._timer: asyncio.TimerHandle | None = None

    def note(self, share: "FairShare") -> None:
        earlier, self.latest = self.latest, share
        if earlier is not None and self._timer is None:
            self.reads = limits.READS_CONTENDED
            self._timer = asyncio.get_running_loop().call_later(limits.CONTENTION_SECONDS, self._forget)

    def _forget(self) -> None:
        self.reads, self._timer = limits.READS_UNCONTENDED, None


class FairShare:
    """One sandbox's quota of reads in a round of the event loop. Further reads queue for later rounds."""

    def __init__(self, contention: Contention) -> None:
        self._contention = contention
        self._taken, self._is_full = 0, False
        self._waiting: deque[Callable[[], None]] = deque()

    def take(self) -> bool:
        """False if the caller has to `wait`."""
        if self._contention.latest is not self:
            self._contention.note(self)
        if self._is_full:
            return False
        self._taken += 1
        if self._taken >= self._contention.reads:
            self._is_full = True
            asyncio.get_running_loop().call_soon(self._next_round)
        return True

    def wait(self, read: Callable[[], None]) -> None:
        self._waiting.append(read)

    def _next_round(self) -> None:
        self._taken, self._is_full = 0, False
        while self._waiting and self.take():
            self._waiting.popleft()()
