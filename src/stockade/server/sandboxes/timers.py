"""Auto-stop, auto-delete and leases: all that ends a sandbox without a request."""

import asyncio
import contextlib
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Coroutine

from stockade.model import clock, limits
from stockade.model.errors import StockadeError, Unavailable
from stockade.model.spec import State
from stockade.server.callers import THE_SERVER, Caller
from stockade.server.data_plane import DataPlane
from stockade.server.registry import Sandbox
from stockade.server.sandboxes import incidents
from stockade.server.sandboxes.client_workspaces import ClientWorkspaces
from stockade.server.sandboxes.lifecycle import Lifecycle

log = logging.getLogger(__name__)

_RETRY_SECONDS = 5.0
_LONGEST_PAUSE = 60.0


class Timers:
    """The server's background task that checks each sandbox for idleness, time spent stopped, and a lost lease."""

    def __init__(self, lifecycle: Lifecycle, data_plane: DataPlane, client_workspaces: ClientWorkspaces) -> None:
        self._lifecycle, self._data_plane, self._client_workspaces = lifecycle, data_plane, client_workspaces
        self._store = lifecycle.store
        self._held: Counter[tuple[str, str]] = Counter()
        self._lease_deadlines: dict[tuple[str, str], float] = {}  # Until when a lost lease is waited for.
        self._ending: dict[Sandbox, asyncio.Task[None]] = {}
        self._look_now = asyncio.Event()
        self._elsewhere: set[tuple[str, str]] = set()  # Leases that any server holds.
        self._withdrawals: set[asyncio.Task[None]] = set()

    @contextlib.asynccontextmanager
    async def lease(self, caller: Caller, lease_id: str) -> AsyncIterator[None]:
        key = caller.user, lease_id
        self._held[key] += 1
        try:
            await self._publish(key)
            yield
        finally:
            self._held -= Counter([key])
            self._withdrawals.add(withdrawal := asyncio.create_task(self._publish(key)))
            withdrawal.add_done_callback(self._withdrawals.discard)
            withdrawal.add_done_callback(lambda done: done.cancelled() or done.exception())
            # A Unix socket closes only when its client has ended. A network can also just fail.
            self._lease_deadlines[key] = time.monotonic() + (limits.LEASE_SECONDS if caller.is_remote else 0)
            self._look_now.set()

    async def run(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(limits.TIMER_SECONDS):
                    await self._look_now.wait()
            self._look_now.clear()
            sandboxes = list(self._lifecycle.sandboxes)  # First: a lease is published before its sandbox is made.
            if self._store.replica and any(each.stored.lease for each in sandboxes):
                try:
                    self._elsewhere = await asyncio.to_thread(self._store.replicas.leases)
                except Unavailable:
                    continue
            active = await self._data_plane.active() if any(each.stored.spec.auto_stop for each in sandboxes) else set()
            for sandbox in sandboxes:
                if sandbox not in self._ending and not (
                    sandbox.lock.locked() or sandbox.is_being_adopted or sandbox.is_deleted
                ):
                    self._look_at(sandbox, sandbox.stored.id in active)
            long_ago = time.monotonic() - limits.LEASE_SECONDS
            self._lease_deadlines = {key: until for key, until in self._lease_deadlines.items() if until > long_ago}

    async def _publish(self, key: tuple[str, str]) -> None:
        if self._store.replica:
            await asyncio.to_thread(self._store.replicas.set_lease, self._store.replica, *key, key in self._held)

    def _look_at(self, sandbox: Sandbox, had_traffic: bool) -> None:
        stored, spec, lifecycle = sandbox.stored, sandbox.stored.spec, self._lifecycle
        halted = lifecycle.halt.since is not None  # Then every sandbox is evidence.
        busy = had_traffic or sandbox.commands > sandbox.mirrors or (sandbox.monitor and sandbox.monitor.main_running)
        if busy or halted or spec.auto_stop is None:
            sandbox.active_at = time.monotonic()
        if sandbox.monitor is not None and sandbox.monitor.main_status not in (None, stored.exit_code):
            incidents.observe(sandbox)
            return self._end(sandbox, lifecycle.sandboxes.save_if_possible(sandbox))
        if halted:
            return
        if self._lease_is_over(sandbox):
            self._end(sandbox, self._delete_abandoned(sandbox))
        elif stored.state is State.RUNNING:
            if spec.auto_stop is not None and time.monotonic() - sandbox.active_at >= spec.auto_stop:
                self._end(sandbox, self._stop_idle(sandbox, spec.auto_stop))
        elif spec.auto_delete is not None and clock.now() - stored.changed >= spec.auto_delete * clock.SECOND:
            self._end(
                sandbox,
                lifecycle.delete(THE_SERVER, sandbox, f"it had {stored.state} {spec.auto_delete:g} seconds ago"),
            )

    async def _delete_abandoned(self, sandbox: Sandbox) -> None:
        if await self._client_workspaces.may_end(sandbox, has_lost_client=True):
            cause = "its client has ended" if sandbox.lease_ends is None else "its command has ended"
            return await self._lifecycle.delete(THE_SERVER, sandbox, cause)
        await asyncio.sleep(_pause(sandbox))

    async def _stop_idle(self, sandbox: Sandbox, seconds: float) -> None:
        idle_since = sandbox.active_at
        if not await self._client_workspaces.may_end(sandbox, has_lost_client=False):
            await asyncio.sleep(_pause(sandbox))
        elif sandbox.active_at == idle_since and sandbox.commands <= sandbox.mirrors:
            await self._lifecycle.stop(THE_SERVER, sandbox, f"it was idle for {seconds:g} seconds")

    def _lease_is_over(self, sandbox: Sandbox) -> bool:
        if sandbox.stored.lease is not None and sandbox.lease_ends is not None:
            return time.monotonic() >= sandbox.lease_ends
        if (lease := sandbox.stored.lease) is None or (key := (sandbox.stored.owner, lease.id)) in self._held:
            return False
        if key in self._elsewhere:
            self._lease_deadlines.pop(key, None)
            return False
        now = time.monotonic()
        return not lease.patient or now >= self._lease_deadlines.setdefault(key, now + limits.LEASE_SECONDS)

    def _end(self, sandbox: Sandbox, ending: Coroutine[None, None, None]) -> None:
        async def end() -> None:
            try:
                await ending
            except (StockadeError, OSError) as error:
                log.error("%s could not be ended: %s", sandbox.stored.name, error)
                await asyncio.sleep(_RETRY_SECONDS)
            finally:
                del self._ending[sandbox]

        self._ending[sandbox] = asyncio.create_task(end())


def _pause(sandbox: Sandbox) -> float:
    """Between two looks at whether a client has fetched its changes. Each look lists the workspace."""
    waited = time.monotonic() - (sandbox.uncollected_since or 0)
    return min(max(1.0, waited / 10), _LONGEST_PAUSE)
