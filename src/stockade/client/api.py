"""The client of the server's API, local or remote. The command, `Sandbox` and `AsyncSandbox` all
make their calls here.
"""

import json
import os
import time
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from stockade.client import http, local_server
from stockade.client.connection import Connection, ServerFrozen
from stockade.client.http import Body, Reply, Write, escape
from stockade.client.keywords import Server
from stockade.client.waiting import BLOCKING, Waiter, finish
from stockade.client.websocket import Framing, LibraryFraming, WebSocket
from stockade.install import home
from stockade.model import limits
from stockade.model.errors import InvalidInput, Unavailable, error_for
from stockade.model.text import quoted
from stockade.model.version import version

if TYPE_CHECKING:
    from stockade.client.remote_server import RemoteServer

Query = str | int | bool | list[str] | None

_JSON = "Connection: close\r\nContent-Type: application/json\r\n"
_FROM_A_PROXY = (502, 504)  # It cannot reach the server, or gets no answer.
_WEBSOCKET = (
    "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
    "Sec-WebSocket-Key: c3RvY2thZGUgY2xpZW50IQ==\r\n"
)


class ServerNotRunning(Unavailable):
    """No local server runs, and the call was one that starts none."""


def path(*parts: str) -> str:
    for part in parts:
        if not part or "/" in part:
            raise InvalidInput(f"{part!a} is not a name; names are not empty, and hold no /")
    return "/v1/" + "/".join(map(escape, parts))


