"""The open connections of one sandbox: counted, served, judged again, and cut."""

import asyncio
import logging
import socket
from collections.abc import Awaitable, Callable

from stockade.dial.link import SocketLink, WholeLink
from stockade.dial.turns import Company, Turns
from stockade.model import limits
from stockade.model.audit_sink import AuditSink, AuditUnavailable
from stockade.model.record import Event, Kind, Reason, Verdict

log = logging.getLogger(__name__)

Serve = Callable[[SocketLink], Awaitable[None]]


class Capacity:
    """The connections that one process has descriptors for, shared by its sandboxes."""

    def __init__(self, total: int) -> None:
        self.free, self.company = total, Company()


class Connections:
    def __init__(self, audit: AuditSink, capacity: Capacity, most: int = limits.CONNECTIONS) -> None:
        self._audit, self._capacity, self._most = audit, capacity, most
        self._open: dict[WholeLink, Callable[[], Event | None] | None] = {}
        self._tasks: dict[asyncio.Task[None], None] = {}
        self._arriving = 0
        self._turns = Turns(capacity.company)

    async def accept(self, listener: socket.socket, server_for: Callable[[socket.socket], Serve]) -> None:
        """Serve each connection to `listener`, until cancelled."""
        loop = asyncio.get_running_loop()
        while True:
            await asyncio.sleep(self._audit.backoff())  # Also gives the other sandboxes their turn.
            try:
                accepted, _ = await loop.sock_accept(listener)
            except OSError:  # Out of descriptors: the connection waits in the kernel's queue.
                await asyncio.sleep(0.1)
                continue
            try:
                serve = server_for(accepted) if self.has_room() else None
            except OSError:  # The client has left already.
                serve = None
            if serve is None:
                accepted.close()
                continue
            self._arriving += 1
            task = loop.create_task(self._serve(accepted, serve))
            self._tasks[task] = None
            task.add_done_callback(self._tasks.pop)

    def has_room(self) -> bool:
        """Whether one more is allowed. Records the denial if not."""
        count = len(self._open) + self._arriving
        if count >= self._most:
            detail = f"over {self._most} connections are open"
        elif count >= limits.CONNECTIONS_ASSURED and self._capacity.free <= 0:
            detail = f"the worker is full, so only {limits.CONNECTIONS_ASSURED} connections are allowed"
        else:
            return True
        self._audit.deny(Event(Kind.CONNECT, Verdict.DENY, Reason.LIMIT, detail=detail))
        return False

    def add(self, link: WholeLink) -> None:
        """Count the link here, and no longer where it was counted before."""
        if link.on_lost is not None:
            link.on_lost()
        self._open[link] = None
        self._capacity.free -= 1
        link.take_turns(self._turns)
        link.on_lost = lambda: self._remove(link)

    def release(self, link: WholeLink) -> None:
        if link in self._open:
            self._remove(link)

    def watch(self, link: WholeLink, objection: Callable[[], Event | None]) -> None:
        """Have `judge_again` ask `objection`, and cut the link if it returns a denial."""
        if link in self._open:
            self._open[link] = objection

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
        return bool(used)

    def cut_all(self) -> None:
        for task in self._tasks:
            task.cancel()
        for link in list(self._open):
            link.abort()

    def _remove(self, link: WholeLink) -> None:
        link.on_lost = None
        del self._open[link]
        self._capacity.free += 1

    async def _serve(self, accepted: socket.socket, serve: Serve) -> None:
        try:
            link = await SocketLink.of(accepted)
        except OSError:
            return
        finally:
            self._arriving -= 1
        if not link.is_gone:
            self.add(link)
        try:
            await serve(link)
        except AuditUnavailable:
            link.abort()
        except Exception:  # The connection's outer edge: whatever went wrong, nothing more passes.
            log.exception("a connection failed")
            link.abort()
