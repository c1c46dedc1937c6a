"""The explicit HTTP proxy, for programs that hold a sandbox's proxy credential, and for image pulls."""

import asyncio
import base64
import binascii
import contextlib
import os
import socket
from collections.abc import Awaitable, Callable

from stockade.audit.sink import AuditSink
from stockade.model import limits
from stockade.model.errors import InvalidInput, Unavailable
from stockade.model.record import Reason
from stockade.net.link import SocketLink
from stockade.policy.decision import Decision
from stockade.policy.hosts import Target, parse_authority
from stockade.proxy.egress.connections import Capacity, Connections
from stockade.proxy.egress.failures import Refused, Unreachable
from stockade.proxy.egress.openings import named_host, read_opening
from stockade.proxy.egress.verdicts import denial_reply, refuse, reply_and_close
from stockade.proxy.http.interceptor import Interceptor
from stockade.system_calls import memfd_create
from stockade.wire.events import Request
from stockade.wire.opening import Opening, PlainRequest

Authenticate = Callable[[bytes, bytes], Interceptor | None]
HandOver = Callable[[bytes, bytes, list[int]], Awaitable[bool]]
"""Takes a user, a password and what `ForwardProxy.take` does. False for a wrong credential. Raises Unavailable."""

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

    def take(self, descriptors: list[int]) -> None:
        """A connection that the `Router` has accepted, and a file with what it has read of it."""
        with open(descriptors[1], "rb") as file:
            read_so_far = os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0)

        async def serve(client: SocketLink) -> None:
            client.unread(read_so_far)
            await self.serve(client)

        self._anonymous.take(socket.socket(fileno=descriptors[0]), lambda _: serve)

    async def serve(self, client: SocketLink) -> None:
        opening = await read_opening(client, lambda: limits.OPENING_SECONDS)
        if opening is None:
            return client.close()
        audit, target, name = self._audit, None, None
        try:
            head = _plain_request(opening)
            interceptor = self._caller(head)
            audit, name = interceptor.egress.audit, interceptor.egress.sandbox_name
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
            return refuse(client, audit, opening, target, refused.decision, name)
        client.skip(head.head_bytes)
        client.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        await interceptor.carry(client, target)

    def _caller(self, head: PlainRequest) -> Interceptor:
        if (interceptor := self._authenticate(*_credential(head))) is None:
            raise Refused(_UNAUTHENTICATED)
        return interceptor


class Router:
    """Holds the forward proxy's port on one machine, in a process that has no grant. It reads a connection's
    credential, and has the server pass the connection to the `ForwardProxy` of that sandbox's worker."""

    def __init__(self, hand_over: HandOver, audit: AuditSink, capacity: Capacity) -> None:
        self._hand_over, self._audit = hand_over, audit
        self._anonymous = Connections(audit, capacity, limits.ANONYMOUS_CONNECTIONS)
        self._under_way, self._keeps_up = 0, asyncio.Event()
        self._keeps_up.set()

    async def run(self, listener: socket.socket) -> None:
        await self._anonymous.accept(listener, lambda _: self._route, self._keeps_up)

    async def _route(self, client: SocketLink) -> None:
        opening = await read_opening(client, lambda: limits.OPENING_SECONDS)
        if opening is None or client.is_gone:
            return client.close()
        try:
            if not await self._pass_on(client, *_credential(_plain_request(opening))):
                raise Refused(_UNAUTHENTICATED)
        except Refused as refused:
            return refuse(client, self._audit, opening, None, refused.decision)
        except Unavailable:
            return client.abort()
        client.let_go()

    async def _pass_on(self, client: SocketLink, user: bytes, password: bytes) -> bool:
        self._count(1)
        try:
            with open(memfd_create("opening"), "wb", buffering=0) as read_so_far:  # The server never reads it.
                read_so_far.write(client.backlog)
                return await self._hand_over(user, password, [client.fileno(), read_so_far.fileno()])
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        """A burst of honest callers waits in the kernel's queue, and so does not reach the limit on strangers."""
        self._under_way += change
        if self._under_way < limits.ANONYMOUS_CONNECTIONS // 4:
            self._keeps_up.set()
        else:
            self._keeps_up.clear()


def _credential(head: PlainRequest) -> tuple[bytes, bytes]:
    scheme, _, token = (head.proxy_authorization or b"").partition(b" ")
    try:
        user, _, password = base64.b64decode(token.strip(), validate=True).partition(b":")
    except binascii.Error:
        raise Refused(_UNAUTHENTICATED) from None
    if scheme.lower() != b"basic":
        raise Refused(_UNAUTHENTICATED)
    return user, password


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
