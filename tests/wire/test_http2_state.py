"""Our HTTP/2 is held to the h2 library's, and to its own bounds."""

import h2.config
import h2.connection
import h2.events
import h2.exceptions
import pytest
from h2.settings import SettingCodes
from hypothesis import given
from hypothesis import strategies as st

from stockade.model import limits
from stockade.wire import http2_events as events
from stockade.wire import http2_fields
from stockade.wire import http2_frames as frames
from stockade.wire.events import Broken
from stockade.wire.http2_compression import encode
from stockade.wire.http2_frames import ErrorCode, Http2Error
from stockade.wire.http2_state import Http2State

REQUEST = [(b":method", b"POST"), (b":scheme", b"https"), (b":authority", b"a.test"), (b":path", b"/")]
HEAD, WHOLE, LARGEST = frames.END_HEADERS, frames.END_HEADERS | frames.END_STREAM, 2**31 - 1


def frame(kind, flags=0, stream=0, payload=b""):
    return frames.frame_header(kind, flags, stream, len(payload)) + payload


def head(stream, flags=HEAD, fields=REQUEST):
    return frame(frames.HEADERS, flags, stream, encode(fields))


def setting(name, value):
    return frame(frames.SETTINGS, payload=name.to_bytes(2) + value.to_bytes(4))


def their_end(is_client):
    config = h2.config.H2Configuration(is_client, validate_inbound_headers=False, validate_outbound_headers=False)
    (connection := h2.connection.H2Connection(config)).initiate_connection()
    connection.local_settings.enable_push = 0
    connection.local_settings.acknowledge()
    return connection


def ours_in_short(found):
    for each in found:
        if isinstance(each, events.Head):
            yield each.stream, "head", each.fields
        elif isinstance(each, events.Data):
            yield each.stream, "data", each.data, each.charged
        elif isinstance(each, events.Ended):
            yield from [(each.stream, "head", each.trailers)] * bool(each.trailers)
            yield each.stream, "end"
        elif isinstance(each, events.Reset):
            yield each.stream, "reset", each.code


def theirs_in_short(found):
    for each in found:
        if hasattr(each, "headers"):
            yield each.stream_id, "head", each.headers
        elif isinstance(each, h2.events.DataReceived):
            yield each.stream_id, "data", each.data, each.flow_controlled_length
        elif isinstance(each, h2.events.StreamEnded):
            yield each.stream_id, "end"
        elif isinstance(each, h2.events.StreamReset):
            yield each.stream_id, "reset", each.error_code


numbers = st.sampled_from([0, 1, 2, 8, 1 << 14, 1 << 24, LARGEST])


def any_frames(heads, other_streams):
    blocks, streams = st.sampled_from(heads).map(encode), st.sampled_from([1, 1, 1, 3, 3, 0, *other_streams])
    plausible = st.one_of(
        st.builds(frame, st.just(frames.HEADERS), st.sampled_from([HEAD, HEAD, WHOLE, 0]), streams, blocks),
        st.builds(frame, st.just(frames.DATA), st.sampled_from([0, 1, 8, 9]), streams, st.just(b"\x02body")),
        st.builds(frame, st.sampled_from([3, 8]), st.just(0), streams, numbers.map(lambda each: each.to_bytes(4))),
        st.builds(frame, st.just(frames.CONTINUATION), st.sampled_from([0, HEAD]), streams),
        st.builds(setting, st.integers(1, 9), numbers),
    )
    prefixes = st.sampled_from([b"", b"\x00", b"\xff", b"\0\0\0\7\0", b"\0\0\0\0\0", b"\0\0\0\0\3\0"])
    decorated = st.builds(bytes.__add__, prefixes, blocks)
    odd_head = st.builds(frame, st.just(frames.HEADERS), st.sampled_from([0x0C, 0x24, 0x2D]), streams, decorated)
    kinds = st.sampled_from([0, 2, 3, 4, 5, 6, 8, 9, 11])
    odd = st.builds(frame, kinds, st.integers(0, 255), streams, st.integers(0, 9).map(lambda size: b"\1" * size))
    return st.lists(st.one_of(plausible, plausible, plausible, odd_head, odd), max_size=6)


def assert_read_alike(ours, theirs, arriving, cut):
    for each in arriving:
        try:
            expected = list(theirs_in_short(theirs.receive_data(each)))
        except h2.exceptions.ProtocolError:
            with pytest.raises(Http2Error):
                ours.feed(each + frame(frames.CONTINUATION, HEAD, 1))  # We refuse some frames of a block sooner.
            return
        assert list(ours_in_short(ours.feed(each[:cut]) + ours.feed(each[cut:]))) == expected


@given(any_frames([REQUEST, [(b"x-sum", b"1")]], [5, 2]), st.integers(0, 12))
def test_a_clients_frames_are_read_or_refused_as_h2_does(arriving, cut):
    opening = [frames.PREFACE, frame(frames.SETTINGS), head(1)]
    assert_read_alike(Http2State(to_origin=False), their_end(is_client=False), opening + arriving, cut)


