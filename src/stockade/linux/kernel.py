"""ctypes wrappers for the system calls that Python 3.11 lacks. Used by the local driver, and to confine workers."""

import contextlib
import ctypes
import errno
import fcntl
import os
import struct

CLONE_FS = 0x00000200
CLONE_NEWNS = 0x00020000
CLONE_NEWIPC = 0x08000000
CLONE_NEWUSER = 0x10000000
CLONE_NEWNET = 0x40000000

# mount_setattr(2)
READ_ONLY, NO_SUID, NO_DEV, NO_EXEC, _IDMAP = 0x1, 0x2, 0x4, 0x8, 0x100000
SEALED = READ_ONLY | NO_SUID | NO_DEV

NO_ATIME = 0x400  # mount(2)
NO_REPLACE, EXCHANGE = 0x1, 0x2  # renameat2(2)

# These numbers are the same on every architecture.
_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442
_OPENAT2, _RESOLVE_NO_XDEV, _RESOLVE_IN_ROOT = 437, 0x1, 0x10
_OPEN_TREE_CLONE, _AT_EMPTY_PATH, _AT_RECURSIVE = 0x1, 0x1000, 0x8000
_MOVE_BOTH_BY_DESCRIPTOR = 0x4 | 0x40
_MS_REC, _MS_PRIVATE, _MS_SLAVE = 0x4000, 0x40000, 0x80000
_PR_SET_CHILD_SUBREAPER, _PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE = 36, 47, 2
_CAPABILITIES_V3 = 0x20080522
_PUNCH_HOLE_KEEP_SIZE = 0x2 | 0x1
# Allocated in one call. XFS wants that much free, even where it is allocated already. ext4 takes what fits one extent
# in one step, and anything longer in steps of 8 MiB.
_PIECE = 32767 * 4096
_FS_IOC_SETFLAGS, _FS_NOCOW_FL = 0x40086602, 0x00800000
# statfs(2): NFS, SMB, CIFS, SMB2, FUSE, 9P, Ceph, AFS and VirtualBox's shared folders.
_REMOTE = (0x6969, 0x517B, 0xFF534D42, 0xFE534D42, 0x65735546, 0x01021997, 0xC36400, 0x5346414F, 0x786F4256)

_libc = ctypes.CDLL(None, use_errno=True)
_libc_keeping_gil = ctypes.PyDLL(None, use_errno=True)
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
    prctl(_PR_SET_CHILD_SUBREAPER, 1)


def prctl(option: int, first: int, second: int = 0) -> None:
    _checked(_libc.prctl(option, *map(ctypes.c_ulong, (first, second, 0, 0))))


def make_capabilities_ambient() -> None:
    """The programs that this thread starts get its capabilities, although they do not run as root."""
    header, sets = (ctypes.c_uint32 * 2)(_CAPABILITIES_V3, 0), (ctypes.c_uint32 * 6)()
    _checked(_libc.capget(header, sets))
    sets[2], sets[5] = sets[1], sets[4]  # Each half is effective, permitted, inheritable.
    _checked(_libc.capset(header, sets))
    for number in range((sets[4] << 32 | sets[1]).bit_length()):
        prctl(_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE, number)


def drop_capabilities() -> None:
    _checked(_libc.capset((ctypes.c_uint32 * 2)(_CAPABILITIES_V3, 0), (ctypes.c_uint32 * 6)()))


def enter_private_mounts(follows_host: bool = False) -> None:
    """From here on, what this thread mounts is seen by its own children alone, and ends with them."""
    unshare(CLONE_NEWNS)
    _checked(
        _libc.mount(None, b"/", None, ctypes.c_ulong(_MS_REC | (_MS_SLAVE if follows_host else _MS_PRIVATE)), None)
    )


def mount(kind: str, target: str, flags: int, options: str, device: str | None = None) -> None:
    """The four flags above have the same values in mount(2)."""
    source, place = os.fsencode(device or kind), os.fsencode(target)
    _checked(_libc.mount(source, place, kind.encode(), ctypes.c_ulong(flags), os.fsencode(options)))


