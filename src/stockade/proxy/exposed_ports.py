"""The reverse proxy for `--port`: inbound HTTP and WebSocket to a sandbox, for callers that hold the port's access
token.
"""

import hmac
import secrets
import socket
from collections.abc import Awaitable, Callable
from http import HTTPStatus

from msgspec.structs import replace

from stockade.audit.sink import AuditSink, AuditUnavailable
from stockade.model.record import Event, Reason
from stockade.model.secret import Secret
from stockade.model.spec import PORT_TOKEN
from stockade.net.link import Link, SocketLink, WholeLink
from stockade.policy.decision import Decision
from stockade.proxy.egress.connections import Connections
from stockade.proxy.egress.failures import Unreachable
from stockade.proxy.egress.openings import refusal_of
from stockade.proxy.egress.verdicts import Reply, denial_reply, event_of
from stockade.proxy.http.http1_client import Http1Client
from stockade.proxy.http.http1_origin import Http1Origin
from stockade.proxy.http.relay import HttpRelay
from stockade.proxy.http.states import State
from stockade.proxy.http.streams import ClientStream
from stockade.wire.events import Broken, Headers, Request, Response

_PARAMETER = f"{PORT_TOKEN}="
_HEADER = b"stockade-token"
_COOKIE = PORT_TOKEN.encode()
_ALLOWED = Decision(True, Reason.RULE, "--port")
_NO_TOKEN = Decision.refusal(Reason.UNAUTHENTICATED, "open the whole URL that `stockade sandbox get` shows")


class ExposedPort:
    """One exposed port of one sandbox. It checks each request's token."""

    def __init__(
        self,
        port: int,
        token: Secret,
        audit: AuditSink,
        connections: Connections,
        connect: Callable[[], Awaitable[Link]],
        refusal: Callable[[], Decision | None],
    ) -> None:
        """`connect` reaches the port inside, or raises Unreachable. `refusal` says why nothing may pass now."""
        self.audit, self.connections, self.connect, self._refusal = audit, connections, connect, refusal
        self._port, self._token = port, token
        self._cookie = _COOKIE

    async def run(self, listener: socket.socket) -> None:
        # Cookies ignore ports, so each listener has a name of its own.
        self._cookie = b"%b_%d" % (_COOKIE, listener.getsockname()[1])

        async def serve(link: SocketLink) -> None:
            link.attach(Http1Client(link, _InboundConnection(link, self, lambda _: self)))

        with listener:
            await self.connections.accept(listener, lambda _: serve)

    def judge(self, request: Request) -> tuple[Decision, Request, Headers]:
        """The decision, the request without any token, and the fields to add to its response."""
        pairs = [] if request.query is None else request.query.split("&")
        in_query = [each.removeprefix(_PARAMETER).encode("latin-1") for each in pairs if each.startswith(_PARAMETER)]
        offered, headers = list(in_query), []
        for name, value in request.headers:
            if name.lower() == _HEADER:
                offered.append(value)
            elif name.lower() == b"cookie":
                cookies = [each.strip() for each in value.split(b";")]
                if _is_from_own_pages(request):
                    offered += [each.partition(b"=")[2] for each in cookies if each.startswith(self._cookie + b"=")]
                if others := [each for each in cookies if not each.startswith(_COOKIE)]:
                    headers.append((name, b"; ".join(others)))
            else:
                headers.append((name, value))
        token = self._token.reveal()
        if request.method == "CONNECT" or not any(hmac.compare_digest(each, token) for each in offered):
            return _NO_TOKEN, request, []
        if not request.upgrade:
            headers.append((b"Connection", b"close"))
        rest = "&".join(each for each in pairs if not each.startswith(_PARAMETER))
        cookie = (b"Set-Cookie", b"%b=%b; Path=/; HttpOnly; SameSite=Lax" % (self._cookie, token))
        cleaned = replace(request, query=rest or None, headers=headers)
        return self._refusal() or _ALLOWED, cleaned, [cookie] if in_query else []

    def event(self, decision: Decision, request: Request | None) -> Event:
        return event_of(decision, None, request)._replace(port=self._port, action="port.request")


