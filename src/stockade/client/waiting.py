"""How a call waits. The client is written once, as coroutines, and each of its waits goes through a `Waiter`.

The waiter here blocks the thread, so a coroutine under it never suspends, and `finish` runs it with no event loop.
That serves the command and `Sandbox`. `AsyncSandbox` has the waiter in `event_loop.py`. Importing asyncio would take
the start of `run` and `exec` from 133 to 244 million instructions (cachegrind, Python 3.11).
"""

import select
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


def finish(call: Coroutine[Any, Any, T]) -> T:
    """The result of a coroutine whose waiter blocks."""
    try:
        call.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    call.close()
    raise RuntimeError("a blocking call was made on a connection that belongs to an event loop")


class Waiter:
    """The ways in which the client waits. This base class blocks the calling thread."""

    cancellation: tuple[type[BaseException], ...] = ()  # What a wait raises when its caller has been cancelled.

    async def ready(self, descriptor: int, writing: bool, seconds: float) -> bool:
        """Until a socket can be written, or read. False if the time ran out."""
        poll = select.poll()
        poll.register(descriptor, select.POLLOUT if writing else select.POLLIN)
        return bool(poll.poll(1000 * seconds))

    async def pause(self) -> None:
        """Between two steps of a transfer that never has to wait: other tasks can run, and it can be cancelled."""

    async def woken(self, enlist: Callable[[Callable[[], None]], None]) -> None:
        """Until the function that `enlist` is given has been called."""
        event = threading.Event()
        enlist(event.set)
        event.wait()

    async def offload(self, work: Callable[[], T]) -> T:
        """For a short step that has no asynchronous form, such as reading a file or resolving a name."""
        return work()

    async def transfer(self, work: "Callable[[Waiter], None]") -> None:
        """For long work on the disk that makes blocking calls, with the waiter that it is given."""
        work(self)


BLOCKING = Waiter()
