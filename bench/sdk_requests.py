"""The small requests of the comparison: a model SDK's dozen headers, with a path and an id that differ each time.

As a program, it is the HTTP/2 client, since h2load cannot change a header from one request to the next. It runs
beside the proxy, with the standard library alone, so it is written to cost little.
Usage: python3 - HOST TOKEN SECONDS
"""

import itertools
import selectors
import socket
import ssl
import struct
import sys
import time

HEADERS = {
    "Accept": "application/json",
    "Accept-Encoding": "gzip, deflate",
    "Content-Type": "application/json",
    "User-Agent": "Example/Python 1.82.0",
    "X-Sdk-Lang": "python",
    "X-Sdk-Package-Version": "1.82.0",
    "X-Sdk-OS": "Linux",
    "X-Sdk-Arch": "x64",
    "X-Sdk-Runtime": "CPython",
    "X-Sdk-Runtime-Version": "3.11.2",
    "X-Sdk-Retry-Count": "0",
}
FOLDER = "/v1/responses/"
PATH, ID_HEADER, ID = FOLDER + "resp_%032d", "X-Request-Id", "req_%032d"

CONNECTIONS, STREAMS = 2, 8
_DATA, _HEADERS, _RESET, _SETTINGS, _GOAWAY, _WINDOW_UPDATE = 0, 1, 3, 4, 7, 8
_END_STREAM = _ACK = 1
_END_HEADERS = 4
_FRAME = struct.Struct(">BHBBI")
_OK = (b"\x88", b"\x00\x07:status\x03200")  # The status 200, from HPACK's static table or spelled out.
_BODY_BYTES = 1024


def _frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return _FRAME.pack(0, len(payload), kind, flags, stream) + payload


def _literal(name: str, value: str, remembered: bool = False) -> bytes:
    return b"%c%c%b%c%b" % (0x40 * remembered, len(name), name.lower().encode(), len(value), value.encode())


class _Connection:
    """Keeps STREAMS requests under way. As a real client does, it sends a repeated field as an index."""

    def __init__(self, host: str, token: str) -> None:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # Like wrk.
        context.set_alpn_protocols(["h2"])
        self.socket = context.wrap_socket(socket.create_connection((host, 443), timeout=10), server_hostname=host)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self.socket.selected_alpn_protocol() != "h2":
            sys.exit("HTTP/2 was not agreed")
        fields = [*HEADERS.items(), ("Authorization", f"Bearer {token}")]
        first = _literal(":authority", host, True), b"".join(_literal(*each, True) for each in fields)
        newest_last = bytes(range(0x80 + 62 + len(fields), 0x80 + 61, -1))
        later = newest_last[:1], newest_last[1:]
        self._repeated = itertools.chain([first], itertools.repeat(later))
        self._streams, self._unread = itertools.count(1, 2), b""
        self.answered = self.body_bytes = 0
        opening = _frame(_SETTINGS, 0, 0) + _frame(_WINDOW_UPDATE, 0, 0, (2**31 - 2**16).to_bytes(4))
        self.socket.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + opening + self._requests(STREAMS))

    def _requests(self, count: int) -> bytes:
        frames = []
        for stream in itertools.islice(self._streams, count):
            authority, fields = next(self._repeated)
            path, request_id = _literal(":path", PATH % stream), _literal(ID_HEADER, ID % stream)
            block = b"\x82\x87" + authority + path + fields + request_id
            frames.append(_frame(_HEADERS, _END_HEADERS | _END_STREAM, stream, block))
        return b"".join(frames)

    def read(self) -> None:
        if not (arrived := self.socket.recv(1 << 16)):
            sys.exit("the connection was closed")
        data, at, ended, reply = self._unread + arrived, 0, 0, b""
        while len(data) - at >= _FRAME.size:
            _, length, kind, flags, _ = _FRAME.unpack_from(data, at)
            if len(data) < at + _FRAME.size + length:
                break
            if kind in (_RESET, _GOAWAY) or (kind == _HEADERS and not data.startswith(_OK, at + _FRAME.size)):
                sys.exit(f"a request failed: {data[at : at + 200]!r}")
            if kind == _DATA:
                self.body_bytes += length
                ended += flags & _END_STREAM
            elif kind == _SETTINGS and not flags & _ACK:
                reply = _frame(_SETTINGS, _ACK, 0)
            at += _FRAME.size + length
        self._unread, self.answered = data[at:], self.answered + ended
        if ended or reply:
            self.socket.sendall(reply + self._requests(ended))


def main(host: str, token: str, seconds: str) -> None:
    """Prints the number of answers, and the seconds that they took."""
    began, selector = time.monotonic(), selectors.DefaultSelector()
    connections = [_Connection(host, token) for _ in range(CONNECTIONS)]
    for each in connections:
        selector.register(each.socket, selectors.EVENT_READ, each)
    while (elapsed := time.monotonic() - began) < float(seconds):
        for key, _ in selector.select(0.1):
            key.data.read()
    if any(each.body_bytes < each.answered * _BODY_BYTES for each in connections):
        sys.exit("a body was cut short")
    print(sum(each.answered for each in connections), elapsed)


if __name__ == "__main__":
    main(*sys.argv[1:])
