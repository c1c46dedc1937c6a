"""Runs an attachment's rounds for as long as a command or an SDK's handle is connected, and answers their requests."""

import contextlib
import json
import select
import socket
import sys
import time
from typing import Any

from stockade.model.errors import StockadeError
from stockade.remote_workspace.attachment import Attachment

Message = dict[str, Any]

_GATHER_SECONDS = 0.1  # From a change on the host to its round, so that a save of several steps crosses as one.
_LOOK_SECONDS = 0.5  # Between two looks at the sandbox's folder, of whose changes nothing tells...
_QUIET_SECONDS, _QUIET_LOOK_SECONDS = 60.0, 2.0  # ...and once it has long been quiet.
_RETRY_SECONDS = 5.0


class Clients:
    def __init__(self, attachment: Attachment, listener: socket.socket, first: socket.socket, is_leased: bool) -> None:
        """`is_leased`: the sandbox is deleted when the first client has gone."""
        self._attachment, self._listener, self._connected = attachment, listener, [first]
        self._lessee = first if is_leased else None

    def serve(self) -> None:
        attachment, watcher = self._attachment, self._attachment.session.watcher
        pause, active_at, looked_at = _LOOK_SECONDS, time.monotonic(), time.monotonic()
        while self._connected and not attachment.is_deleted:
            is_live = attachment.is_running and attachment.problem is None
            watched: list[Any] = [self._listener, *self._connected, *(watcher.descriptors if is_live else ())]
            patience = max(0, looked_at + pause - time.monotonic()) if attachment.is_running else None
            ready = select.select(watched, [], [], patience)[0]
            if asking := [each for each in ready if isinstance(each, socket.socket)]:
                self._attend(asking[0])
                pause, active_at = _LOOK_SECONDS, time.monotonic()
                continue
            time.sleep(_GATHER_SECONDS if ready else 0)
            began = time.monotonic()
            has_changed = attachment.round(is_thorough=False)
            looked_at = time.monotonic()
            active_at = looked_at if has_changed or ready else active_at
            pause = _QUIET_LOOK_SECONDS if looked_at - active_at > _QUIET_SECONDS else _LOOK_SECONDS
            pause = max(pause, min(_RETRY_SECONDS, (1 if has_changed else 4) * (looked_at - began)))
            pause = _RETRY_SECONDS if attachment.problem else pause

    def _attend(self, client: socket.socket) -> None:
        if client is self._listener:
            return self._connected.append(client.accept()[0])
        if (request := receive(client)) is not None:
            return send(client, self._answer(request))
        self._connected.remove(client)
        client.close()
        if client is self._lessee:
            with contextlib.suppress(StockadeError):
                self._attachment.end("delete")

    def _answer(self, request: Message) -> Message:
        attachment, since = self._attachment, request.get("since", sys.maxsize)
        try:
            if request["action"] == "sync":
                attachment.round(is_thorough=True, also=request.get("also", ()))
            elif request["action"] in ("stop", "delete"):
                since = attachment.session.ledger.mark
                attachment.end(request["action"])
                if attachment.is_deleted:  # So that the next sandbox finds the copy.
                    attachment.detach()
        except StockadeError as error:
            return failure(error)
        return {**attachment.summary(since)._asdict(), "warnings": []}


def failure(error: StockadeError) -> Message:
    return {"code": error.code, "message": str(error)}


def receive(client: socket.socket) -> Message | None:
    """A client sends one at a time. None if it has gone."""
    with contextlib.suppress(OSError, ValueError), client.makefile("rb") as lines:
        return dict(json.loads(lines.readline()))
    return None


def send(client: socket.socket, message: Message) -> None:
    with contextlib.suppress(OSError):
        client.sendall(json.dumps(message).encode() + b"\n")
