"""Attaches a new disk image to a loop device, for the local driver.

mount(8) does that too, but first asks every loop device whether it has the image, so each start would cost more than
the last.
"""

import contextlib
import errno
import fcntl
import os
import struct
from collections.abc import Iterator
from pathlib import Path

_GET_FREE, _CONFIGURE, _AUTOCLEAR = 0x4C82, 0x4C0A, 4  # linux/loop.h
_CONFIG = struct.Struct("=I56xI240x")  # The image's descriptor, and the flags.
_TRIES = 64  # Another thread or program may take the free device first.


@contextlib.contextmanager
def attached(image: Path) -> Iterator[str]:
    """The device's path. It lets go of the image once the block has ended and nothing has it mounted."""
    with image.open("r+b", buffering=0) as file, open("/dev/loop-control", "r+b", buffering=0) as control:
        for _ in range(_TRIES):
            with open(path := f"/dev/loop{fcntl.ioctl(control, _GET_FREE)}", "r+b", buffering=0) as device:
                try:
                    fcntl.ioctl(device, _CONFIGURE, _CONFIG.pack(file.fileno(), _AUTOCLEAR))
                except OSError as error:
                    if error.errno != errno.EBUSY:
                        raise
                else:
                    yield path
                    return
    raise OSError(errno.EBUSY, os.strerror(errno.EBUSY))
