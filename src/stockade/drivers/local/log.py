"""Stores the output of a local sandbox's main command, for `stockade sandbox logs`."""

import asyncio
import contextlib
import fcntl
import os
from pathlib import Path

from stockade.drivers.local.files import room
from stockade.linux.descriptors import until_ready
from stockade.model import limits


class Log:
    """One sandbox's log: two rotating files of bounded size."""

    def __init__(self, folder: Path) -> None:
        self._current, self._previous, self._pipe = folder / "log", folder / "log.1", folder / "log.pipe"

    def append(self, data: bytes) -> None:
        with contextlib.suppress(OSError):  # A full disk loses output, and does not stop the command.
            with self._current.open("ab") as file:
                file.write(data)
                size = file.tell()
            if size >= (limits.LOG_BYTES if room.available(self._current) > 0 else limits.LOG_BYTES_SCARCE):
                self._current.replace(self._previous)

    def read(self) -> bytes:
        pieces = []
        for file in (self._previous, self._current):
            with contextlib.suppress(FileNotFoundError):
                pieces.append(file.read_bytes())
        return b"".join(pieces)

    def open_pipe(self) -> int:
        """Open for reading and writing, so that the command gets no SIGPIPE while no server runs. It waits."""
        with contextlib.suppress(FileExistsError):
            os.mkfifo(self._pipe, 0o600)
        descriptor = os.open(self._pipe, os.O_RDWR | os.O_CLOEXEC)
        with contextlib.suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, limits.OUTPUT_TAIL_BYTES)
        return descriptor

    async def collect(self) -> None:
        """Move what is written to the pipe into the log, until cancelled."""
        descriptor = self.open_pipe()
        os.set_blocking(descriptor, False)
        try:
            while True:
                await until_ready((descriptor,))
                await asyncio.sleep(self._move(descriptor) / limits.LOG_BYTES_PER_SECOND)
        finally:
            self._move(descriptor)
            os.close(descriptor)

    def _move(self, descriptor: int) -> int:
        try:
            data = os.read(descriptor, limits.OUTPUT_TAIL_BYTES)
        except BlockingIOError:
            return 0
        self.append(data)
        return len(data)
