"""One request of a sandbox: judged, recorded, injected and sent."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from msgspec.structs import replace

from stockade.dial.failures import NotRenewed, Refused, TooSlow, Unreachable
from stockade.dial.resolver import Address
from stockade.dial.verdicts import denial_reply, event_of, failure_reply, with_failure
from stockade.gateway import signing
from stockade.gateway.origins import Origin
from stockade.gateway.passage import Passage
from stockade.gateway.route import Permit, Route
from stockade.gateway.scrubbing import Scrubbed
from stockade.gateway.streams import ClientStream
from stockade.model import limits
from stockade.model.audit_sink import AuditUnavailable
from stockade.model.record import Event, Kind, Reason
from stockade.policy.decision import Decision
from stockade.wire.events import Headers, Request, Response, field

_SAFE_TO_REPEAT = frozenset(("GET", "HEAD", "OPTIONS"))
_ATTEMPTS = 3
_LONG_WAIT_SECONDS = 1.0


class Exchange(Passage):
    _event: Event
    _sent_at: float

    def __init__(self, route: Route, client: ClientStream, on_done: Callable[["Exchange"], None]) -> None:
        super().__init__(client, route.means.egress.audit)
        self._route, self._on_done = route, on_done
        self._addresses: tuple[Address, ...] = ()
        self._injected: tuple[str, ...] = ()
        self._attempts = 0
        self._body: bytearray | None = None  # Held only for a signature that covers it.
        self._body_ended: asyncio.Event | None = None

    def request_head(self, request: Request) -> None:
        self._request = request
        route = self._route
        try:
            permit = route.judge(request)
        except Refused as refused:
            return self._refuse(refused.decision)
        for each in permit.used:
            if each.aws_key_id or not each.is_ready:
                break
        else:
            if origin := route.means.origins.take(route.way, request.websocket):
                return self._send(permit, origin)
        self._wait_for(self._prepare(permit))

    async def _prepare(self, permit: Permit) -> None:
        """All that a request may have to wait for: its body, fresh credentials, and a connection."""
        route, request = self._route, self._request
        origins, origin = route.means.origins, None
        try:
            if request.has_body and any(each.aws_key_id for each in permit.used) and not signing.declared_hash(request):
                await self._gather_body()
            for credential in permit.used:
                if not credential.is_ready:
                    await route.means.renew(credential.name)
            origin = origins.take(route.way, request.websocket) or await origins.dial(route.way, request.websocket)
            permit = route.judge(self._request)  # The policy or a credential may have changed meanwhile.
            if missing := [each.name for each in permit.used if each.value is None]:
                raise NotRenewed(f"the credential {missing[0]} was replaced just now; try again")
            ready, origin = origin, None
            self._send(permit, ready)
        except Refused as refused:
            self._refuse(refused.decision)
        except Unreachable as failure:
            self._unreachable(permit, failure)
        except AuditUnavailable:
            self._audit_failed()
        finally:
            if origin is not None:
                origin.stream.cut()

    def _send(self, permit: Permit, origin: Origin) -> None:
        """Invariant 6: the record is written first. This is the only place where a request leaves."""
        route, outgoing, used, forms = self._route, permit.outgoing, permit.used, permit.forms
        authority = self._request.authority or route.authority
        self._injected = tuple([each.name for each in used])
        self._event = event_of(permit.decision, route.target, self._request, self._injected)
        try:
            self._ticket = self._audit.allow(self._event)
        except AuditUnavailable:
            origin.stream.cut()
            return self._audit_failed()
        self._origin = Scrubbed(origin.stream, forms) if forms else origin.stream
        self._addresses, self._sent_at = origin.addresses, time.monotonic()
        for each in used:
            if each.aws_key_id and each.value and (claim := signing.claim_of(outgoing)):
                outgoing, signatures = signing.sign(outgoing, authority, claim, each.value, bytes(self._body or b""))
                self._origin = Scrubbed(origin.stream, forms.adding([signatures]))
        self._origin.send_request(outgoing, authority, self)
        if self._body is not None:
            super().request_data(bytes(self._body))
            super().request_end([])

    def objection(self) -> Event | None:
        """The denial, if this request would not be sent now as it was."""
        route = self._route
        try:
            names = {each.name for each in route.judge(self._request).used}
            decision = route.means.egress.decide(route.target.host, route.target.port, self._addresses)
        except Refused as refused:
            decision = refused.decision
        else:
            if decision.allowed and (withdrawn := set(self._injected) - names):
                decision = Decision.refusal(decision.reason, f"{', '.join(sorted(withdrawn))} was withdrawn")
        return None if decision.allowed else event_of(decision, route.target, self._request)._replace(status=None)

    def abort(self) -> None:
        super().client_gone()
        self._client.abort()

    # The body of a request that is signed with it.

    async def _gather_body(self) -> None:
        self._body, self._body_ended = bytearray(), asyncio.Event()
        if field(self._request.headers, b"expect") is not None:
            self._request = replace(
                self._request, headers=[each for each in self._request.headers if each[0].lower() != b"expect"]
            )
            self._client.send_response(Response(100, b"Continue", []))
        self._client.reading(True)
        await self._body_ended.wait()

    def request_data(self, data: bytes) -> None:
        if self._body is None:
            return super().request_data(data)
        if len(data) > self._route.means.room_for_bodies:
            self._give_up_waiting()
            detail = f"bodies that AWS signatures cover are held in memory, up to {limits.SIGNED_BODY_BYTES} bytes"
            return self._refuse(Decision.refusal(Reason.LIMIT, detail))
        self._route.means.room_for_bodies -= len(data)
        self._body += data

    def request_end(self, trailers: Headers) -> None:
        if self._body_ended is None:
            return super().request_end(trailers)
        self._body_ended.set()

    # When it does not go well.

    def origin_failed(self, failure: Unreachable, stale: bool) -> None:
        request = self._request
        self._attempts += 1
        if stale and request.method in _SAFE_TO_REPEAT and not request.has_body and self._attempts < _ATTEMPTS:
            self._origin = self._ticket = None
            return self.request_head(request)  # RFC 9112 section 9.3.1. It is sent twice, so it is recorded twice.
        self._note(failure)
        super().origin_failed(failure, stale)

    def client_gone(self) -> None:
        if (
            self._origin is not None
            and not self._responded
            and (waited := time.monotonic() - self._sent_at) >= _LONG_WAIT_SECONDS
        ):
            self._note(TooSlow(f"the client left after {waited:.0f} seconds with no response"))
        super().client_gone()

    def _note(self, failure: Unreachable) -> None:
        """The request's own record is written already, so this one is about its connection."""
        with contextlib.suppress(AuditUnavailable):
            self._audit.allow(with_failure(self._event._replace(kind=Kind.CONNECT, credentials=()), failure))

    def _refuse(self, decision: Decision) -> None:
        self._audit.deny(event_of(decision, self._route.target, self._request))
        self._answer(denial_reply(decision))

    def _unreachable(self, permit: Permit, failure: Unreachable) -> None:
        try:
            self._ticket = self._audit.allow(
                with_failure(event_of(permit.decision, self._route.target, self._request), failure)
            )
        except AuditUnavailable:
            return self._audit_failed()
        self._answer(failure_reply(failure))

    def _finish(self) -> None:
        super()._finish()
        if self._body is not None:
            self._route.means.room_for_bodies += len(self._body)
            self._body = None
        self._on_done(self)
