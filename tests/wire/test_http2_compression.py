"""Our HPACK is held to the hpack library's."""

import hpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stockade.wire.http2_compression import Decoder, encode
from stockade.wire.http2_frames import ErrorCode, Http2Error

texts = st.binary(max_size=20) | st.sampled_from([b":path", b"a", b"x" * 126, b"x" * 127, b"y" * 255, b"z" * 3000])
heads = st.lists(st.tuples(texts, texts), max_size=6)
# Literals that enter the table, one that does not, the table's newest entries, and changes of its size.
PIECES = [b"\x40\x01a\x011", b"\x7e\x012", b"\x00\x01b\x013", b"\xbe", b"\xbf", b"\x20", b"\x3f\x09", b"\x3f\xe2\x1f"]
HUFFMAN = st.binary(max_size=5).map(lambda code: b"\x01%c%b" % (0x80 | len(code), code))
blocks = st.lists(st.sampled_from(PIECES) | HUFFMAN | st.binary(max_size=3), max_size=3).map(b"".join)


@given(heads)
def test_hpack_reads_what_we_write(fields):
    assert hpack.Decoder().decode(encode(fields), raw=True) == fields


@given(st.lists(st.tuples(heads, st.booleans(), st.sampled_from([4096, 4096, 100, 0])), max_size=6))
def test_we_read_what_hpack_writes(messages):
    encoder, decoder = hpack.Encoder(), Decoder(1 << 16)
    for fields, huffman, table_size in messages:
        encoder.header_table_size = table_size
        assert decoder.decode(encoder.encode(fields, huffman)) == fields


@given(st.lists(blocks, max_size=5))
def test_any_blocks_are_read_or_refused_as_hpack_does(blocks):
    def read_by(decode, errors):
        try:
            yield from map(decode, blocks)
        except errors:
            yield "refused"

    theirs = hpack.Decoder(200)
    expected = list(read_by(lambda block: theirs.decode(block, raw=True), (hpack.HPACKError, IndexError)))
    assert list(read_by(Decoder(200).decode, Http2Error)) == expected


def test_a_small_block_cannot_grow_past_the_bound_on_a_head():
    entry = b"\x40" + encode([(b"a", b"x" * 4000)])[1:]
    assert len(Decoder(1 << 16).decode(entry + b"\xbe" * 15)) == 16

    with pytest.raises(Http2Error) as refused:
        Decoder(1 << 16).decode(entry + b"\xbe" * 16)
    assert refused.value.code is ErrorCode.ENHANCE_YOUR_CALM


def test_a_block_that_holds_no_field_is_bounded_too():
    assert Decoder(100).decode(b"\x20" * 100) == []

    with pytest.raises(Http2Error):
        Decoder(100).decode(b"\x20" * 101)