@given(any_frames([[(b":status", b"200")], [(b":status", b"103")]], [5]), st.integers(0, 12))
def test_an_origins_frames_are_read_or_refused_as_h2_does(arriving, cut):
    ours, theirs = Http2State(to_origin=True), their_end(is_client=True)
    for ends in (False, True):
        ours.send_headers(number := ours.open_stream(), REQUEST, ends)
        theirs.send_headers(number, REQUEST, ends)
    assert_read_alike(ours, theirs, arriving, cut)


def test_h2_reads_a_long_head_and_a_body_that_keeps_to_its_windows_and_its_table():
    ours, theirs, body = Http2State(to_origin=True), their_end(is_client=False), bytes(range(256)) * 1000
    theirs.update_settings({SettingCodes.HEADER_TABLE_SIZE: 0, SettingCodes.INITIAL_WINDOW_SIZE: 5000})
    ours.feed(theirs.data_to_send())
    fields, left, found = [*REQUEST, (b"x-long", b"x" * 40_000)], body, []
    ours.send_headers(number := ours.open_stream(), fields, False)
    while left:
        size = min(ours.room_for(number), ours.frame_bytes)
        ours.send_data(number, left[:size], len(left) <= size)
        found += theirs_in_short(theirs.receive_data(ours.data_to_send()))
        theirs.acknowledge_received_data(len(left[:size]), number)
        ours.feed(theirs.data_to_send())
        left = left[size:]

    assert (found[0], found[-1]) == ((1, "head", fields), (1, "end"))
    assert b"".join(each[2] for each in found[1:-1]) == body


def test_no_stream_is_opened_beyond_what_the_origin_allows():
    (ours := Http2State(to_origin=True)).feed(setting(SettingCodes.MAX_CONCURRENT_STREAMS, 1))
    first = ours.open_stream()
    with pytest.raises(Http2Error) as refused:
        ours.open_stream()
    ours.reset(first, ErrorCode.CANCEL)

    assert (refused.value.code, ours.open_stream()) == (ErrorCode.REFUSED_STREAM, 3)


def data(size):
    return frame(frames.DATA, 0, 1, bytes(size))


def reset_streams(count):
    return b"".join(head(n) + frame(frames.RST_STREAM, 0, n, bytes(4)) for n in range(1, 2 * count, 2))


# The most that is taken, and what is then too much.
BOUNDS = {
    "a frame": (head(1) + data(1 << 14), data((1 << 14) + 1)[:9]),
    "a stream's window": (head(1) + data(1 << 14) * (limits.STREAM_WINDOW_START >> 14), data(1)),
    "open streams": (b"".join(map(head, range(1, 2 * limits.STREAMS_PER_CONNECTION, 2))), head(1001)),
    "the frames of a head": (head(1, 0) + frame(frames.CONTINUATION, 0, 1) * 63, frame(frames.CONTINUATION, 0, 1)),
    "kinds of settings": (b"".join(setting(100 + n, 0) for n in range(64)), setting(99, 0)),
    "settings at once": (frame(frames.SETTINGS, payload=bytes(6 * 64)), frame(frames.SETTINGS, payload=bytes(6 * 65))),
    "resets remembered": (reset_streams(4 * limits.STREAMS_PER_CONNECTION + 1) + head(3), head(1)),
}


@pytest.mark.parametrize("bound", BOUNDS)
def test_what_a_client_can_grow_is_bounded(bound):
    most, more = BOUNDS[bound]
    (ours := Http2State(to_origin=False)).feed(frames.PREFACE + most)

    with pytest.raises(Http2Error):
        ours.feed(more)


def test_an_origin_cannot_open_a_stream():
    with pytest.raises(Http2Error):
        Http2State(to_origin=True).feed(head(2))


def test_a_stream_cannot_depend_on_itself():
    (ours := Http2State(to_origin=False)).feed(frames.PREFACE + frame(frames.PRIORITY, 0, 1, b"\0\0\0\3\0"))
    with pytest.raises(Http2Error):
        ours.feed(frame(frames.PRIORITY, 0, 1, b"\0\0\0\1\0"))


def test_a_client_must_begin_with_the_preface():
    with pytest.raises(Http2Error):
        Http2State(to_origin=False).feed(b"GET / HTTP/1.1\r\n")


def test_the_crumbs_of_a_cookie_are_joined_and_count_as_one_field():
    crumbs = [(b"cookie", b"a=%d" % n) for n in range(limits.HEADER_COUNT)]

    request = http2_fields.request_of([*REQUEST, *crumbs], True)

    assert request.headers == [(b"cookie", b"; ".join(value for _, value in crumbs))]


@pytest.mark.parametrize("field", [(b"cookie", b"a"), (b"content-length", b"5"), (b"te", b"trailers"), (b"x", b"")])
def test_a_status_that_comes_after_any_field_is_refused(field):
    """The state takes such a head for the final one, so a body could follow an interim response."""
    status = (b":status", b"103")

    assert http2_fields.response_of([status, field], False, False, False).is_interim
    assert http2_fields.response_of([field, status], False, False, False) == Broken(":status is out of place")
