"""A busybox shell in the sandbox, for the mirror. It has the agent's privileges, so the agent can forge its answers."""

import contextlib
import os
import queue
import shlex
import threading
from collections.abc import Callable
from typing import IO

from stockade.client.api import Api
from stockade.client.execution import Execution
from stockade.model import limits
from stockade.model.errors import StockadeError, Unavailable
from stockade.model.spec import WORKSPACE

_WAITING_PIECES = 16


class Broken(Unavailable):
    """The shell is of no more use, and another must be opened."""


class Shell:
    """In a script, `$0` is busybox, and the working folder is the workspace."""

    def __init__(self, api: Api, sandbox_id: str) -> None:
        self._execution = Execution(api, sandbox_id, {"command": [], "mirror": True})
        self._pieces: queue.Queue[bytes] = queue.Queue(_WAITING_PIECES)
        self._cause = "the shell that copies them was ended in the sandbox"
        self._is_closed = False
        threading.Thread(target=self._listen, daemon=True).start()

    def close(self) -> None:
        self._is_closed = True
        self._execution.close()

    def ask(self, script: str, most: int, given: IO[bytes] | None = None) -> bytes:
        answer = bytearray()
        self.run(script, most, answer.extend, given)
        return bytes(answer)

    def run(self, script: str, most: int, take: Callable[[bytes], object], given: IO[bytes] | None = None) -> None:
        """`take` gets at most `most` bytes. The script must read all that it is `given`. Raises Broken."""
        end = os.urandom(16).hex().encode()
        # In braces, so that a script which arrives in part does nothing.
        text = os.fsencode(f"{{ cd {WORKSPACE} || exit\n{script}\n}} 2>/dev/null; printf %s {end.decode()}")
        size = most + (os.fstat(given.fileno()).st_size if given else 0)
        watchdog = threading.Timer(limits.MIRROR_SILENT_SECONDS + size / limits.MIRROR_LEAST_RATE, self._give_up)
        watchdog.daemon = True
        watchdog.start()
        try:
            self._execution.write(b"%d\n%b" % (len(text), text))
            while given and (piece := given.read(limits.STREAM_WINDOW)) and self._drain():
                self._execution.write(piece)
            self._read_until(end, most, take)
        except BaseException:
            self.close()
            raise
        finally:
            watchdog.cancel()

    def _drain(self) -> bool:
        silence = threading.Timer(limits.MIRROR_SILENT_SECONDS, self._give_up)
        silence.daemon = True
        silence.start()
        try:
            return self._execution.drain()
        finally:
            silence.cancel()

    def _read_until(self, end: bytes, most: int, take: Callable[[bytes], object]) -> None:
        unread = b""
        while not unread.endswith(end):
            try:
                piece = b"" if self._is_closed and self._pieces.empty() else self._next_piece()
            except queue.Empty:
                self._give_up()
                continue
            if not piece:
                raise Broken(self._cause)
            unread += piece
            if (most := most - len(ready := unread[: -len(end)])) < 0:
                raise Broken("the sandbox sent more than it was asked for")
            take(ready)
            unread = unread[-len(end) :]

    def _next_piece(self) -> bytes:
        return self._pieces.get(timeout=limits.MIRROR_SILENT_SECONDS)

    def _give_up(self) -> None:
        self._cause = "the sandbox takes too long to answer"
        self.close()

    def _listen(self) -> None:
        try:
            for stream, data in self._execution:
                if stream == "stdout" and data:
                    self._hand_over(data)
        except (StockadeError, OSError, ValueError):
            if not self._is_closed:
                self._cause = "the connection to the server was lost"
        self.close()
        with contextlib.suppress(queue.Full):  # Then nobody is waiting.
            self._pieces.put_nowait(b"")

    def _hand_over(self, data: bytes) -> None:
        while not self._is_closed:
            with contextlib.suppress(queue.Full):
                return self._pieces.put(data, timeout=1)


def word(path: str) -> str:
    """A path in the workspace, as no program can take it for an option."""
    return shlex.quote(f"./{path}")
