"""One request and its response: judged, recorded, injected, and streamed both ways."""

import asyncio
import logging
from collections.abc import Callable
from http import HTTPStatus

from stockade.dial.failures import Refused, Unreachable
from stockade.dial.resolver import Address
from stockade.dial.verdicts import Reply, denial_reply, event_of, failure_reply
from stockade.gateway.origins import Origin
from stockade.gateway.route import Permit, Route
from stockade.gateway.streams import ClientStream, OriginStream
from stockade.model.audit_sink import AuditUnavailable
from stockade.model.record import Event
from stockade.policy.decision import Decision
from stockade.wire.events import Headers, Request, Response

log = logging.getLogger(__name__)

_SAFE_TO_REPEAT = frozenset(("GET", "HEAD", "OPTIONS"))


class Exchange:
    _request: Request

    def __init__(self, route: Route, client: ClientStream, on_done: Callable[["Exchange"], None]) -> None:
        self._route, self._client, self._on_done = route, client, on_done
        self._audit = route.means.egress.audit
        self._origin: OriginStream | None = None
        self._addresses: tuple[Address, ...] = ()
        self._dialling: asyncio.Task[None] | None = None
        self._ticket: int | None = None
        self._injected: tuple[str, ...] = ()
        self._responded = False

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
            self._start_dialling(permit)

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

    def _start_dialling(self, permit: Permit) -> None:
        if self._request.has_body:
            self._client.reading(False)
        self._dialling = asyncio.create_task(self._dial(permit))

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
        except Exception:  # This task's outer edge.
            log.exception("a dial failed")
            self._answer(failure_reply("an internal error; see the server's log"))
        else:
            self._dialling = None
            self._send(permit, origin)
            if self._origin is not None and self._request.has_body:
                self._client.reading(True)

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

    # From the client.

    def request_data(self, data: bytes) -> None:
        if self._origin is not None:
            self._origin.send_data(data)

    def request_end(self, trailers: Headers) -> None:
        if self._origin is not None:
            self._origin.send_end(trailers)

    def client_writable(self, room: bool) -> None:
        if self._origin is not None:
            self._origin.reading(room)

    def client_gone(self) -> None:
        if self._dialling is not None:
            self._dialling.cancel()
        if self._origin is not None:
            self._origin.cut()
        self._finish()

    # From the origin.

    def response_head(self, response: Response) -> None:
        if response.status >= 200:
            self._responded = True
            if self._ticket is not None:
                self._audit.complete(self._ticket, response.status)
        self._client.send_response(response)

    def response_data(self, data: bytes) -> None:
        self._client.send_data(data)

    def response_end(self, trailers: Headers) -> None:
        self._finish()
        self._client.send_end(trailers)

    def origin_writable(self, room: bool) -> None:
        self._client.reading(room)

    def origin_failed(self, cause: str, stale: bool) -> None:
        self._origin = None
        request = self._request
        if self._responded:
            self._finish()
            self._client.cut()
        elif stale and request.method in _SAFE_TO_REPEAT and not request.has_body:
            self._ticket = None
            self.request_head(request)  # RFC 9112 section 9.3.1. It is sent twice, so it is recorded twice.
        else:
            self._answer(failure_reply(cause))

    # Our own answers.

    def _refuse(self, decision: Decision) -> None:
        self._audit.deny(event_of(decision, self._route.target, self._request))
        self._answer(denial_reply(decision))

    def _unreachable(self, permit: Permit, cause: str) -> None:
        try:
            self._ticket = self._audit.allow(
                event_of(permit.decision, self._route.target, self._request)._replace(detail=cause)
            )
        except AuditUnavailable:
            return self._audit_failed()
        self._answer(failure_reply(cause))

    def _audit_failed(self) -> None:
        cause = "the audit trail cannot be written, so nothing leaves; is the host's disk full?"
        self._answer(failure_reply(cause, HTTPStatus.SERVICE_UNAVAILABLE))

    def _answer(self, reply: Reply) -> None:
        response, body = reply
        self.response_head(response)
        if self._request.method != "HEAD":
            self.response_data(body)
        self.response_end([])

    def _finish(self) -> None:
        self._origin = self._dialling = None
        self._on_done(self)
