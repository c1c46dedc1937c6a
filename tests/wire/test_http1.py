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
    response = Response(
        101 if websocket else 200,
        b"Fine",
        [(b"A", b"b")],
        len(body) if framing == "length" else None,
        framing != "length",
    )
    data = b"HTTP/1.1 103 Hints\r\n\r\n" * hinted + http1_writer.response_head(response, framing == "chunked", False)
    data += http1_writer.chunk(body) + http1_writer.last_chunk([]) if framing == "chunked" else body
    expected = [Response(103, b"Hints", [])] * hinted + [response] + [body] * bool(body) + [End([])] * (not websocket)

    for at in range(len(data)):
        (reader := ResponseReader()).expect(Request("GET", "a", "/", None, [], websocket=websocket))
        assert read(reader, data[:at], data[at:]) == expected
