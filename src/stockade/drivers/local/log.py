"""Stores the output of a local sandbox's main command, for `stockade sandbox logs`."""

import asyncio
import contextlib
import fcntl
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from stockade.drivers.local.files import room
from stockade.linux.descriptors import until_ready
from stockade.model import limits

T = TypeVar("T")

_files_thread = ThreadPoolExecutor(1)  # One, so that nothing reads or writes a log while its files rotate.


class Log:
    """One sandbox's log: two rotating files of bounded size."""

    def __init__(self, folder: Path) -> None:
        self._current, self._previous, self._pipe = folder / "log", folder / "log.1", folder / "log.pipe"

    async def append(self, data: bytes) -> None:
        await _in_order(lambda: self._append(data))

    async def read(self) -> bytes:
        return await _in_order(self._read)

    def _append(self, data: bytes) -> None:
        with contextlib.suppress(OSError):  # A full disk loses output, and does not stop the command.
            with self._current.open("ab") as file:
                file.write(data)
                size = file.tell()
            if size >= (limits.LOG_BYTES if room.available(self._current) > 0 else limits.LOG_BYTES_SCARCE):
                self._current.replace(self._previous)

    def _read(self) -> bytes:
        pieces = []
        for file in (self._previous, self._current):
            with contextlib.suppress(FileNotFoundError):
                pieces.append(file.read_bytes())
        return b"".join(pieces)

    def open_pipe(self) -> int:
        """Blocks. Open for reading and writing, so that the command gets no SIGPIPE while no server runs. It waits."""
        with contextlib.suppress(FileExistsError):
            os.mkfifo(self._pipe, 0o600)
        descriptor = os.open(self._pipe, os.O_RDWR | os.O_CLOEXEC)
        with contextlib.suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, limits.OUTPUT_TAIL_BYTES)
        return descriptor

    async def start_collecting(self) -> asyncio.Task[None]:
        """The task moves what is written to the pipe into the log, until it is cancelled."""
        collector = asyncio.create_task(self._collect(await _in_order(self.open_pipe)))
        await asyncio.sleep(0)  # A task that is cancelled before its first step would not close the pipe.
        return collector

    async def _collect(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        try:
            while True:
                await until_ready((descriptor,))
                await asyncio.sleep(await self._move(descriptor) / limits.LOG_BYTES_PER_SECOND)
        finally:
            try:
                await self._move(descriptor)
            finally:
                os.close(descriptor)

    async def _move(self, descriptor: int) -> int:
        try:
            data = os.read(descriptor, limits.OUTPUT_TAIL_BYTES)
        except BlockingIOError:
            return 0
        await self.append(data)
        return len(data)


async def _in_order(work: Callable[[], T]) -> T:
    """It is done even if the caller is cancelled."""
    return await asyncio.shield(asyncio.wrap_future(_files_thread.submit(work)))
