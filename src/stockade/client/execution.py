"""The client's side of `exec`: a running command's input, output and result, for the command and the SDK."""

import json
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from stockade.client.api import Api, as_body, path
from stockade.client.host_side import HostSide, WriteBack
from stockade.client.waiting import Waiter, finish
from stockade.client.websocket import BINARY, TEXT, WebSocket
from stockade.model import limits
from stockade.model.errors import error_for

TIMED_OUT = 124


class Output(NamedTuple):
    """A piece of a command's standard output or standard error."""

    stream: Literal["stdout", "stderr"]
    data: bytes


class Denial(NamedTuple):
    """A network call that was denied while a command ran, and what would allow it."""

    call: str
    reason: str
    fix: str


class ExecResult(NamedTuple):
    """How a command ended, with its output."""

    exit_code: int
    stdout: bytes
    stderr: bytes
    timed_out: bool
    oom_killed: bool
    truncated: bool
    denials: tuple[Denial, ...]
    notices: tuple[str, ...]
    sandbox_ended: bool = False


OnMessage = Callable[[dict[str, Any]], None]  # Gets what the server says beside a command's output and its end.

_REPLAY = 3


async def start(
    api: Api,
    sandbox: str,
    request: dict[str, Any],
    on_message: OnMessage | None = None,
    host_side: HostSide | None = None,
    route: str = "exec",
) -> "AsyncExecution":
    write_back = None
    if host_side is not None:
        request, write_back = await host_side.before_command(api.waiter, request)
    body = as_body(request)
    socket = await api.upgrade(path("sandboxes", sandbox, route))
    try:
        socket.queue(TEXT, body)
        for warning in _checked((await socket.receive())[1])["warnings"]:
            api.warn(warning)
    except BaseException:
        socket.close()
        raise
    is_lasting = route == "attach" or bool(request.get("lasting"))
    return AsyncExecution(socket, api.waiter, on_message or (lambda _: None), write_back, is_lasting)


class AsyncExecution:
    """`Execution`, for `async for` and `async with`. It speaks the protocol of docs/guides/api.md, for both."""

    def __init__(
        self, socket: WebSocket, waiter: Waiter, on_message: OnMessage, write_back: WriteBack | None, is_lasting: bool
    ) -> None:
        self._write_back, self._is_lasting = write_back, is_lasting
        self._socket, self._waiter, self._on_message = socket, waiter, on_message
        self._end: dict[str, Any] | None = None
        self._is_closed = False
        self._unsent: deque[bytes | None] = deque()  # None is the end of input.
        self._window = limits.STREAM_WINDOW
        self._draining: list[Callable[[], None]] = []  # Each wakes a caller of `drain`.
        self._input = threading.RLock()  # Of the four above. Nobody waits while holding it.

    async def __aenter__(self) -> "AsyncExecution":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def __aiter__(self) -> AsyncIterator[Output]:
        while output := await self._next_output():
            yield output

    async def wait(self, max_output: int = limits.RESULT_BYTES) -> ExecResult:
        kept, truncated = {"stdout": bytearray(), "stderr": bytearray()}, False
        while output := await self._next_output():
            room = max_output - len(kept[output.stream])
            kept[output.stream] += output.data[:room]
            truncated = truncated or len(output.data) > room
        assert self._end is not None
        return result_of(self._end, bytes(kept["stdout"]), bytes(kept["stderr"]), truncated)

    async def write(self, data: bytes | str) -> None:
        data = data.encode() if isinstance(data, str) else data
        self._queue_input([data[at : at + limits.STREAM_CHUNK] for at in range(0, len(data), limits.STREAM_CHUNK)])
        await self._socket.flush()

    async def drain(self) -> bool:
        def enlist(wake: Callable[[], None]) -> None:
            with self._input:
                self._draining.append(wake)
                self._queue_input()

        await self._waiter.woken(enlist)
        await self._socket.flush()
        return not self._is_closed

    async def close_stdin(self) -> None:
        self._queue_input([None])
        await self._socket.flush()

    async def signal(self, number: int) -> None:
        await self._control(type="signal", number=int(number))

    async def resize(self, rows: int, columns: int) -> None:
        await self._control(type="resize", size=[rows, columns])

    async def kill(self) -> None:
        await self._control(type="kill")

    async def close(self) -> None:
        """Never waits, so that it also works in a task that is being cancelled."""
        if self._end is None and not self._is_lasting:
            self._queue_control(type="kill")
        self._socket.close()
        self._is_closed = True
        self._queue_input()

    async def _next_output(self) -> Output | None:
        while self._end is None:
            kind, data = await self._socket.receive()
            if kind == BINARY and data[0] != _REPLAY:
                return Output("stdout" if data[0] == 1 else "stderr", data[1:])
            message: dict[str, Any] = {"type": "replay", "output": data[1:]} if kind == BINARY else _checked(data)
            if message["type"] == "read":
                self._queue_input(read=message["bytes"])
            elif message["type"] == "exit":
                self._end = message
                await self.close()
            else:
                self._on_message(message)
        if self._write_back is not None:
            self._end["notices"] += await self._write_back()
            self._write_back = None
        return None

    async def _control(self, **message: object) -> None:
        self._queue_control(**message)
        await self._socket.flush()

    def _queue_control(self, **message: object) -> None:
        self._socket.queue(TEXT, json.dumps(message).encode())

    def _queue_input(self, pieces: Sequence[bytes | None] = (), read: int = 0) -> None:
        """Hand the socket as much as the window allows, which grows by what the command has `read`."""
        with self._input:
            self._unsent += pieces
            self._window += read
            while self._unsent and self._window >= len(self._unsent[0] or b""):
                if (piece := self._unsent.popleft()) is None:
                    self._queue_control(type="eof")
                else:
                    self._window -= len(piece)
                    self._socket.queue(BINARY, piece)
            while self._draining and (self._is_closed or not self._unsent):
                self._draining.pop()()


