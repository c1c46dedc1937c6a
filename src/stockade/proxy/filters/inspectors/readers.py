"""Runs the parsers of bodies: a small one's at once, and a large one's in a child process.

A thread would not do, since a parser holds the interpreter's lock. The child shares the body without a copy.
"""

import asyncio
import gc
import os
import pickle
import resource
import signal
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NoReturn, TypeVar

from stockade.model import limits
from stockade.wire.inspect.strict_json import Ambiguous, Effort, TakesLong, TooLarge

T = TypeVar("T")
Parser = Callable[[bytes, Effort], T]

_parents = ThreadPoolExecutor(limits.READERS, "reader")  # Each waits for one child.


class Reader:
    """One sandbox's. Its large bodies take turns."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()

    async def read(self, parser: Parser[T], data: bytes | bytearray) -> T:
        """Raises Ambiguous."""
        if len(data) <= limits.READ_AT_ONCE_BYTES:
            try:
                return parser(bytes(data), Effort(limits.READ_AT_ONCE_STEPS))
            except TakesLong:
                pass
        await self._turn.acquire()
        reading = asyncio.get_running_loop().run_in_executor(_parents, _in_child, parser, data)
        reading.add_done_callback(self._end_turn)
        return await asyncio.shield(reading)

    def _end_turn(self, reading: asyncio.Future[T]) -> None:
        """When the child has ended, even if its client has left before."""
        self._turn.release()
        if not reading.cancelled():
            reading.exception()


def _in_child(parser: Parser[T], data: bytes | bytearray) -> T:
    try:
        from_child, to_parent = os.pipe()
        with open(from_child, "rb") as pipe:
            try:
                if (child := os.fork()) == 0:
                    _answer(parser, data, to_parent)
            finally:
                os.close(to_parent)
            answer = pipe.read()
    except OSError as error:
        raise TooLarge(f"no process could be started to read so large a body: {error.strerror}") from None
    if os.waitpid(child, 0)[1]:
        raise TooLarge(f"the body could not be read within {limits.READER_SECONDS} seconds and the proxy's memory")
    found: T | Ambiguous = pickle.loads(answer)
    if isinstance(found, Ambiguous):
        raise found
    return found


def _answer(parser: Parser[T], data: bytes | bytearray, pipe: int) -> NoReturn:
    try:
        gc.disable()
        # A connection that the parent closes must end then.
        os.closerange(0, pipe)
        os.closerange(pipe + 1, resource.getrlimit(resource.RLIMIT_NOFILE)[0])
        signal.alarm(limits.READER_SECONDS)
        os.nice(10)
        try:
            answer: object = parser(bytes(data), Effort())
        except Ambiguous as error:
            answer = error
        with open(pipe, "wb") as file:
            pickle.dump(answer, file)
        os._exit(0)
    finally:
        os._exit(1)
