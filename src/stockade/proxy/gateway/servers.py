"""A gateway's RPC connections to the servers. A sandbox is served only while the server that runs it renews a lease."""

import asyncio
import contextlib
import logging
import ssl
from collections.abc import Awaitable, Callable
from typing import Any

from stockade.install import chart
from stockade.model import limits
from stockade.model.errors import Unavailable
from stockade.model.secret import Secret
from stockade.net.channel import TO_THE_SERVER, Channel
from stockade.net.link import SocketLink
from stockade.net.stream_channel import StreamChannel
from stockade.net.tls import TlsLink, pinned
from stockade.proxy.service import ProxyService

log = logging.getLogger(__name__)

RequestConnection = Callable[[str, int, str, str], bool]


class ServerLinks:
    """Keeps a connection to each server, applies its grants, and revokes them when its heartbeats stop."""

    service: ProxyService
    flush: Callable[[], Awaitable[str | None]]
    request_connection: RequestConnection

    def __init__(self, release: str) -> None:
        self.reported: list[str] = []  # The addresses of all live servers, as the last one to answer knew them.
        self._release = release
        self._context = pinned(ssl.PROTOCOL_TLS_CLIENT, chart.certificate("server"), f"{chart.SECRETS}/gateway")
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._leased: dict[str, Channel] = {}  # By address, the oldest first.
        self._connected: set[Channel] = set()
        self._owner_of: dict[str, _Lease] = {}
        self._halting: set[_Lease] = set()
        self._cluster_addresses: dict[_Lease, frozenset[str]] = {}

    @property
    def has_all(self) -> bool:
        return bool(self._leased) and set(self.reported) <= set(self._leased)

    @property
    def has_any(self) -> bool:
        return bool(self._leased)

    def is_of_the_cluster(self, address: str) -> bool:
        """A node's or the API server's. One server's word is enough, since another's watch may lag."""
        return any(address in each for each in self._cluster_addresses.values())

    def reach(self, addresses: set[str]) -> None:
        for address in addresses.union(self.reported).difference(self._tasks):
            self._tasks[address] = task = asyncio.create_task(self._follow(address))
            task.add_done_callback(lambda _, address=address: self._tasks.pop(address))  # type: ignore[misc]

    async def ask_any(self, name: str, *arguments: object) -> Any:
        """Of the same server for as long as it lasts. At the end of an upgrade, of one of another release."""
        if not (channels := [each for each in (*self._leased.values(), *self._connected) if each.is_open]):
            raise Unavailable("no server can be reached")
        return (await channels[0].call(name, *arguments)).value

    async def ask_owner(self, name: str, sandbox_id: str, *arguments: object) -> Any:
        if (lease := self._owner_of.get(sandbox_id)) is None:
            raise Unavailable("the sandbox has ended")
        return (await lease.channel.call(name, sandbox_id, *arguments)).value

    async def _follow(self, address: str) -> None:
        loop = asyncio.get_running_loop()
        with contextlib.ExitStack() as stack, contextlib.suppress(OSError, Unavailable):
            async with asyncio.timeout(limits.GRANT_SECONDS) as deadline:
                plain = await SocketLink.to(address, chart.CHANNEL_PORT)
                stack.callback(plain.abort)
                lease = _Lease(await TlsLink.start(plain, self._context, "server"), self._handlers_for)
                stack.callback(self._end, address, lease)
                self._connected.add(lease.channel)
                while lease.channel.is_open:
                    asked_at = loop.time()  # Before the server's own reckoning begins.
                    with contextlib.suppress(Unavailable):
                        self.reported = (await lease.channel.call("beat", self._release)).value
                        deadline.reschedule(asked_at + limits.GRANT_SECONDS)
                        self._leased[address] = lease.channel
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(lease.closed.wait(), limits.BEAT_SECONDS)
                self._leased.pop(address, None)
                if lease.is_leaving:
                    await asyncio.Event().wait()

    def _end(self, address: str, lease: "_Lease") -> None:
        """Invariant 2: without its server, no change of policy could reach a sandbox."""
        self._leased.pop(address, None)
        for sandbox_id in self._owned_by(lease):
            self._revoke(sandbox_id)
        self._halting.discard(lease)
        self._cluster_addresses.pop(lease, None)
        self._connected.discard(lease.channel)
        if self._leased:
            self.service.halt(bool(self._halting))
        lease.channel.close()

    def _owned_by(self, lease: "_Lease") -> list[str]:
        return [sandbox_id for sandbox_id, server in self._owner_of.items() if server is lease]

    def _revoke(self, sandbox_id: str) -> None:
        self._owner_of.pop(sandbox_id, None)
        self.service.revoke(sandbox_id)

    def _handlers_for(self, lease: "_Lease") -> dict[str, Callable[..., Any]]:
        service = self.service

        def grant(sandbox_id: str, pickled: Secret) -> None:
            self._owner_of[sandbox_id] = lease
            service.grant_for_later(sandbox_id, pickled)

        def expose(sandbox_id: str, port: int, token: Secret) -> None:
            if sandbox := service.find(sandbox_id):
                sandbox.expose(port, token)

        def halt(halted: bool) -> None:
            """One server's word stops every sandbox, so a halt does not wait for the database."""
            self._halting = {each for each in self._halting if each is not lease and each.channel.is_open}
            self._halting |= {lease} if halted else set()
            service.halt(bool(self._halting))

        def refuse(cluster_addresses: frozenset[str]) -> None:
            self._cluster_addresses[lease] = cluster_addresses

        def active() -> list[str]:
            served = service.sandboxes.items()
            return [key for key, sandbox in served if self._owner_of[key] is lease and sandbox.was_active()]

        def leaving() -> None:
            lease.is_leaving = True

        def changed() -> None:
            """Invariant 10: a server that has left cannot bring its grants up to date."""
            for sandbox_id in [each for each, server in self._owner_of.items() if server.is_leaving]:
                self._revoke(sandbox_id)

        own = {each.__name__: each for each in (grant, expose, halt, active, leaving, changed)}
        return {
            **own,
            "refuse": refuse,
            "revoke": self._revoke,
            "post": service.post,
            "flush": self.flush,
            "request_connection": self.request_connection,
        }


class _Lease:
    """The connection to one server, under which that server's grants hold."""

    def __init__(self, link: TlsLink, handlers_for: Callable[["_Lease"], dict[str, Callable[..., Any]]]) -> None:
        self.is_leaving, self.closed = False, asyncio.Event()
        self.channel = StreamChannel(link, TO_THE_SERVER, handlers_for(self), self.closed.set)
