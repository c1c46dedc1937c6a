"""Remote procedure calls, in both directions, between the server and a proxy process (a worker or a gateway)."""

import asyncio
import contextlib
import inspect
import io
import itertools
import json
import logging
import os
import pickle
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from stockade.model import limits
from stockade.model.errors import StockadeError, Unavailable

log = logging.getLogger(__name__)

MESSAGE_BYTES = 64 * limits.MIB
_RESULT, _ERROR, _WITHDRAWN = "=", "!", "-"
_WITHDRAWABLE = frozenset({"ask", "admit"})  # These end with their caller's interest. Others are carried through.

Handlers = Mapping[str, Callable[..., Any]]


class Answer(NamedTuple):
    """The result of a call, with the file descriptors that came with it."""

    value: Any
    descriptors: list[int]


class Codec(NamedTuple):
    """How one end of a channel serialises what it sends, and parses what it receives."""

    encode: Callable[[Any], bytes]
    decode: Callable[[bytes], Any]


# What a worker or a gateway sends is never unpickled: it may have been taken over.
FOR_THE_SERVER = Codec(pickle.dumps, json.loads)
TO_THE_SERVER = Codec(lambda message: json.dumps(message).encode(), pickle.loads)


class Channel(ABC):
    """One end of an RPC connection: it matches replies to calls, and runs handlers. Subclasses carry the bytes."""

    def __init__(self, codec: Codec, handlers: Handlers, on_close: Callable[[], None]) -> None:
        """A handler gets the call's arguments, then its descriptors if any. It may return a socket or a file."""
        self._codec, self._handlers, self._on_close = codec, handlers, on_close
        self._loop = asyncio.get_running_loop()
        self._numbers = itertools.count()
        self._calls: dict[int, asyncio.Future[Answer]] = {}
        self._answering: set[asyncio.Task[None]] = set()
        self._withdrawable: dict[int, asyncio.Task[None]] = {}
        self.is_open = True

    @abstractmethod
    def _transmit(self, message: bytes, descriptors: Sequence[int]) -> None: ...

    @abstractmethod
    def _hang_up(self) -> None: ...

    def call(self, name: str, *arguments: object, descriptors: Sequence[int] = ()) -> asyncio.Future[Answer]:
        """Calls arrive in the order in which they were made. The future fails with Unavailable."""
        future: asyncio.Future[Answer] = self._loop.create_future()
        future.add_done_callback(lambda _: future.cancelled() or future.exception())  # Nobody has to wait for it.
        if self.is_open:
            self._calls[number := next(self._numbers)] = future
            self._send([number, name, arguments], descriptors)
            if name in _WITHDRAWABLE:
                future.add_done_callback(
                    lambda _: self._send([number, _WITHDRAWN, None]) if future.cancelled() else None
                )
        else:
            future.set_exception(Unavailable("the other process has ended"))
        return future

    async def call_for_descriptor(self, name: str, *arguments: object) -> int:
        call = self.call(name, *arguments)
        try:
            return (await call).descriptors[0]
        except asyncio.CancelledError:
            if not call.cancelled() and call.exception() is None:  # The answer had just come.
                close_all(call.result().descriptors)
            raise

    def close(self) -> None:
        if not self.is_open:
            return
        self.is_open = False
        self._hang_up()
        for task in self._withdrawable.values():
            task.cancel()
        for future in self._calls.values():
            if not future.done():
                future.set_exception(Unavailable("the other process has ended"))
        self._on_close()

    def _send(self, message: object, descriptors: Sequence[int] = ()) -> None:
        if self.is_open:
            self._transmit(self._codec.encode(message), descriptors)

    def _take(self, message: bytes, descriptors: list[int]) -> None:
        try:
            number, name, body = self._codec.decode(message)
            self._dispatch(number, name, body, descriptors)
        except Exception:  # The channel's outer edge: a peer that we could not follow is dropped.
            log.exception("a call between the server and a worker failed")
            self.close()

    def _dispatch(self, number: int, name: str, body: Any, descriptors: list[int]) -> None:
        if name in (_RESULT, _ERROR):
            future = self._calls.pop(number)
            if future.done():
                close_all(descriptors)
            elif name == _ERROR:
                future.set_exception(Unavailable(str(body)))
            else:
                future.set_result(Answer(body, descriptors))
        elif name == _WITHDRAWN:
            if (task := self._withdrawable.get(number)) and task.cancel():
                self._send([number, _ERROR, "withdrawn"])
        elif inspect.iscoroutine(result := self._handlers[name](*body, *([descriptors] if descriptors else []))):
            self._answering.add(task := self._loop.create_task(self._answer_later(number, result)))
            task.add_done_callback(self._answering.discard)
            if name in _WITHDRAWABLE:
                self._withdrawable[number] = task
                task.add_done_callback(lambda _: self._withdrawable.pop(number, None))
                task.add_done_callback(lambda _: result.close())  # It may never have begun.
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
        if isinstance(result, socket.socket | io.IOBase):
            with result:
                return self._send([number, _RESULT, None], [result.fileno()])
        self._send([number, _RESULT, result])


def close_all(descriptors: Sequence[int]) -> None:
    for each in descriptors:
        with contextlib.suppress(OSError):
            os.close(each)
