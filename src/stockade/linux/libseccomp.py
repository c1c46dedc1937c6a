"""Applies a seccomp filter to the calling thread and its children, through libseccomp. Used to
confine gVisor's runsc.
"""

import ctypes
import os
from collections.abc import Iterable
from typing import Any

_ALLOW, _ERRNO = 0x7FFF0000, 0x00050000
_MASKED_EQ, _NO_NEW_PRIVILEGES = 7, 3


class _Condition(ctypes.Structure):
    """libseccomp's `struct scmp_arg_cmp`."""

    _fields_ = (("index", ctypes.c_uint), ("op", ctypes.c_int), ("mask", ctypes.c_uint64), ("value", ctypes.c_uint64))


def refuse_in_this_thread(rules: Iterable[dict[str, Any]]) -> None:
    """Of rules as an OCI profile has them, applies the refusals. Every other call is allowed."""
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.seccomp_init(ctypes.c_uint32(_ALLOW)))
    try:
        _checked(library.seccomp_attr_set(context, _NO_NEW_PRIVILEGES, 0))
        for rule in (each for each in rules if "errnoRet" in each):
            conditions = [
                _Condition(each["index"], _MASKED_EQ, each["value"], each["valueTwo"]) for each in rule["args"]
            ]
            array = (_Condition * len(conditions))(*conditions)
            for number in (library.seccomp_syscall_resolve_name(name.encode()) for name in rule["names"]):
                if number >= 0:  # Else this architecture lacks the call, or it is newer than the library.
                    _checked(
                        library.seccomp_rule_add_array(context, _ERRNO | rule["errnoRet"], number, len(array), array)
                    )
        _checked(library.seccomp_load(context))
    finally:
        library.seccomp_release(context)


def _checked(result: int) -> None:
    if result < 0:
        raise OSError(-result, f"libseccomp: {os.strerror(-result)}")
