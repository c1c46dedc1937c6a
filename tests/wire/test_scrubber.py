import base64
import gzip
import re
import zlib

import brotli
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stockade.model import limits
from stockade.wire.scrub.bodies import Compressed, Plain, Unreadable
from stockade.wire.scrub.compression import codec_for, inflate, zstd
from stockade.wire.scrub.encodings import Scrubber, SecretEncodings, spellings
from stockade.wire.scrub.messages import AwsEvents, GrpcMessages, WebSocketFrames

REAL, STAND_IN = b"real/value+0123456789", b"PLACEHOLDERPLACEHOLDE"
FORMS = SecretEncodings(spellings(REAL, STAND_IN))

secrets = st.text("abcXYZ019+/=-_", min_size=8, max_size=40) | st.text('ab "\\é:&', min_size=8, max_size=20)
filler = st.binary(max_size=12) | st.sampled_from([b"abc", b"\n", b" ", b"a" * 70])
texts = st.lists(filler | st.sampled_from([REAL, REAL[:9], REAL[9:]]), max_size=6).map(b"".join)


def cuts(data):
    """Every way to cut it once, and byte by byte."""
    yield [data[at : at + 1] for at in range(len(data))]
    yield from ([data[:at], data[at:]] for at in range(len(data) + 1))


def through(body, pieces):
    return b"".join([*(out for piece in pieces for out in body.feed(piece)), *body.finish()])


@given(secrets.map(str.encode), st.data())
def test_no_spelling_survives_however_the_stream_is_cut(real, data):
    pairs = list(spellings(real, STAND_IN))
    forms = SecretEncodings(pairs)
    text = b"".join(data.draw(st.lists(filler | st.sampled_from([form for form, _ in pairs]), max_size=5)))

    expected = forms.scrub(text)

    assert not any(form in expected for form, _ in pairs)
    assert {through(Plain(forms, same_length=False), pieces) for pieces in cuts(text)} == {expected}


@given(st.lists(st.text("ab", min_size=6, max_size=9).map(str.encode), min_size=1, max_size=40), st.data())
def test_one_pass_replaces_what_a_plain_search_would(reals, data):
    reals += [b"c" * 200 + real + b"a" * 130 for real in reals[:2]]  # Longer than what the fast search looks for.
    pairs = {real: b"<%d>" % at for at, real in enumerate(reals)}
    text = b"".join(data.draw(st.lists(st.sampled_from([*reals, b"a", b"b", b" ", b"a" * 130]), max_size=8)))
    expected = re.sub(b"|".join(sorted(pairs, key=len, reverse=True)), lambda found: pairs[found[0]], text)
    listed, split = list(pairs.items()), data.draw(st.integers(0, len(pairs)))

    forms = SecretEncodings(listed[:split]).adding(listed[split:])

    assert (forms.scrub(text), forms.are_in(text)) == (expected, expected != text)


