"""Reads a request as it was sent. Lenient on purpose: the log must show whatever a proxy let through."""

import hashlib
from dataclasses import dataclass, field

BODY_KEPT = 1 << 20
LINE_LIMIT = 1 << 20


@dataclass
class Request:
    connection: int
    address: str  # The origin's own address and port: where the client connected to.
    port: int
    tls: bool
    sni: str | None
    method: str = ""
    target: str = ""
    version: str = ""
    headers: list = field(default_factory=list)
    body: bytes = field(default=b"", repr=False)
    body_size: int = 0
    body_sha256: str = ""
    trailers: list = field(default_factory=list)
    complete: bool = False  # Whether the whole body arrived.

    @property
    def host(self):
        return self.header("Host")

    @property
    def path(self):
        return self.target.partition("?")[0]

    def header(self, name):
        """The value of a header, with repeats joined by commas; None if it was not sent."""
        values = [value for key, value in self.headers if key.lower() == name.lower()]
        return ", ".join(values) if values else None

    def read_line(self, reader):
        self.method, _, rest = _line(reader).partition(" ")
        self.target, _, self.version = rest.rpartition(" ")

    def read_headers(self, reader):
        self.headers.extend(_fields(reader))

    def read_body(self, reader):
        digest = hashlib.sha256()
        for piece in self._pieces(reader):
            digest.update(piece)
            self.body += piece[: BODY_KEPT - len(self.body)]
            self.body_size += len(piece)
        self.body_sha256 = digest.hexdigest()
        self.complete = True

    def _pieces(self, reader):
        if "chunked" not in (self.header("Transfer-Encoding") or "").lower():
            yield from _exactly(reader, int(self.header("Content-Length") or 0))
            return
        while size := int(_line(reader).partition(";")[0], 16):
            yield from _exactly(reader, size)
            _line(reader)
        self.trailers.extend(_fields(reader))


def _line(reader):
    if not (line := reader.readline(LINE_LIMIT)):
        raise EOFError
    return line.decode("latin-1").rstrip("\r\n")


def _fields(reader):
    while line := _line(reader):
        name, _, value = line.partition(":")
        yield name, value.strip(" \t")


def _exactly(reader, size):
    while size > 0:
        if not (piece := reader.read1(min(size, 1 << 16))):
            raise EOFError
        size -= len(piece)
        yield piece
