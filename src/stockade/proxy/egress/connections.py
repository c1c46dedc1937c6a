"""Tracks a sandbox's open connections, to limit their number and to cut them after a policy change or a halt."""

import asyncio
import functools
import logging
import socket
from collections.abc import Awaitable, Callable

from stockade.audit.sink import AuditSink, AuditUnavailable
from stockade.model import limits
from stockade.model.record import Event, Kind, Reason, Verdict
from stockade.net.fair_scheduling import Contention, FairShare
from stockade.net.link import SocketLink, WholeLink
from stockade.policy.decision import Decision
from stockade.proxy.egress.failures import Refused

log = logging.getLogger(__name__)

Serve = Callable[[SocketLink], Awaitable[None]]


class Capacity:
    """The sockets that one process has descriptors for, shared by its sandboxes."""

    def __init__(self, total: int) -> None:
        self.free, self.contention = total, Contention()


class Connections:
    """The open connections of one sandbox or one listener, with their accept loop and their limit."""

    def __init__(self, audit: AuditSink, capacity: Capacity, most: int = limits.CONNECTIONS) -> None:
        self._audit, self._capacity, self._most = audit, capacity, most
        self._open: dict[WholeLink, Callable[[], Event | None] | None] = {}
        self._refused: set[WholeLink] = set()  # Open only to carry refusals, which are no activity.
        self._tasks: set[asyncio.Task[None]] = set()
        self._arriving: set[socket.socket] = set()  # Accepted, and not yet taken over by their tasks.
        self._origin_sockets = 0
        self.millicpu = limits.DEFAULT_MILLICPU  # Of the sandbox.
        self._share = FairShare(capacity.contention)

    async def accept(
        self,
        listener: socket.socket,
        server_for: Callable[[socket.socket], Serve],
        wanted: asyncio.Event | None = None,
    ) -> None:
        """Serve each connection to `listener`, until cancelled. They queue in the kernel while `wanted` is clear."""
        loop = asyncio.get_running_loop()
        while True:
            await asyncio.sleep(self._audit.backoff())  # Also gives the other sandboxes their turn.
            if wanted is not None:
                await wanted.wait()
            try:
                accepted, _ = await loop.sock_accept(listener)
            except OSError:  # Out of descriptors: the connection waits in the kernel's queue.
                await asyncio.sleep(0.1)
                continue
            self.take(accepted, server_for)

    def take(self, accepted: socket.socket, server_for: Callable[[socket.socket], Serve]) -> None:
        """Serve one connection, or close it if there is no room."""
        try:
            serve = server_for(accepted) if self.has_room() else None
        except OSError:  # The client has left already.
            serve = None
        if serve is None:
            return accepted.close()
        self._arriving.add(accepted)
        self._tasks.add(task := asyncio.create_task(self._serve(accepted, serve)))
        task.add_done_callback(functools.partial(self._served, accepted))

    def has_room(self) -> bool:
        """Whether one more is allowed. Records the denial if not."""
        if detail := self._why_full(len(self._open) + len(self._arriving), "connections"):
            self._audit.deny(Event(Kind.CONNECT, Verdict.DENY, Reason.LIMIT, detail=detail))
        return detail is None

    def has_room_for_origin(self) -> bool:
        return self._why_full(self._origin_sockets, "") is None

    def count_origin_socket(self) -> None:
        """Before it is opened. Raises Refused. One HTTP/2 connection of a client can cause a thousand."""
        if detail := self._why_full(self._origin_sockets, "connections to origins"):
            raise Refused(Decision.refusal(Reason.LIMIT, detail))
        self._origin_sockets += 1
        self._capacity.free -= 1

    def release_origin_socket(self) -> None:
        self._origin_sockets -= 1
        self._capacity.free += 1

    def _why_full(self, count: int, what: str) -> str | None:
        if count >= self._most:
            return f"over {self._most} {what} are open"
        if count >= limits.CONNECTIONS_ASSURED and self._capacity.free <= 0:
            return f"the worker is full, so only {limits.CONNECTIONS_ASSURED} {what} are allowed"
        return None

    def opening_seconds(self) -> float:
        """For a client's first bytes. Many load their CA bundle after they connect, all on the sandbox's CPU."""
        little_cpu = max(1, limits.DEFAULT_MILLICPU / self.millicpu)
        many_clients = max(1, len(self._open) / limits.OPENINGS_AT_FULL_SPEED)
        return min(limits.OPENING_SECONDS * little_cpu * many_clients, limits.IDLE_SECONDS)

    def add(self, link: WholeLink) -> None:
        """Count the link here, and no longer where it was counted before."""
        if link.on_lost is not None:
            link.on_lost()
        self._open[link] = None
        self._capacity.free -= 1
        link.schedule_reads(self._share)
        link.on_lost = lambda: self._remove(link)

    def release(self, link: WholeLink) -> None:
        if link in self._open:
            self._remove(link)

    def watch(self, link: WholeLink, objection: Callable[[], Event | None], is_allowed: bool = True) -> None:
        """Have `judge_again` ask `objection`, and cut the link if it returns a denial."""
        if link in self._open:
            self._open[link] = objection
            (self._refused.discard if is_allowed else self._refused.add)(link)

    def judge_again(self) -> None:
        """Invariant 10: what a new policy forbids does not go on."""
        for link, objection in list(self._open.items()):
            if objection is not None and (denial := objection()) is not None:
                self._audit.deny(denial)
                link.abort()

    def were_used(self) -> bool:
        """Whether bytes have moved on an allowed connection since the last call."""
        used = [link for link, objection in self._open.items() if objection is not None and link.was_used]
        for link in used:
            link.was_used = False
        return not self._refused.issuperset(used)

    def cut_all(self) -> None:
        for task in self._tasks:
            task.cancel()
        for link in list(self._open):
            link.abort()

    def _remove(self, link: WholeLink) -> None:
        link.on_lost = None
        del self._open[link]
        self._refused.discard(link)
        self._capacity.free += 1

    def _served(self, accepted: socket.socket, task: asyncio.Task[None]) -> None:
        self._tasks.remove(task)
        if accepted in self._arriving:  # A task that is cancelled before its first step runs none of its code.
            self._arriving.remove(accepted)
            accepted.close()

    async def _serve(self, accepted: socket.socket, serve: Serve) -> None:
        try:
            link = await SocketLink.of(accepted)
        except OSError:
            return
        finally:
            self._arriving.remove(accepted)
        if not link.is_gone:
            self.add(link)
        try:
            await serve(link)
        except AuditUnavailable:
            link.abort()
        except Exception:  # The connection's outer edge: whatever went wrong, nothing more passes.
            log.exception("a connection failed")
            link.abort()
