"""The system calls that `os` has only if Python was built against a recent C library, as conda's and uv's are not.

Every layer uses these, whichever Python runs it.
"""

import functools
import os
from typing import Any

P_PIDFD = 3  # For `os.waitid`.

_MFD_CLOEXEC = 1
_PIDFD_SEND_SIGNAL, _PIDFD_OPEN, _PIDFD_GETFD = 424, 434, 438  # The same on every architecture.


def memfd_create(name: str) -> int:
    return _call("memfd_create", name.encode(), _MFD_CLOEXEC)


def pidfd_open(pid: int) -> int:
    return _call("syscall", _PIDFD_OPEN, pid, 0)


def pidfd_getfd(process: int, descriptor: int) -> int:
    return _call("syscall", _PIDFD_GETFD, process, descriptor, 0)


def pidfd_send_signal(descriptor: int, number: int) -> None:
    _call("syscall", _PIDFD_SEND_SIGNAL, descriptor, number, 0, 0)


def _call(function: str, *arguments: int | bytes) -> int:
    import ctypes  # Most commands make none of these calls, and start sooner without it.

    wide = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    if (result := int(getattr(_libc(), function)(*wide))) < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return result


@functools.cache
def _libc() -> Any:
    import ctypes

    return ctypes.CDLL(None, use_errno=True)
