"""The system calls that `os` lacks in Python 3.11."""

import ctypes
import os

CLONE_NEWNS = 0x00020000
CLONE_NEWPID = 0x20000000
CLONE_NEWNET = 0x40000000
PR_SET_PDEATHSIG = 1

_libc = ctypes.CDLL(None, use_errno=True)


def _call(name, *args):
    if getattr(_libc, name)(*args) != 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{name}: {os.strerror(number)}")


def unshare(flags):
    _call("unshare", flags)


def setns(descriptor, kind):
    _call("setns", descriptor, kind)


def signal_on_parent_death(number):
    _call("prctl", PR_SET_PDEATHSIG, ctypes.c_ulong(number))
