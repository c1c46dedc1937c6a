"""Has a thread write the server's log, which is a file under STOCKADE_HOME, so that logging never waits for a disk."""

import contextlib
import logging
import queue
from collections.abc import Iterator
from logging.handlers import QueueHandler, QueueListener

from stockade.concurrency.threads import start_thread
from stockade.model import limits


@contextlib.contextmanager
def logging_in_background() -> Iterator[None]:
    root, lines = logging.getLogger(), queue.SimpleQueue[logging.LogRecord]()
    direct, queued = root.handlers, QueueHandler(lines)
    queued.addFilter(lambda _: lines.qsize() < limits.LOG_LINES_WAITING)
    writer = QueueListener(lines, *direct)
    writer.start()
    root.handlers = [queued]
    try:
        yield
    finally:
        with contextlib.suppress(TimeoutError):
            start_thread(writer.stop).result(limits.STOP_SECONDS)
        root.handlers = direct
