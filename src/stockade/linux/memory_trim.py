"""Frees the memory of ended sandboxes in the server and in proxy processes."""

import asyncio
import ctypes
import gc
import time

_SHARE_OF_TIME = 0.005  # At most. A collection stops the process, for longer the more it serves.
_LEAST_SECONDS = 1.0


class MemoryTrimmer:
    """Schedules a garbage collection, for cycles that hold secrets, and has the C library return free pages."""

    def __init__(self) -> None:
        self._trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # Only glibc has it.
        self._timer: asyncio.TimerHandle | None = None
        self._not_before = 0.0

    def soon(self) -> None:
        if self._timer is None:
            delay = max(self._not_before - time.monotonic(), _LEAST_SECONDS)
            self._timer = asyncio.get_running_loop().call_later(delay, self._collect)

    def _collect(self) -> None:
        self._timer, began = None, time.monotonic()
        gc.collect()
        if self._trim is not None:
            self._trim(0)
        self._not_before = began + (time.monotonic() - began) / _SHARE_OF_TIME
