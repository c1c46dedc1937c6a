"""Exports audit records as JSON lines."""

import json
import os
import stat

from stockade.model.errors import InvalidInput
from stockade.server.audit.export.destination import NotDelivered
from stockade.server.store.records import Record, public

_STANDARD_OUTPUT = "/dev/stdout"


class Lines:
    """The `Destination` that appends to a file or to standard output."""

    name = "file"

    def __init__(self, file: str, what: str) -> None:
        self._file = file
        try:
            os.close(self._open())
        except OSError as error:
            fix = "name a plain file in a folder that exists"
            raise InvalidInput(f"{what}: cannot append to {file}: {error.strerror}; {fix}") from None

    def send(self, records: list[Record]) -> int:
        data = "".join(json.dumps(public(each), default=repr) + "\n" for each in records).encode()
        try:
            descriptor = self._open()  # Each time, so that the file can be rotated by renaming it.
            try:
                (_write if self._file == _STANDARD_OUTPUT else _append)(descriptor, data)
            finally:
                os.close(descriptor)
        except OSError as error:
            raise NotDelivered(f"cannot append to {self._file}: {error.strerror}") from None
        return 0

    def _open(self) -> int:
        if self._file == _STANDARD_OUTPUT:
            return os.dup(1)
        descriptor = os.open(self._file, os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise OSError(0, "Not a plain file")
        return descriptor


def _append(descriptor: int, data: bytes) -> None:
    size = os.fstat(descriptor).st_size
    is_torn = size > 0 and os.pread(descriptor, 1, size - 1) != b"\n"  # By a crash. That record comes again now.
    try:
        _write(descriptor, b"\n" + data if is_torn else data)
        os.fdatasync(descriptor)
    except OSError:
        os.ftruncate(descriptor, size)
        raise


def _write(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]
