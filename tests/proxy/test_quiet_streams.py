"""A connection with no request is closed in time. One whose response is quiet never is."""

import asyncio
from unittest import mock

import h2.connection
import pytest

from stockade.model import limits
from stockade.net.link import Link
from stockade.proxy.http.http1_client import Http1Client
from stockade.proxy.http.http2 import StreamQuota
from stockade.proxy.http.http2_client import Http2Client
from stockade.wire.events import Response


def http1(link, handler):
    return Http1Client(link, handler), b"GET / HTTP/1.1\r\nHost: a\r\n\r\n"


def http2(link, handler):
    (state := h2.connection.H2Connection()).initiate_connection()
    state.send_headers(1, {":method": "GET", ":scheme": "https", ":authority": "a", ":path": "/"}.items(), True)
    return Http2Client(link, handler, StreamQuota()), state.data_to_send()


@pytest.mark.parametrize("version", [http1, http2])
def test_only_an_idle_connection_is_closed(monkeypatch, version):
    for name in ("IDLE_SECONDS", "OPENING_SECONDS", "HALF_CLOSED_SECONDS"):
        monkeypatch.setattr(limits, name, 0.01)

    async def scene():
        link, handler, closed = mock.Mock(Link), mock.Mock(**{"backoff.return_value": 0}), asyncio.Event()
        link.close = closed.set
        connection, request = version(link, handler)
        connection.received(request)
        stream = handler.begin.call_args.args[0]
        stream.send_response(Response(200, b"OK", [], None, True))
        await asyncio.sleep(0.2)
        assert not closed.is_set()

        stream.send_end([])
        await asyncio.wait_for(closed.wait(), 30)

    asyncio.run(scene())
