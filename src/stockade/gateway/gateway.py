"""The gateway of one sandbox. It is told a target, and judges everything about it for itself."""

import asyncio
import contextlib
import ssl
from collections.abc import Awaitable, Callable, Mapping, Sequence

from stockade.dial.egress import Egress
from stockade.dial.failures import Refused
from stockade.dial.link import Link, WholeLink
from stockade.dial.openings import named_host, read_opening, refusal_of, require_same
from stockade.dial.tls import TlsLink
from stockade.dial.verdicts import Reply, denial_reply, event_of, refuse
from stockade.gateway.exchange import Exchange
from stockade.gateway.http1_client import Http1Client
from stockade.gateway.http2 import Allowance
from stockade.gateway.http2_client import Http2Client
from stockade.gateway.known_secrets import KnownSecrets
from stockade.gateway.leaves import Leaves
from stockade.gateway.origins import Origins, Trust, Way
from stockade.gateway.own_request import OwnRequest
from stockade.gateway.route import Means, Route
from stockade.gateway.streams import ClientStream
from stockade.model import limits
from stockade.model.audit_sink import AuditUnavailable
from stockade.model.record import Event, Reason, Transport
from stockade.policy.decision import Decision
from stockade.policy.effective import EffectivePolicy
from stockade.policy.grant import Credential, Tunnel
from stockade.policy.hosts import Target
from stockade.wire.client_hello import ClientHello
from stockade.wire.events import Broken, Request
from stockade.wire.opening import PlainHttp2


class Gateway:
    def __init__(self, egress: Egress, leaves: Leaves, trust: Trust, renew: Callable[[str], Awaitable[None]]) -> None:
        self.egress = egress
        self._leaves, self._allowance = leaves, Allowance()
        self._means = Means(egress, Origins(egress, trust, self._allowance), renew)

    def replace(
        self,
        policy: EffectivePolicy,
        credentials: Sequence[Credential],
        tunnels: Mapping[str, Tunnel],
        former: Sequence[Credential] = (),
    ) -> None:
        """All change in one step of the event loop, so no request sees one without the others."""
        means = self._means
        means.credentials, means.known = list(credentials), KnownSecrets([*credentials, *former])
        means.origins.drop_idle()
        self.egress.replace_policy(policy, tunnels)

    def close(self) -> None:
        self._means.credentials, self._means.known = (), KnownSecrets()
        self._means.origins.drop_idle()
        self.egress.close()

    def decide(self, target: Target) -> Decision:
        decision = self.egress.decide(target.host, target.port)
        if decision.allowed and decision.transport is not Transport.UPSTREAM:
            return Decision.refusal(Reason.NOT_UPSTREAM, f"{target} is routed {decision.transport}, not upstream")
        return decision

    async def carry(self, client: WholeLink, target: Target) -> None:
        opening = await read_opening(client)
        if opening is None:
            return client.close()
        try:
            decision = self.decide(target)
            if not decision.allowed:
                raise Refused(decision)
            require_same(named_host(opening, target.port), target)
        except Refused as refused:
            return refuse(client, self.egress.audit, opening, target, refused.decision)
        with contextlib.suppress(AuditUnavailable):  # Nothing has left yet, and each request will say why not.
            self.egress.audit.allow(event_of(decision, target))
        way = Way(target, isinstance(opening, ClientHello), isinstance(opening, PlainHttp2))
        session = _Session(self, route := Route(self._means, way))
        self.egress.connections.watch(client, session.objection)
        link = await self._intercept(client, target) if way.tls else client
        if link is None:
            return
        if way.http2 or (isinstance(link, TlsLink) and link.speaks_http2):
            route.way = way._replace(http2=True)
            link.attach(Http2Client(link, session, self._allowance))
        else:
            link.attach(Http1Client(link, session))

    async def post(self, way: Way, request: Request, body: bytes) -> tuple[int, str, bool]:
        """For the platform itself. See OwnRequest."""
        own = OwnRequest(body)
        return await own.send(request, Exchange(Route(self._means, way), own, lambda _: None))

    async def _intercept(self, client: WholeLink, target: Target) -> Link | None:
        context = self._leaves.context_for(target.host)
        try:
            async with asyncio.timeout(limits.OPENING_SECONDS):
                return await TlsLink.start(client, context)
        except OSError as error:
            self.egress.audit.deny(event_of(_handshake_failure(error), target))
            client.close()
            return None


class _Session:
    """The requests of one client connection."""

    def __init__(self, gateway: Gateway, route: Route) -> None:
        self._gateway, self._route = gateway, route
        self._exchanges: set[Exchange] = set()

    def begin(self, client: ClientStream) -> Exchange:
        exchange = Exchange(self._route, client, self._exchanges.discard)
        self._exchanges.add(exchange)
        return exchange

    def broken(self, broken: Broken) -> Reply:
        decision = refusal_of(broken)
        self._gateway.egress.audit.deny(event_of(decision, self._route.target))
        return denial_reply(decision)

    def backoff(self) -> float:
        return self._gateway.egress.audit.backoff()

    def objection(self) -> Event | None:
        decision = self._gateway.decide(self._route.target)
        if not decision.allowed:
            return event_of(decision, self._route.target)
        for exchange in list(self._exchanges):  # Each by itself: others on the connection may go on.
            if (denial := exchange.objection()) is not None:
                self._gateway.egress.audit.deny(denial)
                exchange.abort()
        return None


def _handshake_failure(error: OSError) -> Decision:
    if isinstance(error, TimeoutError):
        return Decision.refusal(Reason.LIMIT, f"the TLS handshake took over {limits.OPENING_SECONDS:g} seconds")
    cause = (error.reason or "") if isinstance(error, ssl.SSLError) else None
    # Some clients hang up without an alert, and some send theirs unencrypted, where it cannot be read.
    if cause is None or any(word in cause for word in ("ALERT", "DECRYPTION_FAILED")):
        advice = "if it pins its roots, give this host `transport: direct`"
        return Decision.refusal(Reason.MALFORMED, f"the client refused our certificate, or left; {advice}")
    return Decision.refusal(Reason.MALFORMED, f"the TLS handshake failed: {cause.lower().replace('_', ' ')}")
