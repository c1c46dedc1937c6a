"""What an origin answers. No route echoes a header, so a secret comes back only if a test arranges it."""

import gzip
import hashlib
import random
from urllib.parse import parse_qs

GZIP_TEXT = b"The quick brown fox jumps over the lazy dog.\n" * 100
# The length is prime, so that a dropped or repeated buffer changes what follows.
BLOCK = random.Random(0).randbytes(65521)


def content(size):
    """The body of /bytes/N, /chunked/N and /until-close/N."""
    return b"".join(_blocks(size))


def content_sha256(size):
    digest = hashlib.sha256()
    for block in _blocks(size):
        digest.update(block)
    return digest.hexdigest()


def response(body=b"", status=200, headers=()):
    """A whole response as bytes, for a test's own route to send."""
    return _head(status, [*headers, ("Content-Length", len(body))]) + body


def answer(request, sock):
    """Send the built-in answer, and say whether the connection stays open."""
    status, headers, pieces, stays_open = _choose(request)
    if not stays_open or (request.header("Connection") or "").lower() == "close":
        headers, stays_open = [*headers, ("Connection", "close")], False
    pieces = iter(() if request.method == "HEAD" else pieces)
    sock.sendall(_head(status, headers) + next(pieces, b""))
    for piece in pieces:
        sock.sendall(piece)
    return stays_open and request.version == "HTTP/1.1"


def _choose(request):
    match request.path.split("/")[1:]:
        case ["bytes", size] if size.isdecimal():
            return 200, [("Content-Length", size)], _blocks(int(size)), True
        case ["chunked", size] if size.isdecimal():
            return 200, [("Transfer-Encoding", "chunked")], _chunks(int(size)), True
        case ["until-close", size] if size.isdecimal():
            return 200, [], _blocks(int(size)), False
        case ["status", "204" | "304" as status]:
            return status, [], [], True
        case ["status", status] if status.isdecimal():
            return _whole(f"{status}\n".encode(), status)
        case ["gzip"]:
            return _whole(gzip.compress(GZIP_TEXT, mtime=0), headers=[("Content-Encoding", "gzip")])
        case ["redirect"]:
            location = parse_qs(request.target.partition("?")[2]).get("to", ["/"])[0]
            return _whole(b"", 302, [("Location", location)])
        case ["cut"]:
            return 200, [("Content-Length", 1000)], _blocks(100), False
    return _whole(b"ok\n")


def _whole(body, status=200, headers=()):
    return status, [("Content-Type", "text/plain"), *headers, ("Content-Length", len(body))], [body], True


def _head(status, headers):
    lines = [f"HTTP/1.1 {status} {'OK' if int(status) == 200 else 'Status'}"]
    lines += [f"{name}: {value}" for name, value in headers]
    return "\r\n".join([*lines, "", ""]).encode("latin-1")


def _blocks(size):
    for start in range(0, size, len(BLOCK)):
        yield BLOCK[: size - start]


def _chunks(size):
    for block in _blocks(size):
        yield b"%x\r\n%b\r\n" % (len(block), block)
    yield b"0\r\n\r\n"
