"""Scrubs secrets from a response's body, plain or compressed, in bounded steps. Used by the proxy's
scrubbing filter.
"""

import zlib
from collections.abc import Iterator
from typing import Protocol

from stockade.model import limits
from stockade.wire.scrub.encodings import Scrubber, SecretEncodings

READABLE_CODINGS = (b"gzip", b"x-gzip", b"deflate")


class Unreadable(Exception):
    """A body cannot be decoded. So it cannot be scrubbed, and is not passed on."""


class Body(Protocol):
    """A streaming scrubber for one kind of body."""

    def feed(self, data: bytes) -> Iterator[bytes]: ...

    def finish(self) -> Iterator[bytes]:
        """At the body's proper end. After a cut, what is held back stays back."""


class Plain:
    """Scrubs a body that is neither compressed nor framed."""

    def __init__(self, secrets: SecretEncodings, same_length: bool) -> None:
        self._scrubber = Scrubber(secrets, same_length)

    def feed(self, data: bytes) -> Iterator[bytes]:
        yield self._scrubber.feed(data)

    def finish(self) -> Iterator[bytes]:
        yield self._scrubber.feed(b"", last=True)


class Compressed:
    """Decompresses a body, scrubs it, and compresses it again in the same coding."""

    def __init__(self, secrets: SecretEncodings, coding: bytes) -> None:
        self._scrubber, self._coding = Scrubber(secrets), coding
        self._deflater = zlib.compressobj(1, wbits=zlib.MAX_WBITS + (0 if coding == b"deflate" else 16))
        self._inflater: zlib._Decompress | None = None
        self._start = b""

    def feed(self, data: bytes) -> Iterator[bytes]:
        if self._inflater is None:
            if len(data := self._start + data) < 2:
                self._start = data
                return
            self._inflater = _inflater(self._coding, data)
        more = True
        while data or more:
            if self._inflater.eof:  # gzip may have several members.
                if not data:
                    return
                self._inflater = zlib.decompressobj(zlib.MAX_WBITS + 16)
            try:
                plain = self._inflater.decompress(data, limits.INFLATED_BYTES)
            except zlib.error:
                raise Unreadable(f"it is not valid {self._coding.decode()}") from None
            data = self._inflater.unused_data if self._inflater.eof else self._inflater.unconsumed_tail
            more = len(plain) == limits.INFLATED_BYTES
            clean = self._scrubber.feed(plain)
            yield self._deflater.compress(clean) + self._deflater.flush(zlib.Z_SYNC_FLUSH) if clean else b""

    def finish(self) -> Iterator[bytes]:
        if self._inflater is None and not self._start:
            return
        if self._inflater is None or not self._inflater.eof:
            raise Unreadable(f"its {self._coding.decode()} stream is cut short")
        yield self._deflater.compress(self._scrubber.feed(b"", last=True)) + self._deflater.flush()


def inflate(coding: bytes, data: bytes, most: int) -> bytes | None:
    """None unless `data` is one whole stream, of at most `most` bytes."""
    inflater = _inflater(coding, data)
    try:
        plain = inflater.decompress(data, most + 1)
    except zlib.error:
        return None
    return plain if inflater.eof and not inflater.unused_data and len(plain) <= most else None


def _inflater(coding: bytes, start: bytes) -> "zlib._Decompress":
    if coding != b"deflate":
        return zlib.decompressobj(zlib.MAX_WBITS + 16)
    has_header = (
        start[:1] != b"" and start[0] & 0x0F == 8 and int.from_bytes(start[:2]) % 31 == 0
    )  # Some servers omit it.
    return zlib.decompressobj(zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)
