"""Forwards a pod's captured DNS lookups and TCP connections to a gateway, which judges them.

Every connection to the gateway is TLS, and opens with one line: `ID PASSWORD VERB ARGUMENT...`.

    hello                    the answer is the sandbox's trust bundle
    tcp ADDRESS PORT NAME    a captured connection follows; NAME is the one that resolved to ADDRESS, or `-`
    dns                      DNS over TCP follows
    port TICKET GATEWAY      a connection to an exposed port follows; with a further word, nothing listens there
    lookups                  lines follow: `NUMBER QUERY` from the sidecar, and from the gateway
                             `answer NUMBER REPLY NAME ADDRESS...` and `port PORT TICKET GATEWAY`

Running sidecars outlive an upgrade, so these words keep their meaning.
"""

import asyncio
import contextlib
import random
import socket
import ssl
from collections.abc import Coroutine, Sequence

from stockade.linux.capture_listeners import Listeners, original_destination, readable
from stockade.model import limits
from stockade.model.secret import Secret
from stockade.net.lines import Lines
from stockade.net.link import SocketLink
from stockade.net.pinned_names import name_of
from stockade.net.relay import relay
from stockade.net.tls import WholeTlsLink, pinned

_AGAIN_SECONDS = 0.2
_LONGEST_PAUSE = 8.0
_HANDSHAKES = 16  # At once: a gateway bounds the connections that have shown no credential yet.
_NUMBERS = 4 * limits.LOOKUPS_WAITING


class Forwarder:
    """Accepts on the pod's capture listeners, and relays each connection to the gateway over TLS."""

    def __init__(self, gateway: tuple[str, int], certificate: str, credential: Secret) -> None:
        self._gateway, self._credential = gateway, credential
        self._context, self._name = pinned(ssl.PROTOCOL_TLS_CLIENT, certificate), name_of(certificate)
        self._handshakes = asyncio.Semaphore(_HANDSHAKES)
        self._tasks: set[asyncio.Task[None]] = set()
        self._lookups: Lines | None = None
        self._is_connected = asyncio.Event()  # From the gateway's first line: it knows this sandbox.
        self._is_needed = asyncio.Event()
        self._askers: dict[int, tuple[socket.socket, object]] = {}
        self._asked = 0
        self._names: dict[str, str] = {}  # By address, least recently answered first.

    async def trust_bundle(self) -> str:
        """Raises OSError."""
        link = await self._open("hello")
        await link.peek(lambda _: None)
        link.close()
        if not link.backlog.endswith(b"-----\n"):
            raise ConnectionRefusedError("the gateway does not know this sandbox")
        return link.backlog.decode()

    async def run(self, families: Sequence[Listeners]) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._keep_lookups_open())
            for listeners in families:
                for each in listeners.sockets:
                    each.setblocking(False)
                group.create_task(self._accept(listeners.tcp, is_dns=False))
                group.create_task(self._accept(listeners.dns_tcp, is_dns=True))
                group.create_task(self._forward_datagrams(listeners.dns_udp))

    async def _open(self, words: str) -> WholeTlsLink:
        async with self._handshakes, asyncio.timeout(limits.GRANT_SECONDS):
            plain = await SocketLink.to(*self._gateway)
            try:
                link = await WholeTlsLink.start(plain, self._context, self._name)
            except BaseException:
                plain.abort()
                raise
        link.write(b"%b %b\n" % (self._credential.reveal(), words.encode()))
        return link

    def _start(self, work: Coroutine[None, None, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    # Connections.

    async def _accept(self, listener: socket.socket, is_dns: bool) -> None:
        while True:
            # The rest wait in the kernel's queue. The gateway bounds those that are open.
            await asyncio.sleep(0.01 if len(self._tasks) > 2 * _HANDSHAKES else 0)
            if len(self._tasks) <= 2 * _HANDSHAKES:
                try:
                    accepted, _ = await asyncio.get_running_loop().sock_accept(listener)
                except OSError:
                    await asyncio.sleep(_AGAIN_SECONDS)
                else:
                    self._start(self._forward(accepted, is_dns))

    async def _forward(self, accepted: socket.socket, is_dns: bool) -> None:
        try:
            address, port = original_destination(accepted)
            words = "dns" if is_dns else f"tcp {address} {port} {self._names.get(str(address), '-')}"
            gateway = await self._open(words)
        except OSError:
            return accepted.close()
        try:
            relay(await SocketLink.of(accepted), gateway)
        except OSError:
            gateway.abort()

    async def _connect_to_port(self, port: int, ticket: str, gateway: str) -> None:
        inside = None
        for address in ("127.0.0.1", "::1"):
            with contextlib.suppress(OSError):
                async with asyncio.timeout(limits.DIAL_SECONDS):
                    inside = await SocketLink.to(address, port)
                break
        try:
            link = await self._open(f"port {ticket} {gateway}" + ("" if inside else " refused"))
        except OSError:
            return inside.abort() if inside else None
        relay(link, inside) if inside else link.close()

    # Lookups.

    async def _keep_lookups_open(self) -> None:
        """Thousands lose theirs at once with a server or a gateway, so only one with a lookup waiting hurries back."""
        longest = 0.0
        while True:
            with contextlib.suppress(OSError):
                self._lookups = lines = Lines(await self._open("lookups"), self._hear)
                await lines.until_closed(silence=limits.GRANT_SECONDS)
            longest = 1 if self._is_connected.is_set() else min(2 * longest + _AGAIN_SECONDS, _LONGEST_PAUSE)
            self._is_connected.clear()
            await asyncio.sleep(max(_AGAIN_SECONDS, longest / 10))
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._is_needed.wait(), random.uniform(0, longest))

    async def _forward_datagrams(self, listener: socket.socket) -> None:
        while True:
            await asyncio.sleep(0)
            if not self._is_connected.is_set():
                await readable(listener)
                self._is_needed.set()
                await self._is_connected.wait()
                self._is_needed.clear()
            if self._lookups is None or not self._lookups.has_room:
                await asyncio.sleep(0.01)
                continue
            try:
                query, sender = listener.recvfrom(limits.DNS_QUERY_BYTES + 1)
            except OSError:
                await readable(listener)
                continue
            self._asked += 1
            self._askers[self._asked] = listener, sender
            self._askers.pop(self._asked - _NUMBERS, None)
            self._lookups.send(f"{self._asked} {query.hex()}")
            while len(self._askers) >= limits.LOOKUPS_WAITING and self._is_connected.is_set():
                before = len(self._askers)
                await asyncio.sleep(_AGAIN_SECONDS)
                if len(self._askers) >= before:  # Lost with an earlier connection, or slow.
                    self._askers.pop(next(iter(self._askers)))

    def _hear(self, words: list[str]) -> None:
        self._is_connected.set()
        match words:
            case ["answer", number, reply, name, *addresses]:
                for address in addresses:
                    self._names.pop(address, None)
                    self._names[address] = name
                while len(self._names) > limits.NAMES_REMEMBERED:
                    del self._names[next(iter(self._names))]
                if (asker := self._askers.pop(int(number), None)) and reply != "-":
                    with contextlib.suppress(OSError):
                        asker[0].sendto(bytes.fromhex(reply), asker[1])  # type: ignore[call-overload]
            case ["port", port, ticket, gateway]:
                self._start(self._connect_to_port(int(port), ticket, gateway))
