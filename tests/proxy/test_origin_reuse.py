"""An HTTP/1.1 connection to an origin is kept if all of the request has left, however soon the answer comes."""

from unittest import mock

import pytest

from stockade.net.link import Link
from stockade.proxy.http.http1_origin import Http1Origin
from stockade.wire.events import Request


@pytest.mark.parametrize(("length", "is_kept"), [(4, True), (5, False), (None, False)])
def test_an_answer_that_comes_before_the_end_is_announced(length, is_kept):
    origin = Http1Origin(mock.Mock(Link), on_idle := mock.Mock())
    origin.send_request(Request("POST", "a.test", "/", None, [], length, length is None), "a.test", mock.Mock())
    origin.send_data(b"body")
    origin.received(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
    assert (on_idle.called, origin.is_open) == (is_kept, is_kept)
