"""A command that runs in a sandbox, seen from outside."""

import json
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

from stockade.client.api import Api, as_body, path
from stockade.client.websocket import BINARY, TEXT, WebSocket
from stockade.model import limits
from stockade.model.errors import error_for

TIMED_OUT = 124


class Output(NamedTuple):
    stream: Literal["stdout", "stderr"]
    data: bytes


class Denial(NamedTuple):
    call: str
    reason: str
    fix: str


class ExecResult(NamedTuple):
    exit_code: int
    stdout: bytes
    stderr: bytes
    timed_out: bool
    oom_killed: bool
    truncated: bool
    denials: tuple[Denial, ...]
    notices: tuple[str, ...]


class Execution:
    """Iterate for the output as it comes. The other methods can be called from any thread."""

    def __init__(
        self, api: Api, sandbox: str, request: dict[str, Any], on_waiting: Callable[[str, str], None] | None = None
    ) -> None:
        self._on_waiting = on_waiting  # Gets the id of a question, and its call.
        body = as_body(request)
        self._socket = WebSocket(api.upgrade(path("sandboxes", sandbox, "exec")))
        self._end: dict[str, Any] | None = None
        self._is_closed = False
        self._unsent: deque[bytes | None] = deque()
        self._window = limits.STREAM_WINDOW
        self._input_moved = threading.Condition()
        try:
            self._socket.send(TEXT, body)
            for warning in _checked(self._socket.receive()[1])["warnings"]:
                api.warn(warning)
        except BaseException:
            self._socket.close()
            raise

    def __enter__(self) -> "Execution":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Output]:
        while self._end is None:
            kind, data = self._socket.receive()
            if kind == BINARY:
                yield Output("stdout" if data[0] == 1 else "stderr", data[1:])
            elif (message := _checked(data))["type"] == "read":
                self._send_input(message["bytes"])
            elif message["type"] == "waiting" and self._on_waiting is not None:
                self._on_waiting(message["id"], message["call"])
            elif message["type"] == "exit":
                self._end = message
                self.close()

    def wait(self, max_output: int = limits.RESULT_BYTES) -> ExecResult:
        """With the output that was not iterated over: up to `max_output` bytes from the start of each stream."""
        kept, truncated = {"stdout": bytearray(), "stderr": bytearray()}, False
        for stream, data in self:
            room = max_output - len(kept[stream])
            kept[stream] += data[:room]
            truncated = truncated or len(data) > room
        end = self._end
        assert end is not None
        return ExecResult(
            TIMED_OUT if end["timed_out"] else end["exit_code"],
            bytes(kept["stdout"]),
            bytes(kept["stderr"]),
            end["timed_out"],
            end["oom_killed"],
            truncated,
            tuple(Denial(each["call"], each["reason"], each["fix"]) for each in end["denials"]),
            tuple(end["notices"]),
        )

    def write(self, data: bytes | str) -> None:
        """Does not wait. What the command is not ready for goes out while the output is being read."""
        data = data.encode() if isinstance(data, str) else data
        self._unsent.extend(data[at : at + limits.STREAM_CHUNK] for at in range(0, len(data), limits.STREAM_CHUNK))
        self._send_input()

    def drain(self) -> bool:
        """Wait until what was written has gone out, while another thread reads. False if the command has ended."""
        with self._input_moved:
            self._input_moved.wait_for(lambda: self._is_closed or not self._unsent)
        return not self._is_closed

    def close_stdin(self) -> None:
        self._unsent.append(None)
        self._send_input()

    def signal(self, number: int) -> None:
        self._control(type="signal", number=int(number))

    def resize(self, rows: int, columns: int) -> None:
        self._control(type="resize", size=[rows, columns])

    def kill(self) -> None:
        """The command, and every process that it started."""
        self._control(type="kill")

    def close(self) -> None:
        """Kills the command if it still runs."""
        if self._end is None:
            self.kill()
        self._socket.close()
        with self._input_moved:
            self._is_closed = True
            self._input_moved.notify_all()

    def _control(self, **message: object) -> None:
        self._socket.send(TEXT, json.dumps(message).encode())

    def _send_input(self, read: int = 0) -> None:
        with self._input_moved:
            self._window += read
            while self._unsent and self._window >= len(self._unsent[0] or b""):
                if (piece := self._unsent.popleft()) is None:
                    self._control(type="eof")
                else:
                    self._window -= len(piece)
                    self._socket.send(BINARY, piece)
            self._input_moved.notify_all()


def _checked(data: bytes) -> dict[str, Any]:
    message: dict[str, Any] = json.loads(data)
    if message["type"] == "error":
        raise error_for(message["code"], message["message"])
    return message
