"""TLS on top of a `Link`: for interception, for origins, and between the parts of a cluster.

The event loop's own TLS cannot start on a connection whose ClientHello has been read already, and
that is how every intercepted connection starts. OpenSSL does the work; this only moves its bytes.
"""

import asyncio
import contextlib
import ssl
from typing import Self

from stockade.net.fair_scheduling import FairShare
from stockade.net.link import Link, Receiver, WholeLink

_RECORD_BYTES = 1 << 14


class TlsLink(Link, Receiver):
    """The plaintext side of a TLS session that runs on another link."""

    def __init__(self, lower: Link, context: ssl.SSLContext, server_name: str | None) -> None:
        super().__init__()
        self._lower = lower
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_name is None, server_name)
        self._loop = asyncio.get_running_loop()
        self._handshake: asyncio.Future[None] = self._loop.create_future()
        self._unsent = b""
        self._open = self._peer_ended = self._is_blocked = self._holds_ticket = False
        self._has_room = True

    @classmethod
    async def start(cls, lower: Link, context: ssl.SSLContext, server_name: str | None = None) -> Self:
        """Shake hands, as a client if `server_name` is given. Raises OSError; the caller then closes `lower`."""
        link = cls(lower, context, server_name)
        link._shake()
        lower.attach(link)
        await link._handshake
        return link

    @property
    def speaks_http2(self) -> bool:
        return self._tls.selected_alpn_protocol() == "h2"

    @property
    def certified_names(self) -> list[str]:
        """The DNS names in the peer's verified certificate."""
        names = (self._tls.getpeercert() or {}).get("subjectAltName", ())
        return [str(each[1]) for each in names if each[0] == "DNS"]

    def write(self, data: bytes) -> None:
        """Small writes wait for the end of this turn of the loop. Done together, they wake each peer only once."""
        if not self._open:
            return
        was_waiting = bool(self._unsent)
        self._unsent += data
        if len(self._unsent) >= _RECORD_BYTES:
            self._send()
        elif not was_waiting:
            self._loop.call_soon(self._send)

    def _send(self) -> None:
        data, self._unsent = self._unsent, b""
        if not (data and self._open):
            return
        self._holds_ticket = False
        try:
            self._tls.write(data)
        except ssl.SSLWantReadError:  # The origin renegotiates.
            self._unsent, was_blocked, self._is_blocked = data, self._is_blocked, True
            if not was_blocked:
                self.receiver.writable(False)
            return self._flush()
        except ssl.SSLError:
            return self.abort()
        self._lower.write(self._outgoing.read())
        if self._is_blocked:
            self._is_blocked = False
            self.receiver.writable(self._has_room)

    def reading(self, wanted: bool) -> None:
        self._lower.reading(wanted)

    def close(self) -> None:
        self._send()
        if self._open:
            self._open = self._holds_ticket = False
            with contextlib.suppress(ssl.SSLError):
                self._tls.unwrap()  # Queues close_notify, then complains that the peer's has not come.
            self._flush()
        self._lower.close()

    def abort(self) -> None:
        self._open = False
        self._lower.abort()

    def _flush(self) -> None:
        if self._outgoing.pending and not self._holds_ticket:
            self._lower.write(self._outgoing.read())

    def _shake(self) -> None:
        if self._handshake.done():
            return
        try:
            self._tls.do_handshake()
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError as error:
            self._handshake.set_exception(error)
        else:
            self._open = True
            # A session ticket goes with our first bytes. Sent now, it would arrive just as the client writes its own,
            # and OpenSSL can lose them if another thread is reading, as in Python's `websockets`.
            self._holds_ticket = self._tls.server_side and self._tls.version() == "TLSv1.3"
            self._handshake.set_result(None)
        self._flush()

    # The lower link's receiver.

    def received(self, data: bytes) -> None:
        if self._peer_ended:
            return
        self._incoming.write(data)
        if not self._open:
            self._shake()
        pieces, notified = [], False
        try:
            while self._open and self._incoming.pending and not notified:
                pieces.append(self._tls.read(_RECORD_BYTES))
                notified = not pieces[-1]
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError:
            return self.abort()
        self._flush()
        if plain := b"".join(pieces):
            self.receiver.received(plain)
        if self._is_blocked:
            self._send()
        if notified:
            self.ended()

    def ended(self) -> None:
        self._fail_handshake()
        if not self._peer_ended:
            self._peer_ended = True
            self.receiver.ended()

    def lost(self) -> None:
        self._open = False
        self._fail_handshake()
        receiver, self.receiver = self.receiver, self._backlog
        receiver.lost()

    def writable(self, room: bool) -> None:
        self._has_room = room
        self.receiver.writable(room and not self._is_blocked)

    def _fail_handshake(self) -> None:
        if not self._handshake.done():
            self._handshake.set_exception(ConnectionResetError("the peer left during the TLS handshake"))


class WholeTlsLink(TlsLink, WholeLink):
    """Carries one connection between a sidecar and a gateway. The end of a direction is TCP's own."""

    def __init__(self, lower: Link, context: ssl.SSLContext, server_name: str | None) -> None:
        super().__init__(lower, context, server_name)
        assert isinstance(lower, WholeLink)
        self._whole = lower

    def end(self) -> None:
        self._send()
        self._whole.end()

    def schedule_reads(self, share: FairShare) -> None:
        self._whole.schedule_reads(share)

    def write(self, data: bytes) -> None:
        self.was_used = True
        super().write(data)

    def received(self, data: bytes) -> None:
        self.was_used = True
        super().received(data)

    def lost(self) -> None:
        self.is_gone = True
        if self.on_lost is not None:
            self.on_lost()
        super().lost()


def pinned(protocol: "ssl._SSLMethod", peer: str | None, own: str | None = None) -> ssl.SSLContext:
    """A TLS context for Stockade's own peers. It accepts only the certificate `peer`. `own` is a
    path with no suffix.
    """
    context = ssl.SSLContext(protocol)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False
    if protocol == ssl.PROTOCOL_TLS_SERVER:
        context.num_tickets = 0
    if peer is not None:
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations(cadata=peer)
    if own is not None:
        context.load_cert_chain(f"{own}.crt", f"{own}.key")
    return context