class Api:
    """Calls one server's API, through one `Waiter`. `call` and `open` are the blocking forms of `acall` and `aopen`."""

    def __init__(
        self,
        warn: Callable[[str], None],
        server: str | None = None,
        token: str | None = None,
        waiter: Waiter = BLOCKING,
        framing: Callable[[Write], Framing] = LibraryFraming,
        roots: str | None = None,
    ) -> None:
        """By default, the server that the STOCKADE_ variables lead to."""
        self.warn, self.waiter, self._framing = warn, waiter, framing
        self.home = home.home_folder()
        self._remote = None
        self._compared = False
        self._alive_until = 0.0  # An answer to one probe stands for all the connections that are silent.
        if server := server or os.environ.get("STOCKADE_SERVER"):
            from stockade.client.remote_server import RemoteServer

            self._remote = RemoteServer(
                server, token or os.environ.get("STOCKADE_TOKEN"), roots or os.environ.get("STOCKADE_SERVER_CA") or None
            )

    @property
    def is_remote(self) -> bool:
        return self._remote is not None

    @property
    def remote(self) -> "RemoteServer":
        assert self._remote is not None
        return self._remote

    def using(self, waiter: Waiter) -> "Api":
        """The same server, with another way to wait."""
        twin = object.__new__(Api)
        vars(twin).update(vars(self), waiter=waiter)
        return twin

    def with_token(self, token: str) -> "Api":
        """The same remote server, for another caller. With an empty token, for a stranger."""
        twin = self.using(self.waiter)
        twin._remote = self.remote.with_token(token)
        return twin

    def call(self, method: str, target: str, body: object = None, /, *, start: bool = True, **query: Query) -> Any:
        return finish(self.acall(method, target, body, start=start, **query))

    def open(self, method: str, target: str, body: Body = b"", /, *, start: bool = True, **query: Query) -> Reply:
        return finish(self.aopen(method, target, body, start=start, **query))

    async def acall(
        self, method: str, target: str, body: object = None, /, *, start: bool = True, **query: Query
    ) -> Any:
        """JSON in and out."""
        with await self.aopen(method, target, as_body(body), start=start, **query) as reply:
            return await reply.json()

    async def aopen(
        self, method: str, target: str, body: Body = b"", /, *, start: bool = True, **query: Query
    ) -> Reply:
        """A successful reply, with its body unread. `start`: start the local server if none runs."""
        pairs = [
            f"{name}={escape(str(each))}"
            for name, value in query.items()
            for each in (value if isinstance(value, list) else [value])
            if each is not None
        ]
        target += "?" + "&".join(pairs) if pairs else ""
        return await self._checked(await self.send(method, target, body, start))

    async def upgrade(self, target: str) -> WebSocket:
        reply = await self._checked(await self.send("GET", target, headers=_WEBSOCKET))
        if reply.status != 101:
            reply.close()
            raise http.not_stockade()
        return WebSocket(reply, self._framing)

    async def send(self, method: str, target: str, body: Body = b"", start: bool = True, headers: str = _JSON) -> Reply:
        """Returns as soon as the request is out. `check` comes next."""
        head = self._head(method, target) + headers
        connection = await self._connect(start)
        connection.probe = self._is_alive
        return await http.send(connection, head, body)

    async def check(self, reply: Reply) -> None:
        """Wait for the reply's head, and raise the failure that it stands for."""
        await reply.read_head()
        self._compare(reply)
        if reply.status < 300:
            return
        try:
            failure = json.loads(await reply.body())
            error = error_for(failure["code"], failure["message"])
        except (ValueError, KeyError, TypeError):
            who = "the server, or a proxy before it," if self.is_remote else "the server"
            error = Unavailable(f"{who} failed with status {reply.status}; its log says why")
        raise error

    async def _checked(self, reply: Reply) -> Reply:
        try:
            await self.check(reply)
        except BaseException:
            reply.close()
            raise
        return reply

    def _head(self, method: str, target: str, needs_token: bool = True) -> str:
        if self._remote is None:
            return f"{method} {target} HTTP/1.1\r\nHost: localhost\r\n"
        return f"{method} {target} HTTP/1.1\r\n" + (self._remote.headers() if needs_token else self._remote.host_header)

    async def _connect(self, start: bool) -> Connection:
        if connection := await self._connect_if_running(self.waiter):
            return connection
        reach = local_server.start if start else local_server.await_start
        if connected := await self.waiter.offload(lambda: reach(self.home)):
            return Connection(connected, self.waiter)
        if local_server.is_locked(self.home):
            raise ServerFrozen
        raise ServerNotRunning(f"no server runs for {self.home}; any other command starts one")

    async def _connect_if_running(self, waiter: Waiter) -> Connection | None:
        if self._remote is not None:
            return await self._remote.connect(waiter)
        connected = local_server.connect(self.home)
        return None if connected is None else Connection(connected, waiter)

    async def _is_alive(self, waiter: Waiter) -> bool:
        if time.monotonic() < self._alive_until:
            return True
        try:
            if (connection := await self._connect_if_running(waiter)) is None:
                return False
            with await http.send(connection, self._head("GET", "/health", needs_token=False) + _JSON, b"") as reply:
                await reply.read_head()
        except Unavailable:
            return False
        if reply.status in _FROM_A_PROXY:
            return False
        self._alive_until = time.monotonic() + limits.QUIET_SECONDS / 2
        return True

    def _compare(self, reply: Reply) -> None:
        """Warn, once, of a server that is not the one that this client would have started."""
        theirs = reply.headers.get("stockade-version")
        if self._compared or (theirs is None and reply.status >= 300):  # That may be a proxy's reply.
            return
        self._compared = True
        restart = "run `stockade server stop` and then this command again"
        if theirs != version():
            self.warn(
                f"the server is {'an earlier version' if theirs is None else f'version {quoted(theirs)}'} of Stockade, "
                f"and this is {version()}; {'install the same on both' if self.is_remote else restart}"
            )
        if header := reply.headers.get("stockade-variables"):
            given, ours = json.loads(header), home.comparable(home.server_variables())
            if differing := [name for name in home.SERVER_VARIABLES if given.get(name) != ours.get(name)]:
                self.warn(
                    f"the running server was started with another {', '.join(differing)}, and keeps to its own; "
                    f"to change that, {restart}"
                )


def as_body(value: object) -> bytes:
    try:
        body = b"" if value is None else json.dumps(value, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise InvalidInput("an argument, variable or path is not UTF-8; pass such bytes in a file") from None
    if len(body) > limits.REQUEST_BYTES:
        raise InvalidInput(f"the request is over {limits.REQUEST_BYTES} bytes; put large input in a file")
    return body


def api_for(waiter: Waiter, given: Server) -> Api:
    def warn(text: str) -> None:
        warnings.warn(f"stockade: {text}", stacklevel=2)

    return Api(warn, given.get("server"), given.get("token"), waiter)
