"""Intercepts a sandbox's connections: terminates TLS, parses HTTP, and starts an `Exchange` for each request."""

import contextlib
import ssl
from collections.abc import Awaitable, Callable, Mapping, Sequence

from stockade.audit.sink import AuditUnavailable
from stockade.model.record import Event, Reason, Transport
from stockade.net.deadlines import within
from stockade.net.link import Link, WholeLink
from stockade.net.tls import TlsLink
from stockade.policy.decision import Decision
from stockade.policy.effective import EffectivePolicy
from stockade.policy.grant import Credential, Tunnel
from stockade.policy.hosts import Target
from stockade.proxy.egress.egress import Egress
from stockade.proxy.egress.failures import Refused
from stockade.proxy.egress.openings import named_host, read_opening, refusal_of, require_same
from stockade.proxy.egress.verdicts import Reply, denial_reply, event_of, refuse
from stockade.proxy.http.certificates import LeafCertificates
from stockade.proxy.http.context import SandboxContext
from stockade.proxy.http.exchange import Exchange
from stockade.proxy.http.filter_protocols import HostFilters
from stockade.proxy.http.held_body import BodyStorage
from stockade.proxy.http.http1_client import Http1Client
from stockade.proxy.http.http2 import StreamQuota
from stockade.proxy.http.http2_client import Http2Client
from stockade.proxy.http.known_secrets import KnownSecrets
from stockade.proxy.http.origin_tls import Trust
from stockade.proxy.http.origins import Origins, PoolKey
from stockade.proxy.http.own_request import OwnRequest
from stockade.proxy.http.route import Route
from stockade.proxy.http.streams import ClientStream, Handler
from stockade.wire.client_hello import ClientHello
from stockade.wire.events import Broken, Request
from stockade.wire.opening import PlainHttp2


class Interceptor:
    """One sandbox's HTTP proxy. The classifier or the forward proxy names a target, which it judges again itself."""

    def __init__(
        self,
        egress: Egress,
        certificates: LeafCertificates,
        trust: Trust,
        storage: BodyStorage,
        renew: Callable[[str], Awaitable[None]],
        filters_for: Callable[[SandboxContext, PoolKey], HostFilters],
    ) -> None:
        self.egress = egress
        self._certificates, self._allowance = certificates, StreamQuota()
        self._sandbox = SandboxContext(egress, Origins(egress, trust, self._allowance), storage, renew, filters_for)

    def replace(
        self,
        policy: EffectivePolicy,
        credentials: Sequence[Credential],
        tunnels: Mapping[str, Tunnel],
        former: Sequence[Credential] = (),
    ) -> None:
        """All change in one step of the event loop, so no request sees one without the others."""
        sandbox = self._sandbox
        sandbox.credentials, sandbox.known_secrets = list(credentials), KnownSecrets([*credentials, *former])
        sandbox.origins.start_afresh()
        self.egress.replace_policy(policy, tunnels)

    def close(self) -> None:
        self._sandbox.credentials, self._sandbox.known_secrets = (), KnownSecrets()
        self._sandbox.origins.start_afresh()
        self.egress.close()

    def decide(self, target: Target) -> Decision:
        decision = self.egress.decide(target.host, target.port)
        if decision.allowed and decision.transport is not Transport.UPSTREAM:
            return Decision.refusal(Reason.NOT_UPSTREAM, f"{target} is routed {decision.transport}, not upstream")
        return decision

    async def carry(self, client: WholeLink, target: Target) -> None:
        opening = await read_opening(client, self.egress.connections.opening_seconds)
        if opening is None:
            return client.close()
        try:
            decision = self.decide(target)
            if not (decision.allowed or self.egress.explains(decision)):
                raise Refused(decision)
            require_same(named_host(opening, target.port), target)
        except Refused as refused:
            return refuse(client, self.egress.audit, opening, target, refused.decision, self.egress.sandbox_name)
        if decision.allowed:
            with contextlib.suppress(AuditUnavailable):  # Nothing has left yet, and each request will say why not.
                self.egress.audit.allow(event_of(decision, target))
        else:  # Each request is judged by itself, and so gets the 403 until the host is allowed.
            self.egress.audit.deny_unless_followed(event_of(decision, target))
        key = PoolKey(target, isinstance(opening, ClientHello), isinstance(opening, PlainHttp2))
        session = _Session(self, route := Route(self._sandbox, key), client, decision.allowed)
        self.egress.connections.watch(client, session.objection, decision.allowed)
        link = await self._intercept(client, target, opening, decision) if isinstance(opening, ClientHello) else client
        if link is None:
            return
        if key.http2 or (isinstance(link, TlsLink) and link.speaks_http2):
            route.pool_key = key._replace(http2=True)
            link.attach(Http2Client(link, session, self._allowance))
        else:
            link.attach(Http1Client(link, session, self.egress.connections.opening_seconds))

    async def post(self, key: PoolKey, request: Request, body: bytes) -> tuple[int, str, bool]:
        """For the platform itself. See OwnRequest."""
        own = OwnRequest(body)
        return await own.send(request, Exchange(Route(self._sandbox, key), own, lambda _: None))

    async def _intercept(
        self, client: WholeLink, target: Target, hello: ClientHello, decision: Decision
    ) -> Link | None:
        context = self._certificates.context_for(target.host, hello.takes_ecdsa)
        try:
            async with within(self.egress.connections.opening_seconds):
                return await TlsLink.start(client, context)
        except OSError as error:
            self.egress.audit.deny(event_of(_handshake_failure(error) if decision.allowed else decision, target))
            client.close()
            return None


class _Session(Handler):
    """The `Handler` of one intercepted connection, which tracks its open exchanges."""

    def __init__(self, interceptor: Interceptor, route: Route, link: WholeLink, was_allowed: bool) -> None:
        self._interceptor, self._route, self._link, self._was_allowed = interceptor, route, link, was_allowed
        self._exchanges: set[Exchange] = set()

    def begin(self, client: ClientStream) -> Exchange:
        exchange = Exchange(self._route, client, self._exchanges.discard)
        self._exchanges.add(exchange)
        return exchange

    def broken(self, broken: Broken) -> Reply:
        decision = refusal_of(broken)
        self._interceptor.egress.audit.deny(event_of(decision, self._route.target))
        return denial_reply(decision)

    def backoff(self) -> float:
        return self._interceptor.egress.audit.backoff()

    def objection(self) -> Event | None:
        decision = self._interceptor.decide(self._route.target)
        if not self._was_allowed and self._interceptor.egress.explains(decision):  # It has carried only refusals.
            return None
        if not decision.allowed:
            return event_of(decision, self._route.target)
        if not self._was_allowed:
            self._was_allowed = True
            self._interceptor.egress.connections.watch(self._link, self.objection)
        for exchange in list(self._exchanges):  # Each by itself: others on the connection may go on.
            exchange.judge_again()
        return None


def _handshake_failure(error: OSError) -> Decision:
    if isinstance(error, TimeoutError):
        return Decision.refusal(Reason.LIMIT, "the client did not finish the TLS handshake in time")
    cause = (error.reason or "") if isinstance(error, ssl.SSLError) else None
    # Some clients hang up without an alert, and some send theirs unencrypted, where it cannot be read.
    if cause is None or any(word in cause for word in ("ALERT", "DECRYPTION_FAILED")):
        advice = "if it pins its roots, give this host `transport: direct`"
        return Decision.refusal(Reason.MALFORMED, f"the client refused our certificate, or left; {advice}")
    return Decision.refusal(Reason.MALFORMED, f"the TLS handshake failed: {cause.lower().replace('_', ' ')}")
