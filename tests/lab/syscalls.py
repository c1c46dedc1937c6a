"""The system calls that `os` lacks in Python 3.11."""

import ctypes
import os

CLONE_NEWNS = 0x00020000
CLONE_NEWPID = 0x20000000
CLONE_NEWNET = 0x40000000
PR_SET_PDEATHSIG = 1
MNT_DETACH = 2

_libc = ctypes.CDLL(None, use_errno=True)


def _call(name, *args):
    if getattr(_libc, name)(*args) != 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{name}: {os.strerror(number)}")


def unshare(flags):
    _call("unshare", flags)


def setns(descriptor, kind):
    _call("setns", descriptor, kind)


def mount_tmpfs(folder, options):
    """Also for an ordinary user's test, which has the capability while the programs that it starts do not."""
    _call("mount", b"small", os.fsencode(folder), b"tmpfs", ctypes.c_ulong(0), options.encode())


def detach(folder):
    _call("umount2", os.fsencode(folder), MNT_DETACH)


def signal_on_parent_death(number):
    _call("prctl", PR_SET_PDEATHSIG, ctypes.c_ulong(number))
