"""One request of a sandbox: judged, recorded, injected and sent."""

from collections.abc import Callable

from stockade.dial.failures import Refused, Unreachable
from stockade.dial.resolver import Address
from stockade.dial.verdicts import denial_reply, event_of, failure_reply
from stockade.gateway.origins import Origin
from stockade.gateway.passage import Passage
from stockade.gateway.route import Permit, Route
from stockade.gateway.streams import ClientStream
from stockade.model.audit_sink import AuditUnavailable
from stockade.model.record import Event
from stockade.policy.decision import Decision
from stockade.wire.events import Request

_SAFE_TO_REPEAT = frozenset(("GET", "HEAD", "OPTIONS"))


class Exchange(Passage):
    def __init__(self, route: Route, client: ClientStream, on_done: Callable[["Exchange"], None]) -> None:
        super().__init__(client, route.means.egress.audit)
        self._route, self._on_done = route, on_done
        self._addresses: tuple[Address, ...] = ()
        self._injected: tuple[str, ...] = ()

    def request_head(self, request: Request) -> None:
        self._request = request
        route = self._route
        try:
            permit = route.judge(request)
        except Refused as refused:
            return self._refuse(refused.decision)
        if origin := route.means.origins.take(route.target, route.tls):
            self._send(permit, origin)
        else:
            self._wait_for(self._dial(permit))

    def _send(self, permit: Permit, origin: Origin) -> None:
        """Invariant 6: the record is written first. This is the only place where a request leaves."""
        route = self._route
        try:
            self._ticket = self._audit.allow(event_of(permit.decision, route.target, self._request, permit.credentials))
        except AuditUnavailable:
            origin.stream.cut()
            return self._audit_failed()
        self._origin, self._addresses, self._injected = origin.stream, origin.addresses, permit.credentials
        origin.stream.send_request(permit.outgoing, self._request.authority or route.authority, self)

    async def _dial(self, permit: Permit) -> None:
        route = self._route
        origin: Origin | None = None
        try:
            origin = await route.means.origins.dial(route.target, route.tls)
            permit = route.judge(self._request)  # The policy or a credential may have changed meanwhile.
        except Refused as refused:
            if origin is not None:
                origin.stream.cut()
            self._refuse(refused.decision)
        except Unreachable as error:
            self._unreachable(permit, str(error))
        except AuditUnavailable:
            self._audit_failed()
        else:
            self._send(permit, origin)

    def objection(self) -> Event | None:
        """The denial, if this request would not be sent now as it was."""
        route = self._route
        try:
            names = route.judge(self._request).credentials
            decision = route.means.egress.decide(route.target.host, route.target.port, self._addresses)
        except Refused as refused:
            decision = refused.decision
        else:
            if decision.allowed and (withdrawn := set(self._injected) - set(names)):
                decision = Decision.refusal(decision.reason, f"{', '.join(sorted(withdrawn))} was withdrawn")
        return None if decision.allowed else event_of(decision, route.target, self._request)._replace(status=None)

    def origin_failed(self, cause: str, stale: bool) -> None:
        request = self._request
        if stale and request.method in _SAFE_TO_REPEAT and not request.has_body:
            self._origin = self._ticket = None
            self.request_head(request)  # RFC 9112 section 9.3.1. It is sent twice, so it is recorded twice.
        else:
            super().origin_failed(cause, stale)

    def _refuse(self, decision: Decision) -> None:
        self._audit.deny(event_of(decision, self._route.target, self._request))
        self._answer(denial_reply(decision))

    def _unreachable(self, permit: Permit, cause: str) -> None:
        event = event_of(permit.decision, self._route.target, self._request)
        try:
            self._ticket = self._audit.allow(event._replace(detail=cause))
        except AuditUnavailable:
            return self._audit_failed()
        self._answer(failure_reply(cause))

    def _finish(self) -> None:
        super()._finish()
        self._on_done(self)