class PortsByName:
    """One listener for the exposed ports of all sandboxes. Each has a host name of its own."""

    def __init__(self, find: Callable[[str], ExposedPort | None], audit: AuditSink, connections: Connections) -> None:
        """`find` gets the name's first label. `audit` and `connections` are for visitors who have found none."""
        self._find = find
        self._nowhere = ExposedPort(0, Secret(secrets.token_bytes()), audit, connections, _no_link, lambda: _NO_TOKEN)

    async def run(self, listener: socket.socket) -> None:
        async def serve(link: SocketLink) -> None:
            link.attach(Http1Client(link, _InboundConnection(link, self._nowhere, self._port_of)))

        await self._nowhere.connections.accept(listener, lambda _: serve)

    def _port_of(self, request: Request) -> ExposedPort:
        return self._find((request.authority or "").lower().partition(".")[0]) or self._nowhere


async def _no_link() -> Link:
    raise Unreachable("there is no such port")


def _is_from_own_pages(request: Request) -> bool:
    """A browser also sends the cookie when another site's page, or another sandbox's, makes the request."""
    fields = {name.lower(): value for name, value in request.headers}
    own = [f"{scheme}://{request.authority}".encode("latin-1") for scheme in ("http", "https")]
    return fields.get(b"origin", own[0]) in own and fields.get(b"sec-fetch-site", b"none") in (
        b"none",
        b"same-origin",
    )


class _InboundConnection:
    """The `Handler` of one client connection to an exposed port."""

    def __init__(self, link: WholeLink, port: ExposedPort, port_of: Callable[[Request], ExposedPort]) -> None:
        self._link, self._port, self.port_of = link, port, port_of

    def admit(self, port: ExposedPort) -> bool:
        """From now on the connection counts for that port's sandbox, and is cut with it. False if that has no room."""
        if port.connections is not self._port.connections:
            if self._link.is_gone or not port.connections.has_room():
                return False
            port.connections.add(self._link)
        self._port = port
        port.connections.watch(self._link, lambda: None)
        return True

    def begin(self, client: ClientStream) -> "_InboundRequest":
        return _InboundRequest(self, client, self._port.audit)

    def broken(self, broken: Broken) -> Reply:
        self._port.audit.deny(self._port.event(refusal_of(broken), None))
        return denial_reply(refusal_of(broken))

    def backoff(self) -> float:
        return self._port.audit.backoff()


class _InboundRequest(HttpRelay):
    """One request to an exposed port: checked, recorded, and relayed into the sandbox."""

    def __init__(self, connection: _InboundConnection, client: ClientStream, audit: AuditSink) -> None:
        super().__init__(client, audit)
        self._connection = connection
        self._added: Headers = []

    def request_head(self, request: Request) -> None:
        port = self._connection.port_of(request)
        decision, self._request, self._added = port.judge(request)
        if decision.allowed and not self._connection.admit(port):
            decision = Decision.refusal(Reason.LIMIT, "too many connections")
        self._audit, event = port.audit, port.event(decision, request)
        if not decision.allowed:
            self._audit.deny(event._replace(status=HTTPStatus.FORBIDDEN.value))
            return self._answer(denial_reply(decision, HTTPStatus.FORBIDDEN))
        try:
            self._ticket = self._audit.allow(event)
        except AuditUnavailable:
            return self._audit_failed()
        self._enter(State.CONNECTING)
        self._continue_in_task(self._send(port))

    async def _send(self, port: ExposedPort) -> None:
        try:
            link = await port.connect()
        except Unreachable as error:
            return self._fail(error)
        self._enter(State.SENT)
        self._origin = Http1Origin(link, Http1Origin.cut)
        self._origin.send_request(self._request, self._request.authority or "localhost", self)

    def response_head(self, response: Response) -> None:
        headers = [each for each in response.headers if not _sets_our_cookie(*each)]
        super().response_head(replace(response, headers=headers + self._added))


def _sets_our_cookie(name: bytes, value: bytes) -> bool:
    return name.lower() == b"set-cookie" and value.startswith(_COOKIE)
