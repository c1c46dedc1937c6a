import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from lab.generated import request_streams
from stockade.wire import http1_writer
from stockade.wire.events import Broken, End, Request, Response
from stockade.wire.http1_reader import RequestReader, ResponseReader
from stockade.wire.opening import PlainRequest, classify


def read(reader, *pieces):
    """The events, with each body in one piece."""
    events = []
    for event in (event for piece in pieces if piece for event in reader.feed(piece)):
        if isinstance(event, bytes) and events and isinstance(events[-1], bytes):
            events[-1] += event
        else:
            events.append("broken" if isinstance(event, Broken) else event)
    return events


def written(events):
    data, chunked = b"", False
    for event in events:
        if isinstance(event, Request):
            data, chunked = data + http1_writer.request_head(event, event.authority or "none"), event.streamed
        elif isinstance(event, End):
            data += http1_writer.last_chunk(event.trailers) if chunked else b""
        else:
            data += http1_writer.chunk(event) if chunked else event
    return data


@given(request_streams())
def test_requests_read_the_same_when_split_at_any_byte(data):
    whole = read(RequestReader(), data)

    assert read(RequestReader(), *(bytes([byte]) for byte in data)) == whole
    for at in range(len(data)):
        assert read(RequestReader(), data[:at], data[at:]) == whole


@given(request_streams())
def test_what_is_written_reads_as_what_was_read(data):
    events = [each for each in read(RequestReader(), data) if each != "broken"]
    if any(isinstance(each, Request) and each.method == "CONNECT" for each in events):
        return  # Never forwarded.

    def essence(each):
        return replace(each, authority=each.authority or "none", for_proxy=False) if isinstance(each, Request) else each

    assert read(RequestReader(), written(events)) == list(map(essence, events))


@given(request_streams())
def test_the_opening_names_the_request_that_the_gateway_then_reads(data):
    opening = next(filter(None, (classify(data[:end]) for end in range(len(data) + 1))), None)

    if isinstance(opening, PlainRequest):
        assert opening.request == read(RequestReader(), data)[0]


@given(st.binary(max_size=80), st.sampled_from(["length", "chunked", "websocket"]), st.booleans())
def test_responses_read_the_same_when_split_at_any_byte(body, framing, hinted):
    websocket = framing == "websocket"
    upgrade = b"websocket" if websocket else None
    response = Response(
        101 if websocket else 200,
        b"Fine",
        [(b"A", b"b")],
        len(body) if framing == "length" else None,
        framing != "length",
        upgrade=upgrade,
    )
    data = b"HTTP/1.1 103 Hints\r\n\r\n" * hinted + http1_writer.response_head(response, framing == "chunked", False)
    data += http1_writer.chunk(body) + http1_writer.last_chunk([]) if framing == "chunked" else body
    expected = [Response(103, b"Hints", [])] * hinted + [response] + [body] * bool(body) + [End([])] * (not websocket)

    for at in range(len(data)):
        (reader := ResponseReader()).expect(Request("GET", "a", "/", None, [], upgrade=upgrade))
        assert read(reader, data[:at], data[at:]) == expected


@pytest.mark.parametrize(
    ("line", "target"),
    [
        (b"GET /?q=gr\xc3\xb6\xc3\x9fe HTTP/1.1", b"/?q=gr\xc3\xb6\xc3\x9fe"),
        (b"GET http://a/\xff?\x80 HTTP/1.1", b"/\xff?\x80"),
        (b"GET /?\xff#x HTTP/1.1", None),
        (b"GET /#?\xff HTTP/1.1", None),
        (b"G\xffT /# HTTP/1.1", None),
        (b"GET /# HTTP/1.\xff", None),
    ],
)
def test_raw_bytes_pass_in_a_target_and_nowhere_else_in_its_line(line, target):
    data = line + b"\r\nHost: a\r\nX: \xe9\r\nContent-Length: 2\r\n\r\n\xff\n"

    for at in range(len(data)):
        events = read(RequestReader(), data[:at], data[at:], data)
        expected = b"GET %b HTTP/1.1\r\nHost: a\r\nX: \xe9\r\nContent-Length: 2\r\n\r\n\xff\n" % (target or b"") * 2
        assert written(events) == expected if target else events == ["broken"]


@pytest.mark.parametrize(
    ("data", "is_read"),
    [
        (b"HTTP/1.1 200 OK\nA: b c\nContent-Length: 2\n\nok", True),
        (b"\r\nHTTP/1.1 100 Go\n\nHTTP/1.1  200 OK\r\nA: b\r\n\tc\r\nContent-Length: 2\r\n\r\nok", True),
        (b"HTTP/1.1 200 OK\r\nA : b\x01c\r\nno colon\r\nbad name: x\r\nContent-Length : 2\r\n\r\nok", True),
        (b"HTTP/1.1 200 OK\r\nA: b\rc\r\nContent-Length: 2\r\ncontent-length: 2, 2\r\n\r\nok", True),
        (b"HTTP/1.1 200 OK\r\nA: b c\r\nTransfer-Encoding: identity\r\nContent-Length: 2\r\n\r\nok", True),
        (b"HTTP/1.1 200 OK\r\nA: b c\r\nContent-Length: 9\nTransfer-Encoding: chunked\n\n2 \r\nok\r\n0\r\n\r\n", True),
        (b"HTTP/1.1 200 OK\r\nA: b c\r\nTransfer-Encoding: chunked, chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n", True),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nContent-Length: 3\r\n\r\nok", False),
        (b"HTTP/1.1 200 OK\r\nContent-Length: -2\r\n\r\nok", False),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n", False),
        (b"HTTP/1.1 200 OK\r\nA: b\0\r\n\r\n", False),
        (b"SSH-2.0-server\r\n", False),
    ],
)
def test_an_untidy_response_is_read_unless_it_is_ambiguous_and_ends_its_connection(data, is_read):
    for at in range(len(data)):
        (reader := ResponseReader()).expect(Request("GET", "a", "/", None, []))
        events = read(reader, data[:at], data[at:])

        if is_read:
            assert (events[-3].status, events[-3].headers, events[-2:]) == (200, [(b"A", b"b c")], [b"ok", End([])])
            assert not reader.reusable
        else:
            assert events == ["broken"]
