"""The pool of one sandbox's connections to origins, from which exchanges take theirs. No two sandboxes share one."""

import asyncio
from typing import NamedTuple

from stockade.model import limits
from stockade.net.link import Link
from stockade.policy.hosts import Target
from stockade.proxy.egress.egress import Egress
from stockade.proxy.egress.failures import Refused, Unreachable
from stockade.proxy.egress.resolver import Address
from stockade.proxy.http.http1_origin import Http1Origin
from stockade.proxy.http.http2 import StreamQuota
from stockade.proxy.http.http2_origin import Http2Origin
from stockade.proxy.http.origin_tls import NoHttp1, Trust
from stockade.proxy.http.streams import OriginStream


class PoolKey(NamedTuple):
    """Where a connection leads, and how. Requests with equal keys can share connections."""

    target: Target
    tls: bool
    http2: bool = False  # The client's version. The origin gets the same, unless its handshake refuses that.
    login: int = 0  # Tells apart the clients whose login is a property of their connection.


class Origin:
    """A stream to an origin for one request, and the addresses that its host resolved to."""

    def __init__(self, stream: OriginStream, addresses: tuple[Address, ...], is_http2: bool = False) -> None:
        self.stream, self.addresses, self.is_http2 = stream, addresses, is_http2


class _Pooled:
    """A connection in the pool."""

    def __init__(
        self, connection: Http1Origin | Http2Origin, key: PoolKey, addresses: tuple[Address, ...], generation: int
    ) -> None:
        self.connection, self.key, self.addresses = connection, key, addresses
        self.generation = generation  # Of the grant that it was dialled under.
        self.since = 0.0


class Origins:
    """Dials origins, and keeps the connections for reuse."""

    def __init__(self, egress: Egress, trust: Trust, allowance: StreamQuota) -> None:
        self._egress, self._trust, self._allowance = egress, trust, allowance
        self._loop = asyncio.get_running_loop()
        self._pooled: list[_Pooled] = []  # Idle or shared, the longest unused first.
        self._sweeper: asyncio.TimerHandle | None = None
        self._generation = 0
        self._first_dials: dict[PoolKey, asyncio.Event] = {}
        self._speaks_http1: dict[PoolKey, bool] = {}  # True if it has said that it insists.

    def take(self, key: PoolKey, upgrades: bool) -> Origin | None:
        pooled = self._pooled
        for at in range(len(pooled) - 1, -1, -1):
            each = pooled[at]
            if each.key is not key and each.key != key:
                continue
            connection = each.connection
            if isinstance(connection, Http1Origin):
                if connection.is_open:
                    del pooled[at]
                    return Origin(connection, each.addresses)
            elif connection.has_room and not upgrades:
                self._add_to_pool(pooled.pop(at))
                return Origin(connection.stream(), each.addresses, True)
        return None

    async def dial(self, key: PoolKey, upgrades: bool) -> Origin:
        """A burst of requests waits for its first connection, which may turn out to carry them all."""
        if upgrades or key in self._speaks_http1:
            return await self._dial(key, upgrades or self._speaks_http1.get(key, False))
        if not key.http2:
            try:
                return await self._dial(key, True)
            except NoHttp1:
                return await self._dial(key, False)
        if key in self._first_dials:
            await self._first_dials[key].wait()
            return self.take(key, upgrades) or await self._dial(key, False)
        self._first_dials[key] = asyncio.Event()
        try:
            return await self._dial(key, False)
        finally:
            self._first_dials.pop(key).set()

    def start_afresh(self) -> None:
        """For a new grant: no connection that was dialled before it is used again, also none that is busy now."""
        self._generation += 1
        self._drop_idle()

    def _drop_idle(self) -> None:
        while self._pooled:
            self._pooled.pop().connection.retire()

    async def _dial(self, key: PoolKey, http1_only: bool) -> Origin:
        if self._pooled and not self._egress.connections.has_room_for_origin():
            self._drop_idle()
            await asyncio.sleep(0)  # For their sockets to close.
        link: Link
        generation, tunnel = self._generation, self._egress.tunnels.get(key.target.host.text)
        link, addresses = await self._egress.connect(key.target)
        http2 = key.http2
        if key.tls:
            name = (tunnel.service if tunnel else key.target).host.text  # What was judged, or its tunnel leads to.
            link = secured = await self._trust.shake_hands(link, key.target, name, http1_only)
            http2 = secured.speaks_http2
        try:
            self._egress.require(key.target.host, key.target.port, addresses)  # The handshake was a wait too.
            if tunnel != self._egress.tunnels.get(key.target.host.text):
                raise Unreachable(f"the tunnel {key.target.host} was replaced just now; try again")
        except (Refused, Unreachable):
            link.abort()
            raise
        if http2:
            shared = Http2Origin(link, self._allowance, key.tls, lambda: self._note_http1(key, insists=True))
            stream = shared.stream()
            self._add_to_pool(_Pooled(shared, key, addresses, generation))
            return Origin(stream, addresses, True)
        if not http1_only:
            self._note_http1(key, insists=False)
        return Origin(
            Http1Origin(link, lambda idle: self._add_to_pool(_Pooled(idle, key, addresses, generation))), addresses
        )

    def _note_http1(self, key: PoolKey, insists: bool) -> None:
        if len(self._speaks_http1) >= limits.NAMES_REMEMBERED:
            self._speaks_http1.clear()
        self._speaks_http1[key] = insists

    def _add_to_pool(self, pooled: _Pooled) -> None:
        if pooled.generation != self._generation:
            return pooled.connection.retire()
        pooled.since = self._loop.time()
        self._pooled.append(pooled)
        if len(self._pooled) > limits.IDLE_ORIGINS:
            self._pooled.pop(0).connection.retire()
        if self._sweeper is None:
            self._sweep()

    def _sweep(self) -> None:
        expired = self._loop.time() - limits.IDLE_ORIGIN_SECONDS
        while self._pooled and self._pooled[0].since <= expired:
            self._pooled.pop(0).connection.retire()
        self._sweeper = (
            self._loop.call_later(self._pooled[0].since - expired + 1, self._sweep) if self._pooled else None
        )
