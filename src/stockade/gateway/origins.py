"""One sandbox's connections to origins: dialled, verified, and kept for reuse. Never shared with another."""

import asyncio
import ssl
from typing import NamedTuple

from stockade.dial.egress import Egress
from stockade.dial.failures import Refused
from stockade.dial.link import Link
from stockade.dial.resolver import Address
from stockade.dial.tls import TlsLink
from stockade.gateway.http1_origin import Http1Origin
from stockade.gateway.streams import OriginStream
from stockade.model import limits
from stockade.model.record import Reason
from stockade.policy.decision import Decision
from stockade.policy.hosts import Target


class Origin(NamedTuple):
    stream: OriginStream
    addresses: tuple[Address, ...]


class _Idle(NamedTuple):
    connection: Http1Origin
    target: Target
    tls: bool
    addresses: tuple[Address, ...]
    since: float


def verifying_context(roots: str) -> ssl.SSLContext:
    """For origins: checks the chain against `roots` (PEM), and the name."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.options |= ssl.OP_NO_RENEGOTIATION
    context.load_verify_locations(cadata=roots)
    context.set_alpn_protocols(["http/1.1"])
    return context


class Origins:
    def __init__(self, egress: Egress, context: ssl.SSLContext) -> None:
        self._egress, self._context = egress, context
        self._loop = asyncio.get_running_loop()
        self._idle: list[_Idle] = []  # Oldest first.
        self._sweeper: asyncio.TimerHandle | None = None

    def take(self, target: Target, tls: bool) -> Origin | None:
        idle = self._idle
        for at in range(len(idle) - 1, -1, -1):
            each = idle[at]
            if each.connection.is_open and each.tls == tls and each.target == target:
                del idle[at]
                return Origin(each.connection, each.addresses)
        return None

    async def dial(self, target: Target, tls: bool) -> Origin:
        link: Link
        link, addresses = await self._egress.connect(target)
        if tls:
            link = await self._verified(link, target)

        def keep(connection: Http1Origin) -> None:
            self._keep(_Idle(connection, target, tls, addresses, self._loop.time()))

        return Origin(Http1Origin(link, keep), addresses)

    def drop_idle(self) -> None:
        while self._idle:
            self._idle.pop().connection.cut()

    async def _verified(self, link: Link, target: Target) -> Link:
        """Invariant 6: the certificate is checked for the very name that was judged."""
        try:
            async with asyncio.timeout(limits.DIAL_SECONDS):
                return await TlsLink.start(link, self._context, target.host.text)
        except OSError as error:
            link.abort()
            raise Refused(Decision.refusal(Reason.ORIGIN_TLS, f"TLS to {target} failed: {_cause(error)}")) from None
        except asyncio.CancelledError:
            link.abort()
            raise

    def _keep(self, idle: _Idle) -> None:
        self._idle.append(idle)
        if len(self._idle) > limits.IDLE_ORIGINS:
            self._idle.pop(0).connection.cut()
        if self._sweeper is None:
            self._sweep()

    def _sweep(self) -> None:
        expired = self._loop.time() - limits.IDLE_ORIGIN_SECONDS
        while self._idle and self._idle[0].since <= expired:
            self._idle.pop(0).connection.cut()
        self._sweeper = self._loop.call_later(self._idle[0].since - expired + 1, self._sweep) if self._idle else None


def _cause(error: OSError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not valid: {error.verify_message}"
    if isinstance(error, ssl.SSLError):
        return (error.reason or "the handshake failed").lower().replace("_", " ")
    return str(error) or f"no handshake in {limits.DIAL_SECONDS:g} seconds"
