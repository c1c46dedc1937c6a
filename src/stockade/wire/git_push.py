"""Parses the list of refs that begins a git push, and writes git's report of a refusal (gitprotocol-pack(5)). Used by
the proxy's push filter.

It is stricter than git's server, so that no server can find a ref that this parser has missed.
"""

import re
import zlib
from collections.abc import Generator
from typing import TypeVar

from stockade.model import limits
from stockade.model.push import Push, is_ref
from stockade.wire.events import Broken, Response

T = TypeVar("T")

Reading = Generator[None, None, T]
"""Yields whenever it needs more bytes."""

_LINE_BYTES = 65520
_LENGTH = re.compile(rb"[0-9a-f]{4}")
_SHALLOW = re.compile(rb"shallow (?:[0-9a-f]{40}|[0-9a-f]{64})")
_COMMAND = re.compile(rb"(?:[0-9a-f]{40} ([0-9a-f]{40})|[0-9a-f]{64} ([0-9a-f]{64})) (.+)")
_CERTIFICATE_FIELD = re.compile(rb"(?:certificate version|pusher|pushee|nonce|(push-option)) (.*)")
_SIGNATURE_START = re.compile(rb"-----BEGIN [A-Z ]+-----")
_SIGNATURE = re.compile(rb"[A-Za-z0-9+/=]*|(?:Version|Comment|Hash|Charset): .*|-----END [A-Z ]+-----")


class _Unreadable(Exception):
    """The body is not a push as git sends one. The message says why."""


class PushReader:
    """Reads the refs and options from the start of one push's body, piece by piece."""

    def __init__(self, content_encoding: bytes | None) -> None:
        self._encoding = (content_encoding or b"identity").lower()
        self._inflater = zlib.decompressobj(31) if self._encoding in (b"gzip", b"x-gzip") else None
        self._buffer = bytearray()
        self._sent = self._taken = 0
        self._is_whole = False
        self._capabilities: bytes | None = None
        self._updated: list[str] = []
        self._deleted: list[str] = []
        self._options: list[str] = []
        self._reading = self._push()

    def feed(self, data: bytes, is_last: bool) -> Push | Broken | None:
        """None while more is needed."""
        self._sent, self._is_whole = self._sent + len(data), is_last
        room = limits.PUSH_HEAD_BYTES + 1 - self._taken - len(self._buffer)
        try:
            self._buffer += self._inflater.decompress(data, room) if self._inflater else data[:room]
            next(self._reading)
        except StopIteration:
            return Push(tuple(self._updated), tuple(self._deleted), tuple(dict.fromkeys(self._options)))
        except (_Unreadable, zlib.error, UnicodeDecodeError) as error:
            cause = error if isinstance(error, _Unreadable) else "its gzip is damaged, or its text is not UTF-8"
            return Broken(f"the push cannot be read: {cause}")
        if max(self._sent, self._taken + len(self._buffer)) > limits.PUSH_HEAD_BYTES:
            return Broken(f"the push's list of refs is over {limits.PUSH_HEAD_BYTES} bytes; push fewer at once", True)
        return Broken("the push cannot be read: it ends within its list of refs") if is_last else None

    def refusal(self, message: str) -> tuple[Response, bytes] | None:
        """Rejects every ref, as a server's hook would. None if the client asked for no report."""
        capabilities = set((self._capabilities or b"").split())
        if not capabilities & {b"report-status", b"report-status-v2"}:
            return None
        lines = ["unpack ok", *(f"ng {ref} {message[:400]}" for ref in (*self._updated, *self._deleted))]
        body = b"".join(_packet(f"{line}\n".encode(errors="replace")) for line in lines) + b"0000"
        if b"side-band-64k" in capabilities:
            size = _LINE_BYTES - 5
            body = b"".join(_packet(b"\1" + body[at : at + size]) for at in range(0, len(body), size)) + b"0000"
        headers = [(b"Content-Type", b"application/x-git-receive-pack-result"), (b"Cache-Control", b"no-cache")]
        return Response(200, b"OK", headers, len(body)), body

    def _push(self) -> Reading[None]:
        if self._inflater is None and self._encoding != b"identity":
            raise _Unreadable("its Content-Encoding is not gzip")
        while (line := (yield from self._line())) is not None:
            if _SHALLOW.fullmatch(line := line.removesuffix(b"\n")):
                continue
            if self._capabilities is None:
                line, _, self._capabilities = line.partition(b"\0")
                if line == b"push-cert":
                    yield from self._certificate()
                    break
            self._command(line)
        if not (self._updated or self._deleted):
            while not (self._is_whole or self._buffer):
                yield
            if self._buffer or (self._inflater and self._inflater.unused_data):
                raise _Unreadable("it names no ref, and still goes on")
        elif b"push-options" in (self._capabilities or b""):
            while (line := (yield from self._line())) is not None:
                self._options.append(line.removesuffix(b"\n").decode())

    def _certificate(self) -> Reading[None]:
        """A signed push has its commands between the certificate's fields and its signature."""
        while line := (yield from self._certificate_line()):
            if not (found := _CERTIFICATE_FIELD.fullmatch(line)):
                raise _Unreadable("its certificate has an unknown field")
            self._options += [found[2].decode()] if found[1] else []
        while not _SIGNATURE_START.fullmatch(line := (yield from self._certificate_line())):
            self._command(line)
        while (line := (yield from self._certificate_line())) != b"push-cert-end":
            if not _SIGNATURE.fullmatch(line):
                raise _Unreadable("its certificate's signature holds other text")
        if (yield from self._line()) is not None:
            raise _Unreadable("its list of refs goes on after its certificate")

    def _certificate_line(self) -> Reading[bytes]:
        """git joins these before it splits them into lines, so each must be exactly one."""
        line = yield from self._line()
        if line is None or not line.endswith(b"\n") or b"\n" in line[:-1] or b"\0" in line:
            raise _Unreadable("its certificate is not a packet for each line")
        return line[:-1]

    def _command(self, line: bytes) -> None:
        found = _COMMAND.fullmatch(line)
        if found is None or not is_ref(ref := found[3].decode()) or len(ref) > limits.RECORD_TEXT:
            raise _Unreadable("a line is not two object ids and a valid ref")
        (self._updated if (found[1] or found[2]).strip(b"0") else self._deleted).append(ref)

    def _line(self) -> Reading[bytes | None]:
        """None for the flush packet, which ends a list."""
        length = yield from self._take(4)
        if length == b"0000":
            return None
        if not _LENGTH.fullmatch(length) or not 4 <= int(length, 16) <= _LINE_BYTES:
            raise _Unreadable("it is not made of git's packets")
        return (yield from self._take(int(length, 16) - 4))

    def _take(self, size: int) -> Reading[bytes]:
        while len(self._buffer) < size:
            yield
        taken = bytes(self._buffer[:size])
        del self._buffer[:size]
        self._taken += size
        return taken


def _packet(data: bytes) -> bytes:
    return b"%04x%b" % (len(data) + 4, data)
