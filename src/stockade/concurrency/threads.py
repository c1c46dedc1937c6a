"""Runs blocking work in a new thread, not a pooled one, for callers whose work changes the thread's
state or may hang.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def start_thread(work: Callable[[], T]) -> Future[T]:
    result: Future[T] = Future()
    result.set_running_or_notify_cancel()

    def main() -> None:
        try:
            result.set_result(work())
        except BaseException as error:  # noqa: BLE001 - raised again in whoever takes the result.
            result.set_exception(error)

    threading.Thread(target=main, daemon=True).start()
    return result
