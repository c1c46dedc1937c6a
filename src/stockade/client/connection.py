"""The client's socket to the server, which detects a frozen server without a time-out on the call itself.

A silent connection proves nothing: a command or a pull can be quiet for hours. So after some silence the server is
asked on a second connection whether it is alive, and the wait goes on for as long as it answers.
"""

import contextlib
import socket
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import TypeVar

from stockade.client.waiting import Waiter
from stockade.model import limits
from stockade.model.errors import Unavailable

T = TypeVar("T")
Probe = Callable[[Waiter], Awaitable[bool]]

_PIECE = 256 * limits.KIB
# Whether TLS has to write before it can go on. By name, because a local client never imports `ssl`.
_TLS_WAITS = {"SSLWantReadError": False, "SSLWantWriteError": True}


class ServerFrozen(Unavailable):
    """The server's socket is open, and the server does not answer."""

    def __init__(self, message: str = "") -> None:
        super().__init__(
            message
            or "the server does not answer; if that lasts, run `stockade server stop --force` on its machine, "
            "and the next command there starts another"
        )


def lost() -> Unavailable:
    return Unavailable("the connection to the server was lost; `stockade server status` shows whether it runs")


class Connection:
    """A non-blocking socket for one reader and any number of writers. A cancelled wait loses no bytes."""

    def __init__(self, connected: socket.socket, waiter: Waiter) -> None:
        self.waiter = waiter
        self.probe: Probe | None = None  # Says whether the server is alive. Without one, each wait is simply bounded.
        self._socket = connected
        self._socket.setblocking(False)
        self._unsent: deque[memoryview] = deque()
        self._using = threading.Lock()  # TLS takes one call at a time. Nobody waits while holding this.
        self._is_frozen = False

    async def receive(self) -> bytes:
        """Empty at the connection's orderly end."""
        await self.waiter.pause()
        try:
            return await self.when_ready(lambda: self._socket.recv(_PIECE), writing=False)
        except OSError:
            raise lost() from None

    def queue(self, data: bytes) -> None:
        if data:
            self._unsent.append(memoryview(data))

    async def flush(self) -> bool:
        """Send what is queued. False if the server has stopped reading: what is still to be received may say why."""
        try:
            if self._unsent:
                await self.when_ready(self._push, writing=True)
        except OSError:
            with self._using:
                self._unsent.clear()
            return False
        return True

    def close(self) -> None:
        """Never waits. What is queued goes out if there is room."""
        with self._using:
            with contextlib.suppress(OSError):
                self._push()
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)  # Wakes whoever waits on it.
            self._socket.close()

    def disown(self) -> None:
        """In a forked child: give up this copy of the socket, and leave the parent's open."""
        self._using = threading.Lock()  # Another thread may have held it.
        self._socket.close()

    async def when_ready(self, step: Callable[[], T], writing: bool) -> T:
        """Repeat a call on the socket until it no longer would block."""
        while True:
            try:
                with self._using:
                    descriptor = self._socket.fileno()
                    return step()
            except BlockingIOError:
                has_to_write = writing
            except OSError as error:
                if type(error).__name__ not in _TLS_WAITS:
                    raise
                has_to_write = _TLS_WAITS[type(error).__name__]
            await self._wait(descriptor, has_to_write)

    def _push(self) -> None:
        while self._unsent:
            if rest := self._unsent[0][self._socket.send(self._unsent[0]) :]:
                self._unsent[0] = rest
            else:
                self._unsent.popleft()

    async def _wait(self, descriptor: int, writing: bool) -> None:
        if self._is_frozen:  # Another thread or task has found that out.
            raise ServerFrozen
        heard = time.monotonic()
        seconds = limits.PROBE_SECONDS if self.probe is None else limits.QUIET_SECONDS
        while not await self.waiter.ready(descriptor, writing, seconds):
            is_alive = self.probe is not None and await self.probe(self.waiter)
            if self._socket.fileno() != descriptor:  # Closed meanwhile.
                return
            if is_alive:
                heard = time.monotonic()
            elif time.monotonic() - heard >= limits.PROBE_SECONDS:
                if await self.waiter.ready(descriptor, writing, 0):  # While we were asking.
                    return
                self._is_frozen = True
                raise ServerFrozen