def test_the_longest_secret_is_found_in_each_spelling():
    pairs = list(spellings(b'/"' * (limits.SECRET_BYTES // 2), STAND_IN))

    assert [SecretEncodings(pairs).scrub(b"<%b>" % form) for form, _ in pairs] == [
        b"<%b>" % dict(pairs[::-1])[form] for form, _ in pairs
    ]


@given(texts)
def test_only_the_secret_changes(text):
    assert FORMS.scrub(text) == text.replace(REAL, STAND_IN)


@given(texts, st.binary(min_size=6, max_size=40))
def test_the_length_can_be_kept_whatever_the_stand_in(text, stand_in):
    scrubbed = Scrubber(SecretEncodings(spellings(REAL, stand_in)), same_length=True).feed(text, last=True)

    assert (len(scrubbed), REAL in scrubbed) == (len(text), False)


@given(st.binary(max_size=8), st.binary(max_size=8), st.sampled_from([base64.b64encode, base64.urlsafe_b64encode]))
def test_it_is_found_at_any_offset_in_base64(before, after, encode):
    decoded = base64.urlsafe_b64decode(FORMS.scrub(encode(before + REAL + after)))

    assert decoded[len(before) + 1 : len(before) + len(REAL) - 1] == STAND_IN[1:-1]


@given(st.binary(max_size=30), st.integers(0, len(REAL) - 1))
def test_what_is_held_back_does_not_depend_on_the_secret(before, right):
    guess = before + REAL[:right]
    other = SecretEncodings(spellings(b"some/other+thing-0000", STAND_IN))

    assert Scrubber(FORMS).feed(guess) == Scrubber(other).feed(guess)


@given(texts)
def test_a_finished_line_is_never_held_back_and_no_more_than_a_bound_ever_is(text):
    assert Scrubber(FORMS).feed(text + b"\n") == FORMS.scrub(text) + b"\n"
    assert len(Scrubber(FORMS).feed(b"a" * 1000)) == 1000 - 64


@given(texts, texts, st.sampled_from(["gzip", "members", "zlib", "raw", "br", "frames"]))
def test_compressed_bodies_are_scrubbed_however_they_are_cut(first, second, kind):
    plain = first + second
    data = {
        "gzip": gzip.compress(plain),
        "members": gzip.compress(first) + gzip.compress(second),
        "zlib": zlib.compress(plain),
        "raw": zlib.compress(plain, wbits=-15),
        "br": brotli.compress(plain),
        "frames": zstd.compress(first) + zstd.compress(second),
    }[kind]
    coding, decompress = {
        **dict.fromkeys(["gzip", "members"], (b"gzip", gzip.decompress)),
        **dict.fromkeys(["zlib", "raw"], (b"deflate", zlib.decompress)),
        "br": (b"br", brotli.decompress),
        "frames": (b"zstd", zstd.decompress),
    }[kind]

    assert {decompress(through(Compressed(FORMS, coding), pieces)) for pieces in cuts(data)} == {FORMS.scrub(plain)}


COMPRESSORS = {b"gzip": gzip.compress, b"br": lambda data: brotli.compress(data, quality=3), b"zstd": zstd.compress}


@pytest.mark.parametrize("coding", COMPRESSORS)
def test_a_damaged_compressed_body_does_not_pass_for_a_whole_one(coding):
    whole = COMPRESSORS[coding](REAL)
    for pieces in ([whole[:-1]], [b"not that at all"], [whole + REAL], [whole, REAL], [whole[:1]]):
        with pytest.raises(Unreadable):
            through(Compressed(FORMS, coding), pieces)


@pytest.mark.parametrize("coding", COMPRESSORS)
def test_a_small_body_that_holds_a_huge_one_is_decompressed_in_steps(coding):
    data = COMPRESSORS[coding](bytes(size := 20 << 20))

    codec = codec_for(coding)
    steps = [len(each) for each in codec.decompress(data)]

    assert (sum(steps), codec.is_finished, inflate(coding, data, size - 1)) == (size, True, None)
    assert max(steps) <= 2 * limits.INFLATED_BYTES


def frame(first, payload):
    return (
        bytes([first]) + (bytes([len(payload)]) if len(payload) < 126 else b"\x7e" + len(payload).to_bytes(2)) + payload
    )


def frames_of(data):
    while data:
        size, start = (int.from_bytes(data[2:4]), 4) if data[1] == 126 else (data[1], 2)
        yield data[0], data[start : start + size]
        data = data[start + size :]


@given(texts, st.integers(0, 60))
def test_a_websocket_message_is_scrubbed_across_its_frames_and_around_a_ping(text, at):
    data = frame(0x02, text[:at]) + frame(0x89, REAL) + frame(0x80, text[at:])

    for pieces in cuts(data):
        start, ping, end = frames_of(through(WebSocketFrames(FORMS), pieces))
        assert (start[0], ping, end[0], start[1] + end[1]) == (0x02, (0x89, STAND_IN), 0x80, FORMS.scrub(text))


def test_a_compressed_websocket_frame_does_not_pass():
    with pytest.raises(Unreadable):
        through(WebSocketFrames(FORMS), [frame(0xC1, zlib.compress(REAL))])


@given(st.lists(st.tuples(texts, st.booleans()), max_size=3))
def test_grpc_messages_are_scrubbed_and_released_whole(messages):
    def enveloped(text, compressed):
        payload = gzip.compress(text) if compressed else text
        return bytes([compressed]) + len(payload).to_bytes(4) + payload

    expected = b"".join(enveloped(FORMS.scrub(text), False) for text, _ in messages)

    for pieces in cuts(b"".join(enveloped(*each) for each in messages)):
        body = GrpcMessages(FORMS, b"gzip")
        assert b"".join(out for piece in pieces for out in body.feed(piece)) == expected


def test_an_aws_event_is_released_at_its_end():
    event = (4 + len(REAL) + 4).to_bytes(4) + REAL + b"abcd"

    assert b"".join(AwsEvents(FORMS).feed(event)) == event.replace(REAL, STAND_IN)


@given(st.binary(max_size=40))
def test_any_bytes_are_either_read_or_refused(data):
    for body in (WebSocketFrames(FORMS), GrpcMessages(FORMS, b"gzip"), AwsEvents(FORMS), Compressed(FORMS, b"deflate")):
        try:
            assert REAL not in through(body, [data + REAL])
        except Unreadable:
            continue
