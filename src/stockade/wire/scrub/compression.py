"""Decompresses and compresses HTTP's content codings in bounded steps, so that the scrubber can read a body."""

import sys
import zlib
from collections.abc import Iterator
from typing import Protocol

import brotli

from stockade.model import limits

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

__all__ = ["ERRORS", "READABLE_CODINGS", "SMALL_CODINGS", "Codec", "codec_for", "inflate", "zstd"]

SMALL_CODINGS = (b"gzip", b"x-gzip", b"deflate")  # Their state takes kilobytes. That of the others takes megabytes.
READABLE_CODINGS = (*SMALL_CODINGS, b"br", b"zstd")
ERRORS = (zlib.error, brotli.error, zstd.ZstdError)

_GZIP = zlib.MAX_WBITS + 16
_ZSTD_WINDOW = {zstd.DecompressionParameter.window_log_max.value: 24}  # As Brotli's largest. RFC 9659 allows half.


class Codec(Protocol):
    """Both directions of one coding, for one body."""

    @property
    def is_finished(self) -> bool:
        """What was decompressed so far is a whole stream."""

    def decompress(self, data: bytes) -> Iterator[bytes]:
        """Raises one of ERRORS."""

    def compress(self, data: bytes, last: bool) -> bytes:
        """Nothing is held back."""


def codec_for(coding: bytes) -> Codec:
    return _Brotli() if coding == b"br" else _Zstd() if coding == b"zstd" else _Zlib(is_gzip=coding != b"deflate")


def inflate(coding: bytes, data: bytes, most: int) -> bytes | None:
    """None unless `data` is whole, and holds at most `most` bytes."""
    codec, plain = codec_for(coding), bytearray()
    try:
        for piece in codec.decompress(data):
            plain += piece
            if len(plain) > most:
                return None
    except ERRORS:
        return None
    return bytes(plain) if codec.is_finished else None


class _Zlib:
    """gzip and deflate."""

    def __init__(self, is_gzip: bool) -> None:
        self._is_gzip, self._start = is_gzip, b""
        self._inflater: zlib._Decompress | None = None
        self._deflater: zlib._Compress | None = None

    @property
    def is_finished(self) -> bool:
        return self._inflater is not None and self._inflater.eof

    def decompress(self, data: bytes) -> Iterator[bytes]:
        if self._inflater is None:
            if len(data := self._start + data) < 2:
                self._start = data
                return
            has_header = data[0] & 0x0F == 8 and int.from_bytes(data[:2]) % 31 == 0  # Some servers omit deflate's.
            self._inflater = zlib.decompressobj(_GZIP if self._is_gzip else zlib.MAX_WBITS * (1 if has_header else -1))
        more = True
        while data or more:
            if self._inflater.eof:  # gzip may have several members.
                if not data:
                    return
                self._inflater = zlib.decompressobj(_GZIP)
            yield (plain := self._inflater.decompress(data, limits.INFLATED_BYTES))
            data = self._inflater.unused_data if self._inflater.eof else self._inflater.unconsumed_tail
            more = len(plain) == limits.INFLATED_BYTES

    def compress(self, data: bytes, last: bool) -> bytes:
        self._deflater = self._deflater or zlib.compressobj(1, wbits=_GZIP if self._is_gzip else zlib.MAX_WBITS)
        return self._deflater.compress(data) + self._deflater.flush(zlib.Z_FINISH if last else zlib.Z_SYNC_FLUSH)


class _Brotli:
    """br."""

    def __init__(self) -> None:
        self._decoder, self._encoder = brotli.Decompressor(), brotli.Compressor(quality=1, lgwin=16)

    @property
    def is_finished(self) -> bool:
        return bool(self._decoder.is_finished())

    def decompress(self, data: bytes) -> Iterator[bytes]:
        plain = b""
        while data or (plain and not self.is_finished) or not self._decoder.can_accept_more_data():
            yield (plain := self._decoder.process(data, output_buffer_limit=limits.INFLATED_BYTES))
            data = b""

    def compress(self, data: bytes, last: bool) -> bytes:
        return bytes(self._encoder.process(data) + (self._encoder.finish() if last else self._encoder.flush()))


class _Zstd:
    """zstd, which may have several frames."""

    def __init__(self) -> None:
        self._decoder, self._encoder = zstd.ZstdDecompressor(options=_ZSTD_WINDOW), zstd.ZstdCompressor(1)

    @property
    def is_finished(self) -> bool:
        return self._decoder.eof

    def decompress(self, data: bytes) -> Iterator[bytes]:
        while data or not (self._decoder.eof or self._decoder.needs_input):
            if self._decoder.eof:
                self._decoder = zstd.ZstdDecompressor(options=_ZSTD_WINDOW)
            yield self._decoder.decompress(data, limits.INFLATED_BYTES)
            data = self._decoder.unused_data if self._decoder.eof else b""

    def compress(self, data: bytes, last: bool) -> bytes:
        return self._encoder.compress(data, self._encoder.FLUSH_FRAME if last else self._encoder.FLUSH_BLOCK)
