"""The spool of the server's own records. A thread writes it, so that a slow disk holds up only who waits for it."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from stockade.audit.sink import AuditUnavailable
from stockade.audit.spool_writer import Spool, SpoolSink
from stockade.model import clock, limits
from stockade.model.record import Event, Subject

T = TypeVar("T")


class OwnSpool:
    """For `Trail`. Records are written in the order of the calls."""

    def __init__(self, descriptor: int) -> None:
        self._spool = Spool(descriptor)
        self._refusals = SpoolSink(self._spool, Subject())
        self._room = threading.Semaphore(limits.RECORDS_WAITING)
        self._loop = asyncio.new_event_loop()  # A spool and its sinks set timers.
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    @property
    def failure(self) -> str | None:
        return self._spool.failure

    async def allow(self, subject: Subject, event: Event) -> None:
        """Returns once it is written. Raises AuditUnavailable."""
        await asyncio.wrap_future(self._submit(lambda: SpoolSink(self._spool, subject).allow(event)))

    def note(self, subject: Subject, event: Event) -> None:
        """Does not wait."""
        now = clock.now()
        with contextlib.suppress(AuditUnavailable):
            self._submit(lambda: SpoolSink(self._spool, subject).note(event, at=now))

    async def refuse(self, event: Event) -> float:
        """Equal refusals are counted in one record. Returns the seconds by which to slow their sender."""

        def refuse() -> float:
            self._refusals.deny(event)
            return self._refusals.backoff()

        with contextlib.suppress(AuditUnavailable):
            return await asyncio.wrap_future(self._submit(refuse))
        return 0

    async def flush(self, with_refusals: bool) -> None:
        def flush() -> None:
            if with_refusals:
                self._refusals.flush()
            self._spool.flush()

        with contextlib.suppress(AuditUnavailable):
            await asyncio.wrap_future(self._submit(flush))

    def _submit(self, work: Callable[[], T]) -> Future[T]:
        if not self._room.acquire(blocking=False):
            raise AuditUnavailable("its disk does not answer")
        result: Future[T] = Future()
        result.set_running_or_notify_cancel()

        def run() -> None:
            self._room.release()
            try:
                result.set_result(work())
            except Exception as error:  # noqa: BLE001 - raised again in whoever takes the result.
                result.set_exception(error)

        self._loop.call_soon_threadsafe(run)
        return result
