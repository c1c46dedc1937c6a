"""A server's connections to the gateways of a cluster."""

import asyncio
import base64
import contextlib
import logging
import pickle
import random
import socket
import ssl
import time
from collections.abc import Sequence
from typing import Any

from stockade.install import chart
from stockade.model import limits
from stockade.model.errors import Unavailable
from stockade.model.secret import Secret
from stockade.net.channel import FOR_THE_SERVER, Channel, Handlers
from stockade.net.link import SocketLink
from stockade.net.stream_channel import StreamChannel
from stockade.net.tls import TlsLink, pinned
from stockade.policy.grant import Grant
from stockade.policy.renewal import RenewalRequest
from stockade.server.cluster.replication import Replication
from stockade.server.data_plane import Services
from stockade.server.store.spool_reader import Spools

log = logging.getLogger(__name__)

_MARGIN_SECONDS = 0.5


class Gateways:
    """The `DataPlane` on a cluster. Every gateway gets the grant of every sandbox that this server runs."""

    services: Services
    replication: Replication
    pids: Sequence[int] = ()

    def __init__(self, release: str, spools: Spools, halted: bool) -> None:
        self.restarts = 0
        self._release, self._spools, self._halted = release, spools, halted
        self._cluster_addresses = frozenset[str]()
        self._grants: dict[str, Secret] = {}  # Pickled, as a gateway keeps those that it has no use for yet.
        self._ports: dict[str, dict[int, Secret]] = {}
        self._leases: dict[Channel, float] = {}  # When each gateway's has run out for certain.

    @property
    def count(self) -> int:
        return len(self._leases)

    async def run(self, listener: socket.socket) -> None:
        context = pinned(ssl.PROTOCOL_TLS_SERVER, chart.certificate("gateway"), f"{chart.SECRETS}/server")
        listener.setblocking(False)
        async with asyncio.TaskGroup() as group:
            while True:
                with contextlib.suppress(OSError):
                    accepted, _ = await asyncio.get_running_loop().sock_accept(listener)
                    group.create_task(self._serve(accepted, context))

    async def leave(self) -> None:
        """The gateways go on until the lease ends, by when another server has taken the sandboxes over."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._tell("leaving"), 1)

    async def announce_change(self) -> None:
        await self._tell("changed")

    def refuse(self, cluster_addresses: frozenset[str]) -> None:
        """Those of the nodes and the API server."""
        self._cluster_addresses = cluster_addresses
        for each in self._leases:
            each.call("refuse", cluster_addresses)

    # DataPlane

    async def grant(self, grant: Grant) -> None:
        self._grants[grant.id] = packed = Secret(pickle.dumps(grant))
        await self._tell("grant", grant.id, packed)

    async def revoke(self, sandbox_id: str) -> None:
        self._ports.pop(sandbox_id, None)
        self._grants.pop(sandbox_id, None)
        await self._tell("revoke", sandbox_id)

    async def expose(self, sandbox_id: str, port: int, token: Secret, listener: socket.socket | None) -> None:
        self._ports.setdefault(sandbox_id, {})[port] = token
        await self._tell("expose", sandbox_id, port, token)

    async def post(self, grant_id: str, form: RenewalRequest) -> tuple[int, str, bool]:
        if not self._leases:
            raise Unavailable("no gateway is up")
        status, body, is_ours = (await random.choice(list(self._leases)).call("post", grant_id, form)).value
        return int(status), str(body), bool(is_ours)

    async def halt(self, halted: bool) -> None:
        self._halted = halted
        await self._tell("halt", halted)

    async def flush(self) -> str | None:
        return next((str(each) for each in await self._tell("flush") if each), None)

    async def settle(self, sandbox_id: str, since: int) -> tuple[str | None, bool]:
        return await self.flush(), True  # Any gateway may have served it, also one that has gone.

    async def active(self) -> set[str]:
        return {each for answer in await self._tell("active") for each in answer or ()}

    async def _tell(self, name: str, *arguments: object) -> list[Any]:
        """On return each gateway has done it, has hung up, or has lost its lease. The last two revoke everything."""
        calls = {each.call(name, *arguments): each for each in self._leases}
        if not calls:
            return []
        done, late = await asyncio.wait(calls, timeout=limits.WORKER_SECONDS)
        for call in late:
            calls[call].close()
        return [call.result().value for call in done if not call.exception()]

    async def _serve(self, accepted: socket.socket, context: ssl.SSLContext) -> None:
        try:
            plain = await SocketLink.of(accepted)
        except OSError:
            return
        try:
            async with asyncio.timeout(limits.OPENING_SECONDS):
                link = await TlsLink.start(plain, context)
        except OSError:
            return plain.abort()
        closed = asyncio.Event()

        async def beat(release: str) -> list[str]:
            if release != self._release:
                raise Unavailable(f"this server runs release {self._release}, and the gateway another")
            addresses = self.replication.addresses()
            is_new = channel not in self._leases
            self._leases[channel] = time.monotonic() + limits.GRANT_SECONDS + _MARGIN_SECONDS
            if is_new:
                self._bring_up_to_date(channel)
            return addresses

        handlers: Handlers = {
            "beat": beat,
            "records": self._records,
            "renew": self._renew,
            "request_connection": self._request_connection,
            "ask": self._ask,
            "admit": self.services.admit,
            "spend": self.services.spend,
        }
        channel = StreamChannel(link, FOR_THE_SERVER, handlers, closed.set)
        until = time.monotonic() + limits.GRANT_SECONDS
        try:
            while channel.is_open and (left := self._leases.get(channel, until) - time.monotonic()) > 0:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(closed.wait(), left)
        finally:
            channel.close()
            self.restarts += self._leases.pop(channel, None) is not None

    def _bring_up_to_date(self, channel: Channel) -> None:
        channel.call("refuse", self._cluster_addresses)  # Before any grant.
        channel.call("halt", self._halted)
        for sandbox_id, grant in self._grants.items():
            channel.call("grant", sandbox_id, grant)
            for port, token in self._ports.get(sandbox_id, {}).items():
                channel.call("expose", sandbox_id, port, token)

    # What a gateway may ask.

    async def _records(self, name: str, start: int, data: str, line_format: int = 1) -> int:
        lines = base64.b64decode(data)
        return await asyncio.to_thread(self._spools.take, f"gateway-{name:.64}", int(start), lines, line_format)

    async def _renew(self, sandbox_id: str, name: str) -> None:
        await self.services.renew(sandbox_id, name)

    async def _ask(self, sandbox_id: str, question: object) -> tuple[str, str | None]:
        return await self.services.ask(sandbox_id, question)

    async def _request_connection(self, sandbox_id: str, port: int, ticket: str, gateway: str) -> bool:
        """Ask every gateway, so that the one that the sandbox's sidecar is connected to passes the request on."""
        return port in self._ports.get(sandbox_id, {}) and any(
            await self._tell("request_connection", sandbox_id, port, ticket, gateway)
        )
