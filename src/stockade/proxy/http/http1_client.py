"""Serves HTTP/1.1 to a client: an agent, or a caller of an exposed port."""

import asyncio
from collections import deque

from stockade.model import limits
from stockade.net.deadlines import TimeAllowed
from stockade.net.link import Link, Receiver
from stockade.proxy.http.streams import ClientListener, ClientStream, Handler
from stockade.wire import http1_writer
from stockade.wire.events import Broken, End, Headers, Request, RequestEvent, Response
from stockade.wire.http1_reader import Hop, RequestReader

_REQUESTS_PER_SLICE = 16  # Refused in a row, before other connections get the event loop.


class Http1Client(ClientStream, Receiver):
    """One client connection. It gives its `Handler` one request at a time, and is that request's `ClientStream`."""

    def __init__(
        self, link: Link, handler: Handler, time_allowed: TimeAllowed = lambda: limits.OPENING_SECONDS
    ) -> None:
        self._link, self._handler, self._time_allowed = link, handler, time_allowed
        self._loop = asyncio.get_running_loop()
        self._reader = RequestReader()
        self._events: deque[RequestEvent] = deque()
        self._listener: ClientListener | None = None  # Set until the response has ended.
        self._hop = Hop(True, True, None)
        self._body_pending = self._responded = self._chunked = self._last = False
        self._wanted = self._room = True
        self._advancing = self._ended = self._closed = self._switched = False
        self._watches_for_leaving = self._ignores_input = False
        self._head = b""  # Held for a moment, to go out in one piece with the body.
        self._active_at = self._loop.time()
        self._watchdog = self._loop.call_later(limits.IDLE_SECONDS, self._watch)
        self._head_timer: asyncio.TimerHandle | None = None
        self._resume: asyncio.TimerHandle | None = None

    # The link's receiver.

    def received(self, data: bytes) -> None:
        if self._ignores_input:
            return
        events = [data] if self._switched else self._reader.feed(data)
        if events and self._head_timer is not None:
            self._head_timer.cancel()
            self._head_timer = None
        self._events.extend(events)
        self._advance()

    def ended(self) -> None:
        self._ended = True
        self._active_at = self._loop.time()
        self._watchdog.cancel()
        self._watch()
        self._advance()

    def lost(self) -> None:
        self._closed = True
        self._events.clear()
        for timer in (self._watchdog, self._head_timer, self._resume):
            if timer is not None:
                timer.cancel()
        listener, self._listener = self._listener, None
        if listener is not None:
            listener.client_gone()

    def writable(self, room: bool) -> None:
        self._room = room
        if self._listener is not None:
            self._listener.client_writable(room)
        elif room:
            self._advance()

    # ClientStream

    def send_response(self, response: Response) -> None:
        if response.status == 101:
            return self._switch(response)
        if response.is_interim:
            if self._hop.modern and self._room:  # Hints that the client is too slow for are dropped.
                self._link.write(http1_writer.response_head(response, chunked=False, close=False))
            return
        self._responded = True
        self._chunked = response.streamed and self._hop.modern
        # An early answer ends the connection: the rest of that body may never come.
        self._last = not self._hop.keep_alive or self._body_pending or self._ignores_input
        self._head = http1_writer.response_head(response, self._chunked, self._last)
        if not response.length:
            self._write(b"")
        elif not response.is_whole:
            self._loop.call_soon(self._write, b"")

    def send_data(self, data: bytes) -> None:
        self._write(http1_writer.chunk(data) if self._chunked else data)

    def send_end(self, trailers: Headers) -> None:
        self._write(http1_writer.last_chunk(trailers) if self._chunked else b"")
        self._listener = None
        self._wanted, self._watches_for_leaving = True, False
        self._active_at = self._loop.time()
        if self._last:
            self._close()
        else:
            self._advance()

    def cut(self) -> None:
        self._write(b"")
        self._listener = None
        if not self._hop.modern:
            self._link.abort()  # For HTTP/1.0, a proper close would pass for the end of the body.
        self._close()

    def abort(self) -> None:
        self._listener = None
        self._link.abort()
        self.lost()

    def reading(self, wanted: bool) -> None:
        self._wanted = wanted
        if wanted:
            self._advance()

    def watch_for_leaving(self, wanted: bool) -> None:
        self._watches_for_leaving = wanted
        if wanted:
            self._advance()

    def _switch(self, response: Response) -> None:
        if self._ignores_input or any(not isinstance(event, End) for event in self._events) or self._reader.in_head:
            return self._close()  # RFC 6455 section 4.1: a client sends nothing before the 101.
        self._events.clear()
        self._switched = self._responded = self._body_pending = self._last = True
        self._chunked = False
        self._link.write(http1_writer.response_head(response, chunked=False, close=False))

    def _write(self, data: bytes) -> None:
        if self._head:
            data, self._head = self._head + data, b""
        if data:
            self._link.write(data)
            if self._ended:
                self._active_at = self._loop.time()

    def _close(self) -> None:
        self.lost()
        self._link.close()

    def _advance(self) -> None:
        """Deliver the events that are next in order. The link is read only while none is waiting."""
        if self._advancing or self._closed:
            return
        self._advancing = True
        try:
            self._deliver()
        finally:
            self._advancing = False
        if self._closed:
            return
        if self._watches_for_leaving and not self._body_pending and any(not isinstance(e, End) for e in self._events):
            # The close lies behind these pipelined requests. RFC 9112 section 9.3.2: their client sends them again.
            self._events.clear()
            self._ignores_input = True
        self._link.reading(not self._events)
        if self._events:
            return
        if self._ended and (self._listener is None or self._body_pending or self._watches_for_leaving):
            self._close()
        elif self._reader.in_head and self._listener is None and self._head_timer is None:
            self._head_timer = self._loop.call_later(seconds := self._time_allowed(), self._too_slow, seconds)

    def _deliver(self) -> None:
        events, begun = self._events, 0
        while events and self._wanted and self._resume is None:
            event, listener = events[0], self._listener
            if isinstance(event, bytes):
                events.popleft()
                if listener is not None:
                    listener.request_data(event)
            elif isinstance(event, End):
                events.popleft()
                self._body_pending = False
                if listener is not None:
                    listener.request_end(event.trailers)
            elif (listener is not None and not self._body_pending) or not self._room:
                return  # Pipelined behind a response in progress, or one that the client has not read.
            elif isinstance(event, Broken):
                return self._break(event)
            else:
                events.popleft()
                self._begin(event)
                begun += 1
                if self._listener is None and not self._closed:  # It was refused on the spot.
                    delay = self._handler.backoff()
                    if delay or begun >= _REQUESTS_PER_SLICE:
                        self._resume = self._loop.call_later(delay, self._go_on)

    def _begin(self, request: Request) -> None:
        self._hop = self._reader.hops.pop(0)
        self._body_pending = request.has_body
        self._responded = False
        self._listener = self._handler.begin(self)
        self._listener.request_head(request)

    def _go_on(self) -> None:
        self._resume = None
        self._advance()

    def _break(self, broken: Broken) -> None:
        response, body = self._handler.broken(broken)
        if self._listener is None or not self._responded:
            self._link.write(http1_writer.response_head(response, chunked=False, close=True) + body)
        self._close()

    def _too_slow(self, seconds: float) -> None:
        self._break(Broken(f"the request's head took over {seconds:.0f} seconds", True))

    def _watch(self) -> None:
        """Close a connection that is idle, or that gets nothing after the client has stopped sending."""
        time_allowed = limits.HALF_CLOSED_SECONDS if self._ended else limits.IDLE_SECONDS
        left = self._active_at + time_allowed - self._loop.time()
        if self._listener is not None and not (self._ended and self._room):
            left = time_allowed
        if left > 0:
            self._watchdog = self._loop.call_later(left + 0.01, self._watch)
        else:
            self._close()
