"""Calls to the server, local or remote."""

import json
import os
import socket
from collections.abc import Callable
from typing import Any

from stockade.client import local_server
from stockade.client.http import Body, Reply, escape
from stockade.model import home, limits
from stockade.model.errors import InvalidInput, Unavailable, error_for

Query = str | int | bool | list[str] | None

_WEBSOCKET = (
    "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
    "Sec-WebSocket-Key: c3RvY2thZGUgY2xpZW50IQ==\r\n"
)


class ServerNotRunning(Unavailable):
    pass


def path(*parts: str) -> str:
    for part in parts:
        if not part or "/" in part:
            raise InvalidInput(f"{part!a} is not a name; names are not empty, and hold no /")
    return "/v1/" + "/".join(map(escape, parts))


class Api:
    def __init__(self, warn: Callable[[str], None], server: str | None = None, token: str | None = None) -> None:
        """By default, the server that the STOCKADE_ variables lead to."""
        self.warn = warn
        self.home = home.home_folder()
        self._remote = None
        self._compared = False
        if server := server or os.environ.get("STOCKADE_SERVER"):
            from stockade.client.remote_server import RemoteServer

            self._remote = RemoteServer(server, token or os.environ.get("STOCKADE_TOKEN"))

    @property
    def is_remote(self) -> bool:
        return self._remote is not None

    def call(self, method: str, target: str, body: object = None, /, *, start: bool = True, **query: Query) -> Any:
        """JSON in and out."""
        with self.open(method, target, as_body(body), start=start, **query) as reply:
            return json.loads(reply.read() or "null")

    def open(self, method: str, target: str, body: Body = b"", /, *, start: bool = True, **query: Query) -> Reply:
        """A successful reply, unread. `start`: start the local server if none runs."""
        pairs = [
            f"{name}={escape(str(each))}"
            for name, value in query.items()
            for each in (value if isinstance(value, list) else [value])
            if each is not None
        ]
        target += "?" + "&".join(pairs) if pairs else ""
        return self._ask(method, target, "Connection: close\r\nContent-Type: application/json\r\n", body, start)

    def upgrade(self, target: str) -> Reply:
        """To a WebSocket."""
        return self._ask("GET", target, _WEBSOCKET, b"", True)

    def _ask(self, method: str, target: str, headers: str, body: Body, start: bool) -> Reply:
        headers += self._remote.headers if self._remote else "Host: localhost\r\n"
        reply = Reply(self._connect(start), f"{method} {target} HTTP/1.1\r\n{headers}", body)
        self._compare_variables(reply.headers.get("stockade-variables"))
        if reply.status < 300:
            return reply
        with reply:
            said = reply.read()
        try:
            failure = json.loads(said)
            error = error_for(failure["code"], failure["message"])
        except (ValueError, KeyError, TypeError):
            error = Unavailable(f"the server failed with status {reply.status}; its log says why")
        raise error

    def _connect(self, start: bool) -> socket.socket:
        if self._remote is not None:
            return self._remote.connect()
        if connection := local_server.connect(self.home):
            return connection
        if start:
            return local_server.start(self.home)
        if connection := local_server.await_start(self.home):
            return connection
        raise ServerNotRunning(f"no server runs for {self.home}; any other command starts one")

    def _compare_variables(self, header: str | None) -> None:
        if header is None or self._compared:
            return
        self._compared = True
        theirs, ours = json.loads(header), home.comparable(home.server_variables())
        if differing := [name for name in home.SERVER_VARIABLES if theirs.get(name) != ours.get(name)]:
            self.warn(
                f"the running server was started with another {', '.join(differing)}, and keeps to its own; "
                "to change that, run `stockade server stop` and then this command again"
            )


def as_body(value: object) -> bytes:
    try:
        body = b"" if value is None else json.dumps(value, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise InvalidInput("an argument, variable or path is not UTF-8; pass such bytes in a file") from None
    if len(body) > limits.REQUEST_BYTES:
        raise InvalidInput(f"the request is over {limits.REQUEST_BYTES} bytes; put large input in a file")
    return body
