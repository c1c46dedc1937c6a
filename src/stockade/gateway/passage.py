"""A request and its response streaming between a client and an origin, each side holding the other back."""

import asyncio
import logging
from collections.abc import Coroutine

from stockade.dial.failures import OwnFault, Unreachable
from stockade.dial.verdicts import Reply, failure_reply
from stockade.gateway.streams import ClientStream, OriginStream
from stockade.model.audit_sink import AuditSink
from stockade.wire.events import Headers, Request, Response

log = logging.getLogger(__name__)


class Passage:
    """Judges nothing. A subclass reads the request's head, and sets `_origin` if it may pass."""

    _request: Request
    _origin_has_room = True

    def __init__(self, client: ClientStream, audit: AuditSink) -> None:
        self._client, self._audit = client, audit
        self._origin: OriginStream | None = None
        self._waiting: asyncio.Task[None] | None = None
        self._ticket: int | None = None
        self._responded = False

    def _wait_for(self, step: Coroutine[None, None, None]) -> None:
        """Hold the body back until `step` has sent the head, or answered."""
        if self._request.has_body:
            self._client.reading(False)
        self._waiting = asyncio.create_task(step)
        self._waiting.add_done_callback(self._waited)

    def _waited(self, step: asyncio.Task[None]) -> None:
        if step is not self._waiting or step.cancelled():
            return
        self._waiting = None
        if (error := step.exception()) is not None:  # The request's outer edge.
            log.error("a request failed", exc_info=error)
            if self._origin is not None:
                self._origin.cut()
            self._answer(failure_reply(OwnFault("an internal error; see the server's log")))
        elif self._origin is not None and self._request.has_body:
            self._client.reading(self._origin_has_room)  # The step may have filled it, and it says so only once.

    def _give_up_waiting(self) -> None:
        if self._waiting is not None:
            self._waiting.cancel()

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
        self._give_up_waiting()
        if self._origin is not None:
            self._origin.cut()
        self._finish()

    # From the origin.

    def response_head(self, response: Response) -> None:
        if not response.is_interim:
            self._responded = True
            if self._ticket is not None:
                self._audit.complete(self._ticket, response.status)
        self._client.send_response(response)

    def response_data(self, data: bytes) -> None:
        self._client.send_data(data)

    def response_end(self, trailers: Headers) -> None:
        self._finish()
        self._client.send_end(trailers)

    def origin_writable(self, room: bool) -> None:
        self._origin_has_room = room
        self._client.reading(room)

    def origin_failed(self, failure: Unreachable, stale: bool) -> None:
        if self._responded:
            self._finish()
            self._client.cut()
        else:
            self._answer(failure_reply(failure))

    # Our own answers.

    def _audit_failed(self) -> None:
        cause = "the audit trail cannot be written, so nothing passes; is the host's disk full?"
        self._answer(failure_reply(OwnFault(cause)))

    def _answer(self, reply: Reply) -> None:
        response, body = reply
        self.response_head(response)
        if self._request.method != "HEAD":
            self.response_data(body)
        self.response_end([])

    def _finish(self) -> None:
        self._origin = self._waiting = None
