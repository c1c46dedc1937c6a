"""Coordinates a cluster's server replicas through the database, which says who is alive and counts shared changes."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import NoReturn

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stockade.model import limits
from stockade.model.errors import Unavailable
from stockade.server.platform import Platform
from stockade.server.sandboxes import recovery
from stockade.server.store.replicas import Replica

log = logging.getLogger(__name__)

_CLAIMED_AT_ONCE = 200  # So that the replicas share a dead one's sandboxes.
_ORPHANS_SECONDS = 60.0
_POLL_SECONDS = 0.03


class Fenced(Exception):
    """This replica may have been taken for dead, and must not act on its sandboxes any more."""


class Replication:
    """This replica's heartbeat, its reloading of the others' changes, and its takeover of a dead one's sandboxes."""

    def __init__(
        self, platform: Platform, name: str, address: str, on_change: Sequence[Callable[[], Awaitable[None]]]
    ) -> None:
        self._platform, self._store, self._on_change = platform, platform.store, on_change
        self._own = Replica(name, address, -1)
        self._all: list[Replica] = [self._own]
        self._renewed_at = self._looked_at = time.monotonic()
        self._look_now = asyncio.Event()

    def addresses(self) -> list[str]:
        """Of the live servers. Raises Unavailable unless this one is sure to be among them, and up to date."""
        if time.monotonic() - self._renewed_at > 3 * limits.BEAT_SECONDS:
            raise Unavailable("the server cannot reach its database")
        if time.monotonic() - self._looked_at > limits.CATCH_UP_SECONDS:
            raise Unavailable("the server is behind with the others' changes")
        return [each.address for each in self._all]

    async def address_of_replica_running(self, name_or_id: str) -> str | None:
        """None if it is this server, or there is no such sandbox. Waits while it has no live replica."""
        deadline = time.monotonic() + limits.REPLICA_SECONDS + 2 * limits.BEAT_SECONDS
        while not self._platform.sandboxes.holds(name_or_id):
            if (replica_id := await asyncio.to_thread(self._store.sandboxes.replica_of, name_or_id)) is None:
                break
            if replica_id != self._own.id and (found := [each.address for each in self._all if each.id == replica_id]):
                return found[0]
            if time.monotonic() > deadline:
                raise Unavailable("the sandbox's server has ended, and none has taken it over yet; try again")
            await asyncio.sleep(limits.LOOK_SECONDS)
        return None

    async def join(self) -> None:
        await asyncio.to_thread(self._store.replicas.join, self._own)
        self._renewed_at = time.monotonic()
        await self._look()

    async def leave(self) -> None:
        with contextlib.suppress(Unavailable):
            await asyncio.to_thread(self._store.replicas.leave, self._own.id)

    async def stay_alive(self, start_afresh: Callable[[Fenced], NoReturn]) -> None:
        try:
            async with asyncio.timeout(limits.FENCE_SECONDS) as fence:
                while True:
                    asked_at = time.monotonic()
                    with contextlib.suppress(Unavailable):
                        if not await asyncio.to_thread(self._store.replicas.renew, self._own):
                            if self._platform.stopping.is_set():
                                return
                            start_afresh(Fenced("the other servers have taken this one for dead"))
                        self._renewed_at = asked_at
                        spent = time.monotonic() - asked_at
                        fence.reschedule(asyncio.get_running_loop().time() + limits.FENCE_SECONDS - spent)
                    await asyncio.sleep(limits.BEAT_SECONDS)
        except TimeoutError:
            start_afresh(Fenced(f"the database has been unreachable for {limits.FENCE_SECONDS:g} seconds"))

    async def follow(self) -> None:
        """Puts the others' changes in force. It has to run before this server issues a grant."""
        async with asyncio.TaskGroup() as group:
            group.create_task(self._follow_halt())
            while True:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._look_now.wait(), limits.LOOK_SECONDS)
                self._look_now.clear()
                with contextlib.suppress(Unavailable):
                    await self._look()

    async def _follow_halt(self) -> None:
        """Also during a long change: the gateways forget a halt when the only server that knew of it ends."""
        while True:
            await asyncio.sleep(limits.LOOK_SECONDS)
            with contextlib.suppress(Unavailable):
                await self._platform.halt.reload()

    def settling(self, app: ASGIApp) -> ASGIApp:
        """A change is in force, and its record can be read, on every server before its request is answered."""

        async def middleware(scope: Scope, receive: Receive, send: Send) -> None:
            is_streamed = False  # As a pull's progress is. Its change comes at the end.

            async def send_once_settled(message: Message) -> None:
                nonlocal is_streamed
                is_streamed |= (has_more := bool(message.get("more_body")))
                if message["type"] == "http.response.start" or (is_streamed and not has_more):
                    with contextlib.suppress(Unavailable):  # Then the leases run out.
                        await self._settle()
                await send(message)

            await app(scope, receive, send if scope.get("method", "GET") == "GET" else send_once_settled)

        return middleware

    async def _settle(self) -> None:
        await self._platform.trail.store_own()
        count, replicas = await asyncio.to_thread(self._store.replicas.look)
        deadline = time.monotonic() + limits.CATCH_UP_SECONDS + limits.GRANT_SECONDS  # Its leases have ended by then.
        while any(0 <= each.seen < count for each in replicas) and time.monotonic() < deadline:
            self._look_now.set()
            await asyncio.sleep(_POLL_SECONDS)
            _, replicas = await asyncio.to_thread(self._store.replicas.look)

    async def _look(self) -> None:
        began = time.monotonic()
        count, self._all = await asyncio.to_thread(self._store.replicas.look)
        if count != self._own.seen:
            platform = self._platform
            for part in (platform.halt, platform.policies, platform.tunnels, platform.credentials, platform.tokens):
                await part.reload()
            for step in self._on_change:
                await step()
            self._own = Replica(self._own.id, self._own.address, count)
            await asyncio.to_thread(self._store.replicas.renew, self._own)
        self._looked_at = began

    async def take_over(self) -> None:
        """The sandboxes of servers that have ended."""
        async with asyncio.TaskGroup() as group:
            await self._claim(group)

    async def _claim(self, group: asyncio.TaskGroup) -> None:
        """Egress returns with a sandbox's grant, so the next claim does not wait for Kubernetes' word on its pod."""
        platform, orphans_at = self._platform, time.monotonic() + _ORPHANS_SECONDS
        is_in_doubt = False  # A claim may have been committed, and not followed up.
        while not platform.stopping.is_set():
            held = recovery.Held()
            with contextlib.suppress(Unavailable):
                if is_in_doubt:
                    known = {each.stored.id for each in platform.sandboxes}  # Also those deleted during the reading.
                    own = await asyncio.to_thread(self._store.sandboxes.own)
                    known |= {each.stored.id for each in platform.sandboxes}
                    claimed = [each for each in own if each[0].id not in known]
                else:
                    is_in_doubt = True
                    claimed = await asyncio.to_thread(self._store.sandboxes.claim, _CLAIMED_AT_ONCE)
                held, is_in_doubt = await recovery.hold(platform.lifecycle, platform.policies, claimed), False
                if held:
                    group.create_task(recovery.take_over(platform.lifecycle, platform.recovery, held))
                if time.monotonic() > orphans_at:
                    orphans_at = time.monotonic() + _ORPHANS_SECONDS
                    await recovery.remove_orphans(platform.lifecycle, platform.recovery)
            await asyncio.sleep(_POLL_SECONDS if held else limits.LOOK_SECONDS)
