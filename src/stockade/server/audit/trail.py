"""The server's audit service, through which all its parts record what callers do."""

import asyncio
import functools
import logging
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future

from stockade.audit.signed_file import Checked, Tampered
from stockade.audit.sink import AuditUnavailable
from stockade.concurrency.tasks import race
from stockade.concurrency.threads import start_thread
from stockade.model import clock, limits
from stockade.model.errors import Unavailable
from stockade.model.facts import Facts
from stockade.model.record import Event, Kind, Reason, Subject, Verdict
from stockade.server.audit.export.destination import Destination
from stockade.server.audit.export.following import Export, Progress
from stockade.server.audit.own_spool import OwnSpool
from stockade.server.callers import THE_SERVER, Caller
from stockade.server.data_plane import DataPlane
from stockade.server.store.records import Filter, Record
from stockade.server.store.store import Store

log = logging.getLogger(__name__)

_PRUNE_SECONDS = 60.0
_ARRIVAL_SECONDS = 4 * limits.DRAIN_SECONDS  # For the records in other servers' spools.


class Trail:
    """Writes the server's own records, moves spooled ones into the database, and runs the exports and retention."""

    def __init__(
        self, store: Store, data_plane: DataPlane, retention: float | None, exports: Sequence[Destination] = ()
    ) -> None:
        self._store, self._data_plane, self._retention = store, data_plane, retention
        self._exports = [Export(store, each) for each in exports]
        self._spool = OwnSpool(store.spools.create())
        self._drains_begun = self._last_drain_ended = 0
        self._lock = asyncio.Lock()
        self._not_stored: str | None = None

    @property
    def is_sound(self) -> bool:
        return self._spool.failure is None and self._not_stored is None

    async def record(
        self,
        caller: Caller,
        action: str,
        detail: str | None = None,
        subject: Subject | None = None,
        facts: Facts | None = None,
    ) -> None:
        """Before the act, which must not happen if this raises."""
        try:
            await self._spool.allow(subject or Subject(), _event(caller, action, detail, subject, facts))
        except AuditUnavailable as error:
            raise Unavailable(_cannot_write(str(error))) from None

    def note(
        self,
        caller: Caller,
        action: str,
        detail: str | None = None,
        subject: Subject | None = None,
        facts: Facts | None = None,
    ) -> None:
        """For an act that makes things safer, or frees space, and so does not wait for the trail."""
        self._spool.note(subject or Subject(), _event(caller, action, detail, subject, facts))

    async def refusal(self, user: str | None, detail: str, action: str = "api.request") -> None:
        detail = detail[: limits.RECORD_TEXT]
        event = Event(Kind.ADMIN, Verdict.DENY, Reason.UNAUTHENTICATED, actor=user, detail=detail, action=action)
        await asyncio.sleep(await self._spool.refuse(event))

    async def catch_up(self) -> str | None:
        """Make every decision so far readable. Returns what stands in the way, if anything does."""
        failure = await self._data_plane.flush()
        await self.store_own()
        return self._problem(failure)

    async def denials(self, sandbox_id: str, since: int, most: int) -> tuple[list[Record], str | None]:
        """One sandbox's distinct denials, and what `catch_up` returns. With none, it does not wait for the database."""
        failure, may_have_any = await self._data_plane.settle(sandbox_id, since)
        if not may_have_any:
            return [], self._problem(failure)
        await self.store_own()
        found = await asyncio.to_thread(self._store.records.distinct_denials, sandbox_id, since, most)
        return found, self._problem(failure)

    async def latest_denials(self, sandbox_id: str, since: int, after: int, most: int) -> list[Record]:
        """Of those that are stored already, and follow the record `after`."""
        wanted = Filter(sandbox_id=sandbox_id, since=since, denied=True)
        return await asyncio.to_thread(self._store.records.page, wanted, after, most, True)

    async def was_turned_away(self, sandbox_id: str, since: int) -> bool:
        """Whether an origin has refused one of a sandbox's requests as it would a wrong key."""
        await self._data_plane.settle(sandbox_id, since)
        await self.store_own()
        return await asyncio.to_thread(self._store.records.has_status, sandbox_id, since, (401, 403))

    def _problem(self, failure: str | None) -> str | None:
        if failure := failure or self._spool.failure:
            return _cannot_write(failure)
        return self._not_stored and f"the latest records are not stored yet: {self._not_stored}"

    async def store_own(self) -> None:
        await self._spool.flush(with_refusals=True)
        await self._drain()

    async def verify(self, earlier_head: bytes | None) -> Checked:
        def verify() -> Checked:
            with self._store.database.reading() as connection:
                return self._store.chain.verify(connection, earlier_head)

        await self.catch_up()
        return await asyncio.to_thread(verify)

    async def exports(self) -> list[Progress]:
        return [await asyncio.to_thread(each.progress) for each in self._exports]

    async def keep(self) -> None:
        """Store, export and prune, until cancelled."""
        stopping = threading.Event()
        try:
            # Threads of their own, since a destination may hold one for as long as it likes.
            exporting = [start_thread(functools.partial(each.run, stopping)) for each in self._exports]
            sweeping = [] if self._retention is None else [self._keep_sweeping(self._retention)]
            (await race(self._keep(exporting), *sweeping)).result()
        finally:
            stopping.set()

    async def _keep(self, exporting: list[Future[None]]) -> None:
        prune_at = 0.0
        while True:
            await asyncio.sleep(limits.DRAIN_SECONDS)
            for ended in filter(Future.done, exporting):
                ended.result()
            await self._spool.flush(with_refusals=False)
            await self._drain()
            if self._retention is not None and time.monotonic() >= prune_at:
                prune_at = time.monotonic() + min(self._retention, _PRUNE_SECONDS)
                await self._prune(clock.now() - int(self._retention * clock.SECOND))

    async def _keep_sweeping(self, retention: float) -> None:
        """Beside `_keep`, so that no record waits while the trail is read."""
        store = self._store
        while True:
            try:
                await asyncio.to_thread(store.spools.mark_own_used)
                unused = await asyncio.to_thread(store.retention.find_unused)
                await asyncio.sleep(_ARRIVAL_SECONDS)
                if await self.catch_up() is None:
                    await asyncio.to_thread(store.retention.sweep, unused, clock.now() - int(retention * clock.SECOND))
            except (Unavailable, OSError) as error:
                log.error("retention has not removed old labels, policies and tokens: %s", error)
            await asyncio.sleep(min(retention, limits.SWEEP_SECONDS))

    async def _drain(self) -> None:
        """Callers who wait together share one, so a database that is locked costs each at most two time-outs."""

        def drain() -> None:
            self._store.database.forget_erased()
            self._store.spools.drain()

        begun_before = self._drains_begun
        async with self._lock:
            if self._last_drain_ended > begun_before:
                return
            self._drains_begun += 1
            try:
                await asyncio.to_thread(drain)
            except (Unavailable, OSError) as error:
                if self._not_stored is None:
                    log.error("records cannot be stored: %s", error)
                self._not_stored = str(error)
            else:
                self._not_stored = None
            self._last_drain_ended = self._drains_begun

    async def _prune(self, before: int) -> None:
        def prune() -> int:
            exported = min((self._store.cursors.position(each.name) for each in self._exports), default=None)
            with self._store.database.writing() as connection:
                return self._store.chain.prune(connection, before, exported)

        total = 0
        try:
            while count := await asyncio.to_thread(prune):
                total += count
                await self._drain()
        except (Tampered, Unavailable) as error:
            log.error("the audit trail is not pruned: %s", error)
        if total:
            self.note(THE_SERVER, "audit.prune", f"{total} records from before {clock.format_time(before)}")


def _event(caller: Caller, action: str, detail: str | None, subject: Subject | None, facts: Facts | None) -> Event:
    kind = Kind.LIFECYCLE if subject is not None and subject.sandbox else Kind.ADMIN
    detail = detail and detail[: limits.RECORD_TEXT]
    return Event(kind, Verdict.ALLOW, Reason.RULE, actor=caller.user, detail=detail, action=action, facts=facts)


def _cannot_write(cause: str) -> str:
    return f"the audit trail cannot be written ({cause}), so egress has stopped; free some space under STOCKADE_HOME"
