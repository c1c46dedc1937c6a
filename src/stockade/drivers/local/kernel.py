"""System calls that Python 3.11 does not wrap."""

import ctypes
import os
import struct

CLONE_NEWNS = 0x00020000
CLONE_NEWNET = 0x40000000

# mount_setattr(2)
READ_ONLY, NO_SUID, NO_DEV, _IDMAP = 0x1, 0x2, 0x4, 0x100000

# These numbers are the same on every architecture.
_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442
_OPEN_TREE_CLONE, _AT_EMPTY_PATH, _AT_RECURSIVE = 0x1, 0x1000, 0x8000
_MOVE_BOTH_BY_DESCRIPTOR = 0x4 | 0x40
_MS_REC, _MS_PRIVATE = 0x4000, 0x40000
_PR_SET_CHILD_SUBREAPER = 36

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long


def _checked(result: int) -> int:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def _syscall(*arguments: int | bytes) -> int:
    return _checked(_libc.syscall(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)))


def unshare(flags: int) -> None:
    _checked(_libc.unshare(flags))


def setns(descriptor: int, kind: int) -> None:
    _checked(_libc.setns(descriptor, kind))


def become_subreaper() -> None:
    """Processes that the runtime detaches become our children, so that we learn their exit status."""
    _checked(_libc.prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0))))


def enter_private_mounts() -> None:
    """From here on, what this thread mounts is seen by its own children alone, and ends with them."""
    unshare(CLONE_NEWNS)
    _checked(_libc.mount(None, b"/", None, ctypes.c_ulong(_MS_REC | _MS_PRIVATE), None))


def mount(kind: str, target: str, flags: int, options: str) -> None:
    """READ_ONLY, NO_SUID and NO_DEV have the same values in mount(2)."""
    name = kind.encode()
    _checked(_libc.mount(name, os.fsencode(target), name, ctypes.c_ulong(flags), os.fsencode(options)))


def bind(source: int, target: int, attributes: int, idmap: int | None = None, recursive: bool = False) -> None:
    """Bind one open file or folder on another. No path is looked up, so none can be swapped."""
    flags = _AT_EMPTY_PATH | (_AT_RECURSIVE if recursive else 0)
    tree = _syscall(_OPEN_TREE, source, b"", _OPEN_TREE_CLONE | os.O_CLOEXEC | flags)
    try:
        wanted = struct.pack("=4Q", attributes | (0 if idmap is None else _IDMAP), 0, 0, idmap or 0)
        _syscall(_MOUNT_SETATTR, tree, b"", flags, wanted, len(wanted))
        _syscall(_MOVE_MOUNT, tree, b"", target, b"", _MOVE_BOTH_BY_DESCRIPTOR)
    finally:
        os.close(tree)