class Execution:
    """A running command. Iterate for its output as it comes. The other methods can be called from any thread."""

    def __init__(
        self,
        api: Api,
        sandbox: str,
        request: dict[str, Any],
        on_message: OnMessage | None = None,
        host_side: HostSide | None = None,
        route: str = "exec",
    ) -> None:
        self._async = finish(start(api, sandbox, request, on_message, host_side, route))

    def __enter__(self) -> "Execution":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Output]:
        while output := finish(self._async._next_output()):
            yield output

    def wait(self, max_output: int = limits.RESULT_BYTES) -> ExecResult:
        """With the output that was not iterated over: up to `max_output` bytes from the start of each stream."""
        return finish(self._async.wait(max_output))

    def write(self, data: bytes | str) -> None:
        """Does not wait. What the command is not ready for goes out while the output is being read."""
        finish(self._async.write(data))

    def drain(self) -> bool:
        """Wait until what was written has gone out, while another thread reads. False if the command has ended."""
        return finish(self._async.drain())

    def close_stdin(self) -> None:
        finish(self._async.close_stdin())

    def signal(self, number: int) -> None:
        finish(self._async.signal(number))

    def resize(self, rows: int, columns: int) -> None:
        finish(self._async.resize(rows, columns))

    def kill(self) -> None:
        """The command, and every process that it started."""
        finish(self._async.kill())

    def close(self) -> None:
        """Kills the command if it still runs."""
        finish(self._async.close())


def result_of(end: dict[str, Any], stdout: bytes = b"", stderr: bytes = b"", truncated: bool = False) -> ExecResult:
    """Of a command's outcome, as the server sends it."""
    status = TIMED_OUT if end["timed_out"] else end["exit_code"]
    denials = tuple(Denial(each["call"], each["reason"], each["fix"]) for each in end["denials"])
    notices, has_ended = tuple(end["notices"]), end.get("sandbox_ended", False)  # The server may be older.
    return ExecResult(
        status, stdout, stderr, end["timed_out"], end["oom_killed"], truncated, denials, notices, has_ended
    )


def _checked(data: bytes) -> dict[str, Any]:
    message: dict[str, Any] = json.loads(data)
    if message["type"] == "error":
        raise error_for(message["code"], message["message"])
    return message
