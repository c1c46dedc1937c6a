"""One request of a sandbox: judged, recorded, injected and sent."""

import contextlib
import dataclasses
import time
from collections.abc import Callable

from msgspec.structs import replace

from stockade.dial.failures import NotRenewed, Refused, TooSlow, Unreachable
from stockade.dial.openings import refusal_of
from stockade.dial.questions import GAVE_UP, Approvals, approved
from stockade.dial.resolver import Address
from stockade.dial.verdicts import denial_reply, event_of, failure_reply, with_failure
from stockade.gateway import signing
from stockade.gateway.held_body import HeldBody
from stockade.gateway.origins import Origin
from stockade.gateway.passage import Passage
from stockade.gateway.pushes import Pushing
from stockade.gateway.route import Permit, Route
from stockade.gateway.scrubbing import Scrubbed
from stockade.gateway.streams import ClientStream
from stockade.model import limits
from stockade.model.audit_sink import AuditUnavailable
from stockade.model.record import Event, Kind, Reason
from stockade.policy.decision import Decision
from stockade.policy.git import PUSH_PATH
from stockade.wire.events import Headers, Request, Response, field

_SAFE_TO_REPEAT = frozenset(("GET", "HEAD", "OPTIONS"))
_ATTEMPTS = 3
_LONG_WAIT_SECONDS = 1.0


