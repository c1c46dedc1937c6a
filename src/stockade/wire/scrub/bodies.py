"""Scrubs secrets from a response's body, plain or compressed, in bounded steps. Used by the proxy's
scrubbing filter.
"""

from collections.abc import Iterator
from typing import Protocol

from stockade.wire.scrub import compression
from stockade.wire.scrub.encodings import Scrubber, SecretEncodings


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
        self._scrubber, self._name, self._codec = Scrubber(secrets), coding.decode(), compression.codec_for(coding)
        self._is_empty = True

    def feed(self, data: bytes) -> Iterator[bytes]:
        self._is_empty = self._is_empty and not data
        try:
            for plain in self._codec.decompress(data):
                yield (clean := self._scrubber.feed(plain)) and self._codec.compress(clean, last=False)
        except compression.ERRORS:
            raise Unreadable(f"it is not valid {self._name}") from None

    def finish(self) -> Iterator[bytes]:
        if self._is_empty:
            return
        if not self._codec.is_finished:
            raise Unreadable(f"its {self._name} stream is cut short")
        yield self._codec.compress(self._scrubber.feed(b"", last=True), last=True)
