"""Calls in both directions between the server and a worker, with descriptors.

Each message lies in a memory file, and the packet on the socket only carries descriptors. So a message of any
size is sent whole or not at all, and a peer that has stopped reading cannot block the sender.
"""

import asyncio
import contextlib
import inspect
import itertools
import logging
import os
import socket
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from stockade.model import limits
from stockade.model.errors import StockadeError, Unavailable

log = logging.getLogger(__name__)

_MESSAGE_BYTES = 64 * limits.MIB
_DESCRIPTORS = 16
_RESULT, _ERROR = "=", "!"


class Answer(NamedTuple):
    value: Any
    descriptors: list[int]


class Codec(NamedTuple):
    encode: Callable[[Any], bytes]
    decode: Callable[[bytes], Any]


class Channel:
    def __init__(
        self,
        peer: socket.socket,
        codec: Codec,
        handlers: Mapping[str, Callable[..., Any]],
        on_close: Callable[[], None],
    ) -> None:
        """A handler gets the call's arguments, then its descriptors if any. It may return a socket."""
        self._peer, self._codec, self._handlers, self._on_close = peer, codec, handlers, on_close
        self._loop = asyncio.get_running_loop()
        self._numbers = itertools.count()
        self._calls: dict[int, asyncio.Future[Answer]] = {}
        self._answering: set[asyncio.Task[None]] = set()
        self._unsent: deque[list[int]] = deque()
        self.is_open = True
        peer.setblocking(False)
        self._loop.add_reader(peer.fileno(), self._receive)

    def call(self, name: str, *arguments: object, descriptors: Sequence[int] = ()) -> asyncio.Future[Answer]:
        """Calls arrive in the order in which they were made. The future fails with Unavailable."""
        future: asyncio.Future[Answer] = self._loop.create_future()
        future.add_done_callback(lambda _: future.cancelled() or future.exception())  # Nobody has to wait for it.
        if self.is_open:
            self._calls[number := next(self._numbers)] = future
            self._send([number, name, arguments], descriptors)
        else:
            future.set_exception(Unavailable("the other process has ended"))
        return future

    def close(self) -> None:
        if not self.is_open:
            return
        self.is_open = False
        self._loop.remove_reader(self._peer.fileno())
        self._loop.remove_writer(self._peer.fileno())
        self._peer.close()
        while self._unsent:
            _close_all(self._unsent.pop())
        for future in self._calls.values():
            if not future.done():
                future.set_exception(Unavailable("the other process has ended"))
        self._on_close()

    def _send(self, message: object, descriptors: Sequence[int] = ()) -> None:
        if not self.is_open:
            return
        try:
            with open(os.memfd_create("message"), "wb") as file:
                file.write(self._codec.encode(message))
                self._unsent.append([os.dup(each) for each in (file.fileno(), *descriptors)])
        except OSError:  # A peer that has missed a message cannot be relied on.
            return self.close()
        self._flush()

    def _flush(self) -> None:
        try:
            while self._unsent:
                socket.send_fds(self._peer, [b"."], self._unsent[0])
                _close_all(self._unsent.popleft())
        except BlockingIOError:
            self._loop.add_writer(self._peer.fileno(), self._flush)
        except OSError:
            self.close()
        else:
            self._loop.remove_writer(self._peer.fileno())

    def _receive(self) -> None:
        try:
            _, received, _, _ = socket.recv_fds(self._peer, 1, _DESCRIPTORS)
        except BlockingIOError:
            return
        except OSError:
            return self.close()
        if not received:
            return self.close()
        for each in received:
            os.set_inheritable(each, False)
        try:
            size = min(os.fstat(received[0]).st_size, _MESSAGE_BYTES)
            number, name, body = self._codec.decode(os.pread(received[0], size, 0))
            self._dispatch(number, name, body, received[1:])
        except Exception:  # The channel's outer edge: a peer that we could not follow is dropped.
            log.exception("a call between the server and a worker failed")
            self.close()
        finally:
            os.close(received[0])

    def _dispatch(self, number: int, name: str, body: Any, descriptors: list[int]) -> None:
        if name in (_RESULT, _ERROR):
            future = self._calls.pop(number)
            if future.done():
                _close_all(descriptors)
            elif name == _ERROR:
                future.set_exception(Unavailable(str(body)))
            else:
                future.set_result(Answer(body, descriptors))
        elif inspect.iscoroutine(result := self._handlers[name](*body, *([descriptors] if descriptors else []))):
            self._answering.add(task := self._loop.create_task(self._answer_later(number, result)))
            task.add_done_callback(self._answering.discard)
        else:
            self._send([number, _RESULT, result])

    async def _answer_later(self, number: int, pending: Any) -> None:
        try:
            result = await pending
        except StockadeError as error:
            return self._send([number, _ERROR, str(error)])
        except Exception:  # The call's outer edge.
            log.exception("a call between the server and a worker failed")
            return self._send([number, _ERROR, "an internal error; see the server's log"])
        if isinstance(result, socket.socket):
            with result:
                return self._send([number, _RESULT, None], [result.fileno()])
        self._send([number, _RESULT, result])


def _close_all(descriptors: Sequence[int]) -> None:
    for each in descriptors:
        with contextlib.suppress(OSError):
            os.close(each)
