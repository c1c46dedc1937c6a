"""Streams one request to its origin and the response back, with back-pressure in both directions.

It judges nothing. `Exchange` builds on it for a sandbox's requests, and an exposed port for its visitors'.
"""

import asyncio
import logging
from collections.abc import Coroutine

from stockade.audit.sink import AuditSink
from stockade.proxy.egress.failures import OwnFault, Unreachable
from stockade.proxy.egress.verdicts import Reply, failure_reply
from stockade.proxy.http.states import TRANSITIONS, IllegalTransition, State
from stockade.proxy.http.streams import ClientStream, OriginStream
from stockade.wire.events import Headers, Request, Response

log = logging.getLogger(__name__)


class HttpRelay:
    """The base of a proxied request. A subclass reads its head; if that may pass, it sets `_origin` and enters SENT."""

    _request: Request
    _origin_has_room = True

    def __init__(self, client: ClientStream, audit: AuditSink) -> None:
        self.state = State.READING
        self._client, self._audit = client, audit
        self._origin: OriginStream | None = None
        self._task: asyncio.Task[None] | None = None
        self._ticket: int | None = None  # Of the record that the response's status belongs in.

    def _enter(self, state: State) -> None:
        if state not in TRANSITIONS[self.state]:
            raise IllegalTransition(f"from {self.state.name} to {state.name}")
        self.state = state

    def _continue_in_task(self, work: Coroutine[None, None, None]) -> None:
        """Hold the body back until `work` has sent the request on, or answered it."""
        if self._request.has_body:
            self._client.reading(False)
        self._task = asyncio.create_task(work)
        self._task.add_done_callback(self._task_done)

    def _task_done(self, task: asyncio.Task[None]) -> None:
        if task is not self._task or task.cancelled():
            return
        self._task = None
        if (error := task.exception()) is not None:  # The request's outer edge.
            log.error("a request failed", exc_info=error)
            self._fail(OwnFault("an internal error; see the server's log"))
        elif self._origin is not None and self._request.has_body:
            self._client.reading(self._origin_has_room)  # The task may have filled it, and it says so only once.

    # From the client.

    def request_data(self, data: bytes) -> None:
        if self._origin is not None:
            self._origin.send_data(data)

    def request_end(self, trailers: Headers) -> None:
        if self._origin is not None:
            self._origin.send_end(trailers)

    def client_writable(self, room: bool) -> None:
        if self._origin is not None:
            self._origin.reading(room)

    def client_gone(self) -> None:
        self._finish()

    # From the origin.

    def response_head(self, response: Response) -> None:
        if not response.is_interim:
            self._enter(State.RESPONDING)
            if self._ticket is not None:
                self._audit.complete(self._ticket, response.status)
        self._client.send_response(response)

    def response_data(self, data: bytes) -> None:
        self._client.send_data(data)

    def response_end(self, trailers: Headers) -> None:
        self._origin = None  # Its connection may serve another request now.
        self._finish()
        self._client.send_end(trailers)

    def origin_writable(self, room: bool) -> None:
        self._origin_has_room = room
        self._client.reading(room)

    def origin_failed(self, failure: Unreachable, stale: bool) -> None:
        self._origin = None
        self._fail(failure)

    # The proxy's own answers.

    def _audit_failed(self) -> None:
        self._fail(OwnFault("the audit trail cannot be written, so nothing passes; is the host's disk full?"))

    def _fail(self, failure: Unreachable) -> None:
        if self.state is State.RESPONDING:
            self._finish()
            self._client.cut()
        else:
            self._answer(failure_reply(failure))

    def _answer(self, reply: Reply) -> None:
        response, body = reply
        if self.state is not State.REFUSED:
            self._enter(State.REFUSED)
        if self._ticket is not None:
            self._audit.complete(self._ticket, response.status)
        self._finish()
        self._client.send_response(response)
        if self._request.method != "HEAD":
            self._client.send_data(body)
        self._client.send_end([])

    def _finish(self) -> None:
        if self.state is not State.DONE:
            self._enter(State.DONE)
            self._release()

    def _release(self) -> None:
        """Runs once, however the request ends."""
        if self._task is not None:
            self._task.cancel()
        if self._origin is not None:
            self._origin.cut()
        self._origin = self._task = None
