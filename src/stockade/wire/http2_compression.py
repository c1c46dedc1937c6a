"""HPACK (RFC 7541), for `http2_state`. The tables are the hpack library's.

That library's own coder takes 90 µs for an SDK's request, which is more than all the rest of the proxy. jh2's compiled
one panics on a block of one byte. `tests/wire/test_http2_compression.py` holds this one equal to hpack's.
"""

from typing import Final

from hpack.huffman_table import HUFFMAN_COMPLETE, HUFFMAN_EMIT_SYMBOL, HUFFMAN_FAIL, HUFFMAN_TABLE
from hpack.table import HeaderTable

from stockade.wire.events import Headers
from stockade.wire.http2_frames import ErrorCode, Http2Error

TABLE_BYTES: Final = 4096  # The default, which we never raise.
NO_TABLE: Final = b"\x20"  # Begins a block, to say that the encoder's table is empty.

_ENTRY_BYTES: Final = 32  # What each field counts for, beside its name and value.
_STATIC: Final[Headers] = list(HeaderTable.STATIC_TABLE)
_LENGTHS: Final = [bytes([length]) for length in range(0x7F)]
# A state machine that takes four bits at a time. These are indexed by 16 times the state, plus those bits.
_NEXT_STATE: Final = bytes([each[0] for each in HUFFMAN_TABLE])
_FLAGS: Final = bytes([each[1] for each in HUFFMAN_TABLE])
_SYMBOLS: Final = bytes([each[2] for each in HUFFMAN_TABLE])
_COMPLETE: Final[int] = HUFFMAN_COMPLETE
_EMITS: Final[int] = HUFFMAN_EMIT_SYMBOL
_FAILS: Final[int] = HUFFMAN_FAIL


def encode(fields: Headers) -> bytes:
    """With no table and no Huffman code, so a block's size says nothing of a secret but its length."""
    parts: list[bytes] = []
    for name, value in fields:
        parts.append(b"\0")
        parts.append(_length(len(name)))
        parts.append(name)
        parts.append(_length(len(value)))
        parts.append(value)
    return b"".join(parts)


def _length(length: int) -> bytes:
    if length < 0x7F:
        return _LENGTHS[length]
    digits, length = [0x7F], length - 0x7F
    while length >= 0x80:
        digits.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*digits, length])


class Decoder:
    """Decodes the header blocks of one connection, each to at most `head_bytes`."""

    def __init__(self, head_bytes: int) -> None:
        self._head_bytes = head_bytes
        self._table: Headers = []  # The newest last.
        self._used, self._capacity = 0, TABLE_BYTES
        self._block, self._at = b"", 0

    def decode(self, block: bytes) -> Headers:
        """Raises Http2Error."""
        self._check_size(len(block))  # No sensible encoder makes a head longer, and decoding takes time.
        self._block, self._at = block, 0
        fields: Headers = []
        size = 0
        while self._at < len(block):
            first = block[self._at]
            if first & 0x80:
                field = self._entry(self._integer(0x7F))
            elif first & 0x40:
                self._remember(field := self._literal(0x3F))
            elif first & 0x20:
                self._resize(self._integer(0x1F), is_first=not fields)
                continue
            else:
                field = self._literal(0x0F)
            size += len(field[0]) + len(field[1]) + _ENTRY_BYTES
            self._check_size(size)
            fields.append(field)
        self._block = b""
        return fields

    def _check_size(self, size: int) -> None:
        if size > self._head_bytes:
            raise Http2Error(f"a head is over {self._head_bytes} bytes", ErrorCode.ENHANCE_YOUR_CALM)

    def _integer(self, mask: int) -> int:
        value = self._byte() & mask
        if value < mask:
            return value
        for shift in range(0, 35, 7):
            digit = self._byte()
            value += (digit & 0x7F) << shift
            if digit < 0x80:
                return value
        raise _damaged("a number is too long")

    def _byte(self) -> int:
        if self._at >= len(self._block):
            raise _damaged("it is cut short")
        self._at += 1
        return self._block[self._at - 1]

    def _literal(self, mask: int) -> tuple[bytes, bytes]:
        index = self._integer(mask)
        name = self._entry(index)[0] if index else self._string()
        return name, self._string()

    def _string(self) -> bytes:
        first = self._at
        length = self._integer(0x7F)
        start, self._at = self._at, self._at + length
        if self._at > len(self._block):
            raise _damaged("it is cut short")
        text = self._block[start : self._at]
        return _from_huffman(text) if self._block[first] & 0x80 else text

    def _entry(self, index: int) -> tuple[bytes, bytes]:
        if not 0 < index <= len(_STATIC) + len(self._table):
            raise _damaged("an index is not in the table")
        return _STATIC[index - 1] if index <= len(_STATIC) else self._table[len(_STATIC) - index]

    def _remember(self, field: tuple[bytes, bytes]) -> None:
        self._table.append(field)
        self._used += len(field[0]) + len(field[1]) + _ENTRY_BYTES
        self._evict()

    def _resize(self, capacity: int, is_first: bool) -> None:
        if capacity > TABLE_BYTES or not is_first:
            raise _damaged("the table's new size is too large, or comes too late")
        self._capacity = capacity
        self._evict()

    def _evict(self) -> None:
        while self._used > self._capacity:
            name, value = self._table.pop(0)
            self._used -= len(name) + len(value) + _ENTRY_BYTES


def _from_huffman(code: bytes) -> bytes:
    symbols: list[int] = []
    state, flags = 0, _COMPLETE
    for half in range(2 * len(code)):
        byte = code[half >> 1]
        step = state << 4 | (byte & 0x0F if half & 1 else byte >> 4)
        state, flags = _NEXT_STATE[step], _FLAGS[step]
        if flags & _FAILS:
            raise _damaged("a Huffman code is not valid")
        if flags & _EMITS:
            symbols.append(_SYMBOLS[step])
    if not flags & _COMPLETE:
        raise _damaged("a Huffman code is cut short")
    return bytes(symbols)


def _damaged(cause: str) -> Http2Error:
    return Http2Error(f"a header block cannot be decoded: {cause}", ErrorCode.COMPRESSION_ERROR)