def restrict(mounted: int, attributes: int, idmap: int | None = None, recursive: bool = False) -> None:
    wanted = struct.pack("=4Q", attributes | (0 if idmap is None else _IDMAP), 0, 0, idmap or 0)
    _syscall(_MOUNT_SETATTR, mounted, b"", _AT_EMPTY_PATH | (_AT_RECURSIVE if recursive else 0), wanted, len(wanted))


def bind(source: int, target: int, attributes: int, idmap: int | None = None, recursive: bool = False) -> None:
    """Bind one open file or folder on another. No path is looked up, so none can be swapped."""
    flags = _AT_EMPTY_PATH | (_AT_RECURSIVE if recursive else 0)
    tree = _syscall(_OPEN_TREE, source, b"", _OPEN_TREE_CLONE | os.O_CLOEXEC | flags)
    try:
        restrict(tree, attributes, idmap, recursive)
        _syscall(_MOVE_MOUNT, tree, b"", target, b"", _MOVE_BOTH_BY_DESCRIPTOR)
    finally:
        os.close(tree)


def exists_in(root: int, path: str) -> bool:
    """As it would for a process whose root folder that is, so no link leads out of it."""
    how = struct.pack("=3Q", os.O_PATH | os.O_CLOEXEC, 0, _RESOLVE_IN_ROOT)
    try:
        os.close(_syscall(_OPENAT2, root, os.fsencode(path), how, len(how)))
    except OSError:
        return False
    return True


def open_on_same_mount(folder: int, name: str, flags: int) -> int:
    """Fails with EXDEV where something is mounted at `name`, even from the same file system."""
    how = struct.pack("=3Q", flags, 0, _RESOLVE_NO_XDEV)
    return _syscall(_OPENAT2, folder, os.fsencode(name), how, len(how))


def allocate(descriptor: int, offset: int, length: int) -> None:
    """Not `os.posix_fallocate`: where a file system lacks this, that writes zeros, over another writer's data."""
    for start in range(offset, offset + length, _PIECE):
        size = min(_PIECE, offset + length - start)
        _checked(_libc.fallocate(descriptor, 0, ctypes.c_int64(start), ctypes.c_int64(size)))


def punch_hole(descriptor: int, offset: int, length: int) -> None:
    _checked(_libc.fallocate(descriptor, _PUNCH_HOLE_KEEP_SIZE, ctypes.c_int64(offset), ctypes.c_int64(length)))


def overwrite_in_place(descriptor: int) -> None:
    """For an empty file. Btrfs would need new space for each write; other file systems have no such flag."""
    with contextlib.suppress(OSError):
        fcntl.ioctl(descriptor, _FS_IOC_SETFLAGS, struct.pack("i", _FS_NOCOW_FL))


def file_system_counts(descriptor: int) -> tuple[int, int, int, int]:
    """Blocks in all, free and available, and inodes in use. `os.fstatvfs` would wait for the GIL after each call."""
    found = (ctypes.c_uint64 * 16)()
    _checked(_libc_keeping_gil.fstatvfs(descriptor, found))
    return found[2], found[3], found[4], found[5] - found[6]


def rename(source_folder: int, source: str, target_folder: int, target: str, how: int) -> None:
    """In one step. Where a file system cannot do that, as NFS cannot, in steps that keep each file under a name."""
    try:
        _checked(_libc.renameat2(source_folder, os.fsencode(source), target_folder, os.fsencode(target), how))
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        spare = f".stockade-{os.urandom(6).hex()}.old" if how == EXCHANGE else target
        os.link(source, spare, src_dir_fd=source_folder, dst_dir_fd=target_folder, follow_symlinks=False)
        if how == EXCHANGE:
            os.rename(target, source, src_dir_fd=target_folder, dst_dir_fd=source_folder)
            os.rename(spare, target, src_dir_fd=target_folder, dst_dir_fd=target_folder)
        else:
            os.unlink(source, dir_fd=source_folder)


def sync_file_system(descriptor: int) -> None:
    _checked(_libc.syncfs(descriptor))


def is_remote_file_system(descriptor: int) -> bool:
    """Whether another machine can change its files, unseen by this kernel."""
    found = (ctypes.c_uint64 * 16)()
    _checked(_libc.fstatfs(descriptor, found))
    return found[0] & 0xFFFFFFFF in _REMOTE
