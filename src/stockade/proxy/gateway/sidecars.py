"""A gateway's listener for sidecars. `sidecar/forwarder.py` describes their protocol. Nothing that they send is
trusted.
"""

import asyncio
import contextlib
import ipaddress
import secrets
import socket
import ssl
from collections.abc import Awaitable, Callable

from stockade.install import chart
from stockade.model import limits
from stockade.model.errors import InvalidInput, Unavailable
from stockade.model.record import Event, Kind, Reason, Verdict
from stockade.net import pinned_names
from stockade.net.lines import Lines
from stockade.net.link import Link, SocketLink
from stockade.net.relay import relay
from stockade.net.tls import WholeTlsLink, pinned
from stockade.policy.hosts import Host
from stockade.proxy.egress.connections import Connections
from stockade.proxy.egress.resolver import Address
from stockade.proxy.sandbox_proxy import SandboxProxy
from stockade.proxy.service import ProxyService

_OPENING_BYTES = 512
_NO_CREDENTIAL = Event(
    Kind.CONNECT, Verdict.DENY, Reason.UNAUTHENTICATED, detail="a sidecar's credential is wrong or ended"
)

AskOwner = Callable[..., Awaitable[object]]


class Sidecars:
    """Authenticates each connection from a sidecar, and passes it to that sandbox's proxy."""

    def __init__(self, service: ProxyService, roots: str, address: str, is_peer: Callable[[str], bool]) -> None:
        """`address` is this gateway's own. `is_peer` says whether another address is one of the platform's."""
        self._service, self._roots, self._address, self._is_peer = service, roots, address, is_peer
        self._anonymous = Connections(service.anonymous, service.capacity, limits.ANONYMOUS_SIDECARS)
        self._context = pinned_names.serving(f"{chart.SECRETS}/gateway", chart.gateway_pairs())
        self._to_peer = pinned(ssl.PROTOCOL_TLS_CLIENT, chart.certificate("gateway"))
        self._peers_name = pinned_names.name_of(chart.certificate("gateway"))
        self._listening: dict[str, Lines] = {}
        self._awaited_connections: dict[tuple[str, str], asyncio.Future[Link | None]] = {}

    async def run(self, listener: socket.socket) -> None:
        await self._anonymous.accept(listener, lambda _: self._serve)

    async def connect(self, sandbox_id: str, port: int, ask_owner: AskOwner) -> Link:
        """To an exposed port. The pod takes no connection, so its sidecar is asked to make one."""
        key = sandbox_id, secrets.token_hex(16)
        answer = self._awaited_connections[key] = asyncio.Future[Link | None]()
        request = sandbox_id, port, key[1], self._address
        try:
            if not (self.request_connection(*request) or await ask_owner("request_connection", *request)):
                raise Unavailable("the sandbox's sidecar is not connected; try again")
            link = await asyncio.wait_for(answer, limits.DIAL_SECONDS)
        except TimeoutError:
            link = None
        finally:
            del self._awaited_connections[key]
        if link is None:
            raise Unavailable(f"nothing answers on port {port} of the sandbox's localhost")
        return link

    def request_connection(self, sandbox_id: str, port: int, ticket: str, gateway: str) -> bool:
        if (lines := self._listening.get(sandbox_id)) is not None and lines.has_room:
            lines.send(f"port {port} {ticket} {gateway}")
        return lines is not None

    async def _serve(self, plain: SocketLink) -> None:
        try:
            async with asyncio.timeout(limits.OPENING_SECONDS):
                link = await WholeTlsLink.start(plain, self._context)
                line = await link.peek(_first_line) or b""
        except OSError:
            return plain.abort()
        link.skip(len(line) + 1)
        user, password, *words = line.split() if line.count(b" ") > 1 else (b"", b"")
        if (sandbox := self._service.authenticate(user, password)) is None:
            # The sidecar of a pod that is going away keeps reconnecting, which is no act of its agent's.
            if words != [b"lookups"] or user.decode("latin-1") not in self._service.lately_revoked:
                self._service.anonymous.deny(_NO_CREDENTIAL)
            return link.abort()
        connections = sandbox.sidecar_links if words == [b"lookups"] else sandbox.interceptor.egress.connections
        if link.is_gone or not connections.has_room():
            return link.abort()
        self._anonymous.release(plain)
        connections.add(link)
        try:
            await asyncio.sleep(sandbox.audit.backoff())
            await self._carry(sandbox, link, [each.decode("ascii") for each in words], line)
        except (ValueError, InvalidInput):
            link.abort()
        except BaseException:
            link.abort()
            raise

    async def _carry(self, sandbox: SandboxProxy, link: WholeTlsLink, words: list[str], line: bytes) -> None:
        match words:
            case ["hello"]:
                link.write((sandbox.grant.identity.ca_certificate + self._roots).encode())
                link.close()
            case ["tcp", text, port, hint] if 0 < int(port) < 65536:
                # A false hint gains nothing: the name that is judged is the name that is dialled.
                address = ipaddress.ip_address(text)
                name = sandbox.classifier.stub.names.name_of(address) if hint == "-" else Host.parse(hint)
                await sandbox.classifier.serve(address, int(port), name, link)
            case ["dns"]:
                await sandbox.classifier.stub.serve_stream(link)
            case ["lookups"]:
                await self._answer_lookups(sandbox, link)
            case ["port", ticket, gateway, *refused] if gateway == self._address:
                if (answer := self._awaited_connections.get((sandbox.grant.id, ticket))) is None or answer.done():
                    raise ValueError
                answer.set_result(None if refused else link)
            case ["port", _, gateway, *_] if self._is_peer(gateway):
                await self._pass_to_peer(link, gateway, line)
            case _:
                raise ValueError

    async def _answer_lookups(self, sandbox: SandboxProxy, link: Link) -> None:
        stub, answering = sandbox.classifier.stub, set[asyncio.Task[None]]()

        async def answer(number: int, query: bytes) -> None:
            found = ["-"]

            def remember(host: Host, addresses: list[Address]) -> None:
                found[:] = [host.text, *map(str, addresses)]

            reply = await stub.answer(query, remember) if stub.has_room() else None
            if lines.has_room:
                lines.send(" ".join(["answer", str(number), reply.hex() if reply else "-", *found]))

        def hear(words: list[str]) -> None:
            if words:
                answering.add(task := asyncio.create_task(answer(int(words[0]), bytes.fromhex("".join(words[1:])))))
                task.add_done_callback(answering.discard)

        self._listening[sandbox.grant.id] = lines = Lines(link, hear, sandbox.audit.backoff)
        try:
            await lines.until_closed(silence=limits.GRANT_SECONDS)
        finally:
            if self._listening.get(sandbox.grant.id) is lines:
                del self._listening[sandbox.grant.id]

    async def _pass_to_peer(self, link: WholeTlsLink, gateway: str, line: bytes) -> None:
        with contextlib.ExitStack() as unless_joined, contextlib.suppress(OSError):
            unless_joined.callback(link.abort)
            async with asyncio.timeout(limits.GRANT_SECONDS):
                plain = await SocketLink.to(gateway, chart.SIDECAR_PORT)
                unless_joined.callback(plain.abort)
                peer = await WholeTlsLink.start(plain, self._to_peer, self._peers_name)
            peer.write(line + b"\n")
            relay(link, peer)
            unless_joined.pop_all()


def _first_line(data: bytes) -> bytes | None:
    line, end, _ = data[:_OPENING_BYTES].partition(b"\n")
    return line if end else b"" if len(data) >= _OPENING_BYTES else None
