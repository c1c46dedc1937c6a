"""The explicit HTTP proxy, for programs that hold a sandbox's proxy credential, and for image pulls."""

import base64
import binascii
import contextlib
import socket
from collections.abc import Callable

from stockade.audit.sink import AuditSink
from stockade.model import limits
from stockade.model.errors import InvalidInput
from stockade.model.record import Reason
from stockade.net.link import SocketLink
from stockade.policy.decision import Decision
from stockade.policy.hosts import Target, parse_authority
from stockade.proxy.egress.connections import Capacity, Connections
from stockade.proxy.egress.failures import Refused, Unreachable
from stockade.proxy.egress.openings import named_host, read_opening
from stockade.proxy.egress.verdicts import denial_reply, refuse, reply_and_close
from stockade.proxy.http.interceptor import Interceptor
from stockade.wire.events import Request
from stockade.wire.opening import Opening, PlainRequest

Authenticate = Callable[[bytes, bytes], Interceptor | None]

_NOT_CONNECT = Decision.refusal(Reason.UNKNOWN_PROTOCOL, "this proxy takes CONNECT only, over plain HTTP")
_UNAUTHENTICATED = Decision.refusal(Reason.UNAUTHENTICATED, "the proxy credential is missing, wrong or ended")


class ForwardProxy:
    """Authenticates a CONNECT request (Basic), and passes the connection to that sandbox's `Interceptor`."""

    def __init__(self, authenticate: Authenticate, audit: AuditSink, capacity: Capacity) -> None:
        """`audit` takes the records that belong to no sandbox."""
        self._authenticate, self._audit = authenticate, audit
        self._anonymous = Connections(audit, capacity, limits.ANONYMOUS_CONNECTIONS)

    async def run(self, listener: socket.socket) -> None:
        await self._anonymous.accept(listener, lambda _: self.serve)

    async def serve(self, client: SocketLink) -> None:
        opening = await read_opening(client, lambda: limits.OPENING_SECONDS)
        if opening is None:
            return client.close()
        audit, target = self._audit, None
        try:
            head = _plain_request(opening)
            interceptor = self._caller(head.proxy_authorization)
            audit = interceptor.egress.audit
            if client.is_gone or not interceptor.egress.connections.has_room():
                return reply_and_close(
                    client, opening, denial_reply(Decision.refusal(Reason.LIMIT, "too many connections"))
                )
            interceptor.egress.connections.add(client)
            target = _target(head.request)
            decision = interceptor.decide(target)
            if not decision.allowed:
                raise Refused(decision)
            if not decision.may_ask:
                with contextlib.suppress(Unreachable):  # The first request reports that, with a status.
                    await interceptor.egress.resolve(target.host, target.port)
        except Refused as refused:
            return refuse(client, audit, opening, target, refused.decision)
        client.skip(head.head_bytes)
        client.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        await interceptor.carry(client, target)

    def _caller(self, authorization: bytes | None) -> Interceptor:
        scheme, _, token = (authorization or b"").partition(b" ")
        try:
            user, _, password = base64.b64decode(token.strip(), validate=True).partition(b":")
        except binascii.Error:
            raise Refused(_UNAUTHENTICATED) from None
        if scheme.lower() != b"basic" or (interceptor := self._authenticate(user, password)) is None:
            raise Refused(_UNAUTHENTICATED)
        return interceptor


def _plain_request(opening: Opening) -> PlainRequest:
    if isinstance(opening, PlainRequest):
        return opening
    named_host(opening, 0)  # Raises the more exact refusal for whatever is not even TLS.
    raise Refused(_NOT_CONNECT)


def _target(request: Request) -> Target:
    if request.method != "CONNECT":
        raise Refused(_NOT_CONNECT)
    try:
        host, port = parse_authority(request.authority or "")
    except InvalidInput as error:
        raise Refused(Decision.refusal(Reason.MALFORMED, f"CONNECT: {error}")) from None
    if port is None:
        raise Refused(Decision.refusal(Reason.MALFORMED, "CONNECT needs a port"))
    return Target(host, port)
