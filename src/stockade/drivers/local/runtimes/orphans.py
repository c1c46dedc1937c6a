"""crun leaves a helper behind when it starts a sandbox, and when a command fails to start. Each becomes our child,
and a sandbox cannot end while one is not reaped. A command is our child too, and is reaped by whoever waits for it."""

import contextlib
import os
import threading
from collections.abc import Callable

from stockade.drivers.local import programs
from stockade.model import limits

_lock = threading.Lock()
_under_way: set[threading.Event] = set()
_wanted: set[int] = set()


def starting(start: Callable[[], int]) -> int:
    """The process whose id `start` returns is no stray."""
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


def reap() -> None:
    with contextlib.ExitStack() as stack:
        suspects = {}
        for pid in filter(_is_detached_crun, map(int, filter(str.isdecimal, os.listdir("/proc")))):
            with contextlib.suppress(ProcessLookupError):
                suspects[pid] = os.pidfd_open(pid)
                stack.callback(os.close, suspects[pid])
        with _lock:
            under_way = list(_under_way)
        for done in under_way:  # One of these may yet claim a suspect.
            done.wait()
        for pid, descriptor in suspects.items():
            if pid not in _wanted and programs.is_readable(descriptor, limits.STOP_SECONDS):
                with contextlib.suppress(ChildProcessError):
                    os.waitid(os.P_PIDFD, descriptor, os.WEXITED)


def _is_detached_crun(pid: int) -> bool:
    """The crun that we started leads its own process group."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/stat", "rb") as stat:
        name, _, rest = stat.read().rpartition(b")")
        parent, group = map(int, rest.split()[1:3])
        return b"crun" in name and parent == os.getpid() and group != pid
    return False
