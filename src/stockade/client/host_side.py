"""Starts and talks to the process that keeps a folder of this machine in step with a remote server's sandbox.

One process serves a sandbox, for as long as any client is connected to it. Its code is `stockade.remote_workspace`.
"""

import contextlib
import json
import os
import socket
import sys
import weakref
from collections.abc import Callable, Coroutine, Iterator
from typing import Any

from stockade.client.api import Api, path
from stockade.client.connection import Connection
from stockade.client.waiting import Waiter
from stockade.install.home import make_home
from stockade.model.errors import InvalidInput, NotFound, StockadeError, Unavailable, error_for

Message = dict[str, Any]
WriteBack = Callable[[], Coroutine[Any, Any, list[str]]]  # Returns notices.

_INHERITED = """PATH HOME PYTHONPATH XDG_CONFIG_HOME GIT_CONFIG_GLOBAL GIT_CONFIG_SYSTEM GIT_CONFIG_NOSYSTEM
SSL_CERT_FILE SSL_CERT_DIR""".split()
_OPTIONS = ("workspace", "read_only", "hide", "writable_git", "review", "write_back", "reveal")
_TRIES = 3
_NAMED_VARIABLES = 4  # A notice names fewer.


class _Ended(Unavailable):
    def __init__(self) -> None:
        super().__init__("the process that serves the workspace has ended; see remote-folders/log in STOCKADE_HOME")


class HostSide:
    """Of one sandbox. It attaches when it is first asked, and again if the process has been killed."""

    def __init__(self, api: Api, sandbox_id: str) -> None:
        self._api, self.sandbox_id = api, sandbox_id
        self._held: list[Connection] = []
        weakref.finalize(self, _close, self._held)

    @classmethod
    def of(cls, api: Api, sandbox_id: str) -> "HostSide | None":
        """None unless the sandbox's workspace is on this machine, and its server on another."""
        if not (api.is_remote and is_known(api.home, sandbox_id)):
            return None
        return _leased.get(sandbox_id) or cls(api, sandbox_id)

    @classmethod
    async def named(cls, api: Api, name: str) -> "HostSide | None":
        if not (api.is_remote and os.path.isdir(state_folder(api.home))):
            return None
        return cls.of(api, (await api.acall("GET", path("sandboxes", name)))["id"])

    async def sync(self, waiter: Waiter, since: int = sys.maxsize) -> Message:
        """Returns when both sides have what the other had at the call: a `mark`, and a `line` on what came since."""
        try:
            return await self._ask(waiter, {"action": "sync", "since": since})
        except StockadeError as error:
            return {"mark": 0, "line": f"workspace: its changes wait in the sandbox: {error}", "unbound": []}

    async def before_command(self, waiter: Waiter, request: Message) -> tuple[Message, WriteBack]:
        """The request for `exec`, and what to call when the command has ended."""
        before = await self.sync(waiter)

        async def write_back() -> list[str]:
            return [line] if (line := (await self.sync(waiter, before["mark"]))["line"]) else []

        return {**request, "unbound": before["unbound"][:_NAMED_VARIABLES]}, write_back

    async def end(self, waiter: Waiter, step: str) -> str | None:
        """Stops or deletes the sandbox, after a last round. Returns a line on that."""
        try:
            line: str | None = (await self._ask(waiter, {"action": step}))["line"]
        finally:
            if step == "delete":
                self.detach()
        return line

    def detach(self) -> None:
        _leased.pop(self.sandbox_id, None)
        _close(self._held)

    async def ask_attached(self, request: Message) -> Message:
        """For a single thread, which may since have lost the right to connect."""
        if not self._held:
            await self._attach(self._api.waiter)
        return await _converse(self._held[0], request)

    async def _ask(self, waiter: Waiter, request: Message) -> Message:
        """On a connection of its own, so that threads and tasks can ask at once, and can be cancelled."""
        for _ in range(_TRIES):
            with contextlib.suppress(_Ended):
                if not self._held:
                    await self._attach(waiter)
                if (connected := connect(self._api.home, self.sandbox_id)) is not None:
                    with contextlib.closing(_connection(connected, waiter)) as connection:
                        return await _converse(connection, request)
            _close(self._held)
            request = {**request, "since": 0} if request.get("since", sys.maxsize) != sys.maxsize else request
        raise _Ended

    async def _attach(self, waiter: Waiter) -> None:
        while True:
            connected = connect(self._api.home, self.sandbox_id)
            connection = _connection(connected or await waiter.offload(lambda: _start(self._api)), waiter)
            with contextlib.ExitStack() as unless_attached:
                unless_attached.callback(connection.close)
                request = {"action": "attach", "id": self.sandbox_id, "login": self._api.remote.login}
                if not (await _converse(connection, request)).get("is_served"):
                    unless_attached.pop_all()
                    return self._held.append(connection)


