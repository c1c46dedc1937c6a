import hpack
from hypothesis import given
from hypothesis import strategies as st

from stockade.wire.http2_state import Http2State

# A literal that enters the table, another, one that does not, the table's newest entry, and a change of its size.
PIECES = [b"\x40\x01a\x011", b"\x40\x01a\x012", b"\x00\x01b\x013", b"\xbe", b"\x20", b"\x3f\x09"]
BLOCKS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=2).map(b"".join)


@given(st.lists(st.tuples(BLOCKS, st.integers(1, 3))))
def test_a_repeated_block_is_read_as_a_plain_decoder_reads_it(blocks):
    def read_by(decoder):
        try:
            for block, times in blocks:
                for _ in range(times):
                    yield decoder.decode(block, raw=True)
        except hpack.HPACKError as error:
            yield type(error)

    assert list(read_by(Http2State(to_origin=True).decoder)) == list(read_by(hpack.Decoder()))