class Exchange(Passage):
    _event: Event
    _sent_at: float
    # Few requests need these.
    _body: HeldBody | None = None
    _pushing: Pushing | None = None
    _approvals: Approvals | None = None
    _is_admitted = True  # False until its push has been read and its questions are answered.

    def __init__(self, route: Route, client: ClientStream, on_done: Callable[["Exchange"], None]) -> None:
        super().__init__(client, route.means.egress.audit)
        self._route, self._on_done = route, on_done
        self._addresses: tuple[Address, ...] = ()
        self._injected: tuple[str, ...] = ()
        self._attempts = 0

    def request_head(self, request: Request) -> None:
        self._request = request
        route = self._route
        if request.path.endswith(PUSH_PATH) and request.has_body:
            self._pushing = Pushing(route.means, request)
        try:
            permit = route.judge(request, self._pushing.push if self._pushing else None)
        except Refused as refused:
            return self._refuse(refused.decision)
        if self._pushing is not None or permit.decision.questions:
            self._is_admitted = False
            self._wait_for(self._prepare(permit))
            if permit.decision.questions and request.has_body:
                self._hold_body().read_ahead()
            return
        for each in permit.used:
            if each.aws_key_id or not each.is_ready:
                break
        else:
            if origin := route.means.origins.take(route.way, request.websocket):
                return self._send(permit, origin)
        self._wait_for(self._prepare(permit))

    async def _prepare(self, permit: Permit) -> None:
        """All that a request may have to wait for: its body, a person, fresh credentials, and a connection."""
        route, request = self._route, self._request
        origins, origin = route.means.origins, None
        try:
            if not self._is_admitted:
                permit = await self._admit()
            if request.has_body and any(each.aws_key_id for each in permit.used) and not signing.declared_hash(request):
                await self._hold_body().read_all()
            for credential in permit.used:
                if not credential.is_ready:
                    await route.means.renew(credential.name)
            origin = origins.take(route.way, request.websocket) or await origins.dial(route.way, request.websocket)
            permit = self._judge()  # The policy or a credential may have changed meanwhile.
            if missing := [each.name for each in permit.used if each.value is None]:
                raise NotRenewed(f"the credential {missing[0]} was replaced just now; try again")
            ready, origin = origin, None
            self._send(permit, ready)
        except Refused as refused:
            await self._refuse_held(refused.decision)
        except Unreachable as failure:
            self._unreachable(permit, failure)
        except AuditUnavailable:
            self._audit_failed()
        finally:
            if origin is not None:
                origin.stream.cut()

    async def _admit(self) -> Permit:
        if self._pushing is not None and (broken := await self._pushing.read(self._hold_body())):
            try:
                self._permit()
            except Refused as refused:  # By a git rule. Without one, it passes unread.
                raise Refused(dataclasses.replace(refusal_of(broken), rule=refused.decision.rule)) from None
        self._approvals = {}
        await self._route.means.egress.questions.settle(lambda: self._permit().decision, self._approvals)
        self._is_admitted = True
        return self._judge()

    def _permit(self) -> Permit:
        return self._route.judge(self._request, self._pushing.push if self._pushing else None)

    def _judge(self) -> Permit:
        """Raises Refused, also for want of an approval."""
        permit = self._permit()
        if permit.decision.questions and self._is_admitted:
            permit = replace(permit, decision=approved(permit.decision, self._approvals or {}))
            if not permit.decision.allowed:
                raise Refused(permit.decision)
        return permit

    def _send(self, permit: Permit, origin: Origin) -> None:
        """Invariant 6: the record is written first. This is the only place where a request leaves."""
        route, outgoing, used, forms = self._route, permit.outgoing, permit.used, permit.forms
        authority = self._request.authority or route.authority
        self._injected = tuple([each.name for each in used])
        self._event = event_of(permit.decision, route.target, self._request, self._injected)
        if self._pushing is not None:
            self._event = self._pushing.noted_in(self._event)
        try:
            self._ticket = self._audit.allow(self._event)
        except AuditUnavailable:
            origin.stream.cut()
            return self._audit_failed()
        self._origin = Scrubbed(origin.stream, forms) if forms else origin.stream
        self._addresses, self._sent_at = origin.addresses, time.monotonic()
        for each in used:
            if each.aws_key_id and each.value and (claim := signing.claim_of(outgoing)):
                body = bytes(self._body.data) if self._body else b""
                outgoing, signatures = signing.sign(outgoing, authority, claim, each.value, body)
                self._origin = Scrubbed(origin.stream, forms.adding([signatures]))
        self._origin.send_request(outgoing, authority, self)
        if (held := self._body) is not None:
            self._release_body()
            if held.data:
                super().request_data(bytes(held.data))
            if held.trailers is not None:
                super().request_end(held.trailers)

    def objection(self) -> Event | None:
        """The denial, if this request would not be sent now as it was."""
        route = self._route
        try:
            names = {each.name for each in self._judge().used}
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

    # A body that is held back.

    def _hold_body(self) -> HeldBody:
        self._body = self._body or HeldBody(self._client)
        if field(self._request.headers, b"expect") is not None:
            self._request = replace(
                self._request, headers=[each for each in self._request.headers if each[0].lower() != b"expect"]
            )
            self._client.send_response(Response(100, b"Continue", []))
        return self._body

    def _release_body(self) -> None:
        self._route.means.room_for_bodies += len(self._body.data) if self._body else 0
        self._body = None

    def request_data(self, data: bytes) -> None:
        if self._body is None:
            return super().request_data(data)
        if self._body.is_unwanted:
            return
        if len(data) > self._route.means.room_for_bodies:
            self._give_up_waiting()
            detail = f"over {limits.SIGNED_BODY_BYTES} bytes of bodies are held for AWS signatures, pushes or answers"
            return self._refuse(Decision.refusal(Reason.LIMIT, detail))
        self._route.means.room_for_bodies -= len(data)
        self._body.add(data)

    def request_end(self, trailers: Headers) -> None:
        if self._body is None:
            return super().request_end(trailers)
        self._body.end(trailers)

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
        if self._approvals is not None and not self._is_admitted and self._waiting is not None:
            self._audit.deny(event_of(GAVE_UP, self._route.target, self._request)._replace(status=None))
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
        self._audit.deny(self._with_push(event_of(decision, self._route.target, self._request)))
        self._answer(denial_reply(decision))

    async def _refuse_held(self, decision: Decision) -> None:
        report, held = self._pushing and self._pushing.report(decision), self._body
        if not (report and held):
            return self._refuse(decision)
        self._audit.deny(self._with_push(event_of(decision, self._route.target, self._request))._replace(status=None))
        self._approvals, held.is_unwanted = None, True
        await held.read_all()  # git reads no report until it has sent its whole pack.
        self._answer(report)

    def _with_push(self, event: Event) -> Event:
        return event if self._pushing is None else self._pushing.noted_in(event)

    def _unreachable(self, permit: Permit, failure: Unreachable) -> None:
        event = with_failure(event_of(permit.decision, self._route.target, self._request), failure)
        try:
            self._ticket = self._audit.allow(self._with_push(event))
        except AuditUnavailable:
            return self._audit_failed()
        self._answer(failure_reply(failure))

    def _finish(self) -> None:
        super()._finish()
        if self._body is not None:
            self._release_body()
        if self._pushing is not None:
            self._pushing.close()
        self._on_done(self)
