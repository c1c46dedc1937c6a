"""Reaps the processes that a runtime leaves behind, which become our children.

crun leaves a helper when it starts a sandbox and when a command fails to start, and a sandbox cannot end while one is
not reaped. gVisor's kernel leaves the processes that it traced. A command is our child too, and is reaped by whoever
waits for it."""

import contextlib
import os
import threading
from collections.abc import Callable

from stockade.drivers.local import programs
from stockade.model import limits
from stockade.system_calls import P_PIDFD, pidfd_open

_lock = threading.Lock()
_under_way: set[threading.Event] = set()
_wanted: set[int] = set()


def starting(start: Callable[[], int]) -> int:
    """The process whose id `start` returns is not reaped here."""
    with _lock:
        _under_way.add(done := threading.Event())
    try:
        pid = start()
        with _lock:
            _wanted.intersection_update([each for each in _wanted if os.path.exists(f"/proc/{each}")])
            _wanted.add(pid)
        return pid
    finally:
        with _lock:
            _under_way.remove(done)
        done.set()


def reap(is_the_runtimes: Callable[[int, bytes], bool]) -> None:
    """`is_the_runtimes` gets the id and the name of each of our children."""
    while _reap_once(is_the_runtimes):  # The children of those that ended are ours by now.
        pass


def _reap_once(is_the_runtimes: Callable[[int, bytes], bool]) -> bool:
    found = False
    with contextlib.ExitStack() as stack:
        suspects = {}
        for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
            with contextlib.suppress(OSError):
                name, parent = _name_and_parent(pid)
                if parent == os.getpid() and pid not in _wanted and is_the_runtimes(pid, name):
                    suspects[pid] = pidfd_open(pid)
                    stack.callback(os.close, suspects[pid])
        with _lock:
            under_way = list(_under_way)
        for done in under_way:  # One of these may yet claim a suspect.
            done.wait()
        for pid, descriptor in suspects.items():
            if pid not in _wanted and programs.is_readable(descriptor, limits.STOP_SECONDS):
                with contextlib.suppress(ChildProcessError):
                    os.waitid(P_PIDFD, descriptor, os.WEXITED)
                    found = True
    return found


def _name_and_parent(pid: int) -> tuple[bytes, int]:
    with open(f"/proc/{pid}/stat", "rb") as stat:
        name, _, rest = stat.read().partition(b"(")[2].rpartition(b")")
    return name, int(rest.split()[1])
