"""Follow the stored trail, and send it to one destination: in order, and each record at least once.

The database is the queue. So nothing that judges or records a call ever waits for a destination.
"""

import itertools
import logging
import random
import threading
import time
from dataclasses import dataclass

from stockade.model import limits
from stockade.model.errors import Unavailable
from stockade.server.audit.export.destination import Destination, NotDelivered, TooLarge
from stockade.server.store.records import Filter, is_settled
from stockade.server.store.store import Store

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Progress:
    """How far behind one export is, for the server's status and metrics."""

    destination: str
    waiting: int  # Records that it has not taken yet.
    rejected: int  # Since this server started.
    problem: str | None


class Export:
    """The loop that sends records to one destination, and retries. `Trail` runs one for each."""

    def __init__(self, store: Store, destination: Destination) -> None:
        self.name = destination.name
        self._store, self._destination = store, destination
        self._batch = limits.EXPORT_BATCH
        self._rejected = 0
        self._problem: str | None = None

    def progress(self) -> Progress:
        return Progress(self.name, self._store.cursors.waiting(self.name), self._rejected, self._problem)

    def run(self, stopping: threading.Event) -> None:
        """Blocks."""
        pause, backoff = 0.0, limits.DRAIN_SECONDS
        while not stopping.wait(pause):
            began = time.thread_time()
            try:
                is_behind = self.step()
            except (NotDelivered, Unavailable) as error:
                self._report(str(error))
                backoff = min(2 * backoff, limits.EXPORT_PAUSE_SECONDS)
                asked = error.retry_after if isinstance(error, NotDelivered) else 0.0
                pause = max(random.uniform(backoff / 2, backoff), min(asked, limits.EXPORT_RETRY_AFTER_SECONDS))
            else:
                self._report(None)
                backoff = limits.DRAIN_SECONDS
                # A backlog gets half of the interpreter's time at most. The API needs the rest.
                pause = time.thread_time() - began if is_behind else limits.DRAIN_SECONDS

    def step(self) -> bool:
        """Send one batch. True if there is more to send at once."""
        if (after := self._store.cursors.claim(self.name)) is None:
            return False
        page = self._store.records.page(Filter(), after, self._batch, latest=False)
        records = list(itertools.takewhile(lambda each: is_settled(each, limits.EXPORT_STATUS_SECONDS), page))
        if not records:
            return False
        try:
            rejected = self._destination.send(records)
        except TooLarge:
            if len(records) == 1:
                raise
            self._batch = len(records) // 2
            return True
        first, last = records[0]["seq"], records[-1]["seq"]
        if after and first > after + 1:
            log.warning("export to %s: records %d to %d were removed while it was off", self.name, after + 1, first - 1)
        if rejected:  # OTLP does not say which, and forbids sending them again.
            self._rejected += rejected
            log.error("export to %s: %d of the records %d to %d were rejected", self.name, rejected, first, last)
        self._store.cursors.advance(self.name, last)
        return len(records) == self._batch

    def _report(self, problem: str | None) -> None:
        if problem != self._problem:
            log.warning("export to %s %s", self.name, f"waits: {problem}" if problem else "goes on")
        self._problem = problem
