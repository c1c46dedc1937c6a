"""One request of a sandbox, from its head to the end of its response: judged, recorded, then sent.

`states.py` has the table of its states. What is particular to a protocol or a provider is in `filters`.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable

from msgspec.structs import replace

from stockade.audit.sink import AuditUnavailable
from stockade.model.record import Event, Kind, Reason
from stockade.policy.calls import RequestSummary
from stockade.policy.decision import Decision
from stockade.proxy.egress.failures import NotBegun, NotRenewed, Refused, TooSlow, Unreachable
from stockade.proxy.egress.questions import Approvals, approved
from stockade.proxy.egress.resolver import Address
from stockade.proxy.egress.verdicts import advice_on, denial_reply, event_of, with_failure
from stockade.proxy.http.filter_protocols import Inspector, ResponseInspector
from stockade.proxy.http.held_body import HeldBody
from stockade.proxy.http.origins import Origin
from stockade.proxy.http.relay import HttpRelay
from stockade.proxy.http.request_summary import summarize
from stockade.proxy.http.route import Permit, Route
from stockade.proxy.http.sent_body import SentBody
from stockade.proxy.http.states import State
from stockade.proxy.http.streams import ClientListener, ClientStream, OriginListener
from stockade.wire.events import Headers, Request, Response, field

_SAFE_TO_REPEAT = frozenset(("GET", "HEAD", "OPTIONS"))
_ATTEMPTS = 3
_LONG_WAIT_SECONDS = 1.0  # A client that leaves after this long has given up on the origin, which is worth a record.


class Exchange(HttpRelay, ClientListener, OriginListener):
    """The state machine of one intercepted request. The interceptor makes one for each."""

    # Set from SENT on: what it was sent under, its record, where it went, and when.
    _permit: Permit
    _event: Event
    _addresses: tuple[Address, ...] = ()
    _sent_at: float
    # Set only where a filter or a person needs more than the head, so that other requests pay nothing.
    _inspector: Inspector | None = None
    _response_inspector: ResponseInspector | None = None
    _body: HeldBody | None = None
    _sent: SentBody | None = None
    _approvals: Approvals | None = None
    _attempts = 0

    def __init__(self, route: Route, client: ClientStream, on_done: Callable[["Exchange"], None]) -> None:
        super().__init__(client, route.sandbox.egress.audit)
        self._route, self._on_done = route, on_done

    # The way to the origin, in order.

    def request_head(self, request: Request) -> None:
        route, self._request = self._route, request
        self._inspector = route.filters.inspector_for(request)
        try:
            permit = self._judge()
        except Refused as refused:
            return self._refuse(refused.decision)
        is_ready = self._inspector is None and not permit.waits and permit.filters.can_sign(request)
        if is_ready and (origin := route.sandbox.origins.take(route.pool_key, bool(request.upgrade))):
            return self._send(permit, origin)
        self._continue_in_task(self._prepare_and_send(permit))

    async def _prepare_and_send(self, permit: Permit) -> None:
        """The policy or a credential can change during any wait, so the request is judged again after each."""
        try:
            if self._inspector is not None and not self._attempts:
                permit = await self._inspect(self._inspector)
            if permit.decision.questions:
                await self._ask()
            permit = self._judge_with_approvals()
            self._enter(State.WAITING)
            if not self._attempts:
                await self._count(permit.decision)
            await self._wait_for_signers(permit)
            permit = self._judge_with_approvals()
            self._send(*await self._connect())
        except Refused as refused:
            return await self._refuse_in_own_protocol(refused.decision)
        except Unreachable as failure:
            return self._record_and_fail(permit.decision, failure)
        except AuditUnavailable:
            return self._audit_failed()
        await self._send_held_body()

    async def _inspect(self, inspector: Inspector) -> Permit:
        self._enter(State.INSPECTING)
        body = self._hold_body() if self._request.has_body else None
        self._request = await inspector.read(self._request, body)
        try:
            return self._judge()
        except Refused as refused:
            raise Refused(inspector.explain(refused.decision)) from None

    async def _ask(self) -> None:
        self._enter(State.ASKING)
        self._approvals = self._approvals or {}
        questions = self._route.sandbox.egress.questions
        await questions.settle(lambda: self._judge().decision, self._approvals, self._summarize)

    async def _summarize(self) -> RequestSummary:
        """What the person sees. The client is read meanwhile, since only then is its leaving seen."""
        self._client.watch_for_leaving(True)
        await asyncio.sleep(0)  # If it has left already, this ends here.
        if self._request.has_body:
            await self._hold_body().read_for_question(self._request.length)
        summary = self._inspector.summary if self._inspector else None
        return summarize(self._request, self._body, summary, self._route.sandbox.credentials)

    async def _count(self, decision: Decision) -> None:
        """Against its rates, and against a budget if its inspector knows one."""
        if decision.rates:
            await self._route.sandbox.egress.meter.take(decision)
        if self._inspector is not None:
            await self._inspector.admit(decision)

    async def _wait_for_signers(self, permit: Permit) -> None:
        if permit.filters.needs_body and self._request.has_body:
            await self._hold_body().read_to_end()
        for credential in permit.filters.credentials:
            if not credential.is_ready:
                await self._route.sandbox.renew(credential.name)

    async def _connect(self) -> tuple[Permit, Origin]:
        self._enter(State.CONNECTING)
        origins, key, upgrades = self._route.sandbox.origins, self._route.pool_key, bool(self._request.upgrade)
        origin = origins.take(key, upgrades) or await origins.dial(key, upgrades)
        try:
            permit = self._judge_with_approvals(origin.addresses)
            if missing := [each.name for each in permit.filters.credentials if each.value is None]:
                raise NotRenewed(f"the credential {missing[0]} was replaced just now; try again")
        except BaseException:
            origin.stream.cut()
            raise
        self._client.watch_for_leaving(False)
        return permit, origin

    def _send(self, permit: Permit, origin: Origin) -> None:
        """Invariant 6: the record is written first. This is the only place where a request leaves."""
        request, self._origin = self._request, origin.stream
        self._event = self._event_of(permit.decision, permit.filters.credential_names)
        try:
            self._ticket = self._audit.allow(self._event)
        except AuditUnavailable:
            return self._audit_failed()
        self._enter(State.SENT)
        self._permit, self._addresses, self._sent_at = permit, origin.addresses, time.monotonic()
        if origin.is_http2 and request.has_body:
            self._sent = SentBody(self._route.sandbox.body_storage)
        authority = request.authority or self._route.authority
        outgoing, self._origin = permit.filters.apply(request, authority, self._body, origin.stream)
        if self._inspector is not None:
            self._origin = self._inspector.watch(self._origin, self._event)
        self._origin.send_request(outgoing, authority, self)

    async def _send_held_body(self) -> None:
        """At the origin's pace. What the client has not sent yet follows as it comes."""
        if (body := self._body) is None:
            return
        async for piece in body.replay():
            self._send_data(piece)
        body.release()
        self._body = None
        if body.trailers is not None:
            self.request_end(body.trailers)

    def _send_data(self, data: bytes) -> None:
        if self._sent is not None:
            self._sent.add(data)
        if self._origin is not None:
            self._origin.send_data(data)

    def _send_again(self) -> None:
        """It is judged and recorded again too. Raises Refused if there is no room to hold its body."""
        if self._body is None and self._sent is not None:
            self._body = self._sent.held_again(self._client)
        if self._task is not None:  # It was still sending the held body.
            self._task.cancel()
        self._drop_sent()
        self._origin = self._ticket = None
        self._origin_has_room = True
        if self._body is not None:
            self._body.pace_replay(True)
        self._enter(State.READING)
        self._continue_in_task(self._prepare_and_send(self._permit))

    def _drop_sent(self) -> None:
        if self._sent is not None:
            self._sent.release()
            self._sent = None

    # Judging.

    def _judge(self) -> Permit:
        """Raises Refused. The permit may still have questions."""
        return self._route.judge(self._request, self._inspector.facts if self._inspector else None)

    def _judge_with_approvals(self, addresses: tuple[Address, ...] = ()) -> Permit:
        """Raises Refused, also for want of an approval, and if one of the origin's addresses is denied."""
        permit, target = self._judge(), self._route.target
        if addresses:
            self._route.sandbox.egress.require(target.host, target.port, addresses)
        if permit.decision.questions or self._approvals:
            permit = Permit(approved(permit.decision, self._approvals or {}), permit.filters, permit.waits)
            if not permit.decision.allowed:
                raise Refused(permit.decision)
        return permit

    def judge_again(self) -> None:
        """Invariant 10: cut the request if a new grant would not send it, or not with the same credentials."""
        try:
            if self.state in (State.SENT, State.RESPONDING):
                granted = self._judge_with_approvals(self._addresses).filters.credential_names
                if withdrawn := sorted(set(self._permit.filters.credential_names).difference(granted)):
                    raise Refused(Decision.refusal(Reason.RULE, f"{', '.join(withdrawn)} was withdrawn"))
            elif self.state is State.CONNECTING:
                self._judge_with_approvals()
            elif self.state not in (State.REFUSED, State.DONE):
                self._judge()
        except Refused as refused:
            self._audit.deny(self._event_of(refused.decision)._replace(status=None))
            self._finish()
            self._client.abort()

    # From the client.

    def _hold_body(self) -> HeldBody:
        if self._body is None:
            self._body = HeldBody(self._client, self._route.sandbox.body_storage)
            if field(self._request.headers, b"expect") is not None:
                kept = [each for each in self._request.headers if each[0].lower() != b"expect"]
                self._request = replace(self._request, headers=kept)
                self._client.send_response(Response(100, b"Continue", []))
        return self._body

    def request_data(self, data: bytes) -> None:
        if self._body is None:
            return self._send_data(data)
        try:
            self._body.add(data)
        except Refused as refused:
            self._refuse(refused.decision)

    def request_end(self, trailers: Headers) -> None:
        if self._body is None:
            if self._sent is not None:
                self._sent.trailers = trailers
            return super().request_end(trailers)
        self._body.end(trailers)

    def client_gone(self) -> None:
        if self.state is State.ASKING:
            denial = self._route.sandbox.egress.questions.on_leaving(self._task)
            self._audit.deny(self._event_of(denial)._replace(status=None))
        elif self.state is State.SENT and (waited := time.monotonic() - self._sent_at) >= _LONG_WAIT_SECONDS:
            self._record_failed_connection(TooSlow(f"the client left after {waited:.0f} seconds with no response"))
        self._finish()

    # From the origin.

    def response_head(self, response: Response) -> None:
        if self._sent is not None:
            self._drop_sent()
        self._response_inspector = self._permit.filters.inspector_for(self._request, response)
        super().response_head(response)

    def response_data(self, data: bytes) -> None:
        if self._response_inspector is not None:
            self._response_inspector.feed(data)
        self._client.send_data(data)

    def origin_writable(self, room: bool) -> None:
        if self._body is None:
            return super().origin_writable(room)
        self._origin_has_room = room
        self._body.pace_replay(room)

    def origin_failed(self, failure: Unreachable, stale: bool) -> None:
        request, self._attempts = self._request, self._attempts + 1
        if isinstance(failure, NotBegun):
            may_repeat = self._body is not None or not request.has_body or (self._sent and self._sent.is_complete)
        else:
            may_repeat = stale and request.method in _SAFE_TO_REPEAT and not request.has_body
        if may_repeat and self._attempts < _ATTEMPTS:
            with contextlib.suppress(Refused):
                return self._send_again()
        self._record_failed_connection(failure)
        super().origin_failed(failure, stale)

    # Records, denials and failures.

    def _event_of(self, decision: Decision, credentials: tuple[str, ...] = ()) -> Event:
        event = event_of(decision, self._route.target, self._request, credentials)
        return event if self._inspector is None else self._inspector.annotate(event)

    def _refuse(self, decision: Decision) -> None:
        self._audit.deny(event := self._event_of(decision))
        self._answer(denial_reply(decision, advice=advice_on(event, self._route.sandbox.egress.sandbox_name)))

    async def _refuse_in_own_protocol(self, decision: Decision) -> None:
        reply = self._inspector.refusal(decision) if self._inspector else None
        if reply is None:
            return self._refuse(decision)
        self._enter(State.REFUSED)
        self._audit.deny(self._event_of(decision)._replace(status=reply[0].status if reply[0].status >= 400 else None))
        if self._body is not None:
            await self._body.discard()  # Such a client may read no reply until it has sent its whole body.
        if delay := self._audit.backoff():
            await asyncio.sleep(delay)
        self._answer(reply)

    def _record_and_fail(self, decision: Decision, failure: Unreachable) -> None:
        event = with_failure(event_of(decision, self._route.target, self._request), failure)
        try:
            self._ticket = self._audit.allow(event if self._inspector is None else self._inspector.annotate(event))
        except AuditUnavailable:
            return self._audit_failed()
        self._fail(failure)

    def _record_failed_connection(self, failure: Unreachable) -> None:
        """The request's own record is written already."""
        with contextlib.suppress(AuditUnavailable):
            self._audit.allow(with_failure(self._event._replace(kind=Kind.CONNECT, credentials=()), failure))

    def _release(self) -> None:
        super()._release()
        for held in (self._body, self._sent, self._inspector, self._response_inspector):
            if held is not None:
                held.release()
        self._body = self._sent = self._response_inspector = None
        self._on_done(self)