class NewHostSide:
    """From before a sandbox's creation until its files have been sent."""

    def __init__(self, api: Api, request: Message) -> None:
        self._api, self._options = api, {name: request[name] for name in _OPTIONS if name in request}
        self._connection: Connection | None = None

    async def check(self) -> Message:
        """What the request for the sandbox must say."""
        self._connection = _connection(await self._api.waiter.offload(lambda: _start(self._api)), self._api.waiter)
        self._options |= await _converse(self._connection, {"action": "check", "options": self._options})
        return {**self._options, "client_workspace": True}

    async def fill(self, view: Message, is_leased: bool) -> HostSide:
        """A leased sandbox stays attached until its deletion."""
        assert self._connection is not None
        request = {"action": "attach", "id": view["id"], "name": view["name"], "options": self._options}
        answer = await _converse(self._connection, {**request, "login": self._api.remote.login, "is_leased": is_leased})
        side = HostSide(self._api, view["id"])
        side._held.append(self._connection)
        self._connection = None
        if is_leased:
            _leased[view["id"]] = side
        for warning in answer["warnings"]:
            self._api.warn(warning)
        return side

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()


async def command(api: Api, action: str, folder: str | None, sandbox: str | None, paths: list[str]) -> Message:
    """One of the user's commands on a workspace."""
    if not os.path.isdir(state_folder(api.home)):
        raise NotFound("no remote sandbox has had a workspace on this machine; start one with --workspace")
    request = {"action": action, "folder": folder, "sandbox": sandbox, "paths": paths, "login": api.remote.login}
    with contextlib.closing(_connection(await api.waiter.offload(lambda: _start(api)), api.waiter)) as connection:
        answer = await _converse(connection, request)
    for warning in answer["warnings"]:
        api.warn(warning)
    return answer


def state_folder(home: str) -> str:
    return f"{home}/remote-folders"


def sockets_folder(home: str) -> str:
    return f"{state_folder(home)}/sockets"


def is_known(home: str, sandbox_id: str) -> bool:
    places = os.listdir(top) if os.path.isdir(top := state_folder(home)) else []
    return any(os.path.exists(f"{top}/{each}/sandboxes/{sandbox_id}") for each in places)


@contextlib.contextmanager
def socket_address(home: str, sandbox_id: str) -> Iterator[str]:
    """Short enough for a Unix socket, however long the home's path is."""
    folder = os.open(sockets_folder(home), os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{sandbox_id}"
    finally:
        os.close(folder)


def connect(home: str, sandbox_id: str) -> socket.socket | None:
    with (
        contextlib.suppress(OSError),
        socket.socket(socket.AF_UNIX) as new,
        socket_address(home, sandbox_id) as address,
    ):
        new.connect(address)
        return new.dup()
    return None


def _start(api: Api) -> socket.socket:
    """The token goes through the socket, so that no program which the process runs inherits it."""
    import subprocess

    if sys.platform != "linux":
        raise InvalidInput("--workspace needs Linux on this machine too; use `stockade sandbox cp` or --volume")
    os.makedirs(top := state_folder(make_home(api.home)), 0o700, exist_ok=True)
    env = {name: os.environ[name] for name in _INHERITED if name in os.environ} | {"STOCKADE_HOME": api.home}
    if api.remote.token_file:
        env["STOCKADE_TOKEN_FILE"] = api.remote.token_file
    ours, theirs = socket.socketpair()
    with ours, theirs, open(f"{top}/log", "ab") as log:
        argv = [sys.executable, "-P", "-m", "stockade.remote_workspace"]
        subprocess.run(argv, stdin=theirs.fileno(), stdout=log, stderr=log, cwd="/", env=env, start_new_session=True)
        return ours.dup()


def _connection(connected: socket.socket, waiter: Waiter) -> Connection:
    async def is_alive(_: Waiter) -> bool:  # It bounds its own waits.
        return True

    connection = Connection(connected, waiter)
    connection.probe = is_alive
    return connection


async def _converse(connection: Connection, request: Message) -> Message:
    connection.queue(json.dumps(request).encode() + b"\n")
    line = bytearray()
    with contextlib.suppress(Unavailable):
        await connection.flush()
        while not line.endswith(b"\n") and (piece := await connection.receive()):
            line += piece
    if not line.endswith(b"\n"):
        raise _Ended
    answer: Message = json.loads(line)
    if "code" in answer:
        raise error_for(answer["code"], answer["message"])
    return answer


def _close(connections: list[Connection]) -> None:
    """Only this process's copy of each: a forked child must not end its parent's."""
    while connections:
        connections.pop().disown()


def _disown_leased() -> None:
    for side in list(_leased.values()):
        side.detach()


_leased: dict[str, HostSide] = {}
os.register_at_fork(after_in_child=_disown_leased)
