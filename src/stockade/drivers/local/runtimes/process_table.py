"""Accounting for a rootless sandbox that has no cgroups. `watchdog` bounds it by these figures."""

import contextlib
import os
import resource
import signal
import zlib

from stockade.linux.descriptors import stat_of

_RLIMIT_LOCKS = 10  # The kernel ignores it, and children inherit it, so it can mark a tree.
_USER_TIME, _THREADS, _RESIDENT_PAGES = 11, 17, 21  # In /proc/PID/stat, after the command's name.


def mark_of(tree: str) -> dict[str, object]:
    return {"type": "RLIMIT_LOCKS", "soft": _number(tree), "hard": _number(tree)}


def mark(pid: int, tree: str) -> None:
    resource.prlimit(pid, _RLIMIT_LOCKS, (_number(tree), _number(tree)))


class ProcessTable:
    """Implements `Accounts` by reading /proc for the processes in the sandbox's PID namespace."""

    def __init__(self, first_pid: int) -> None:
        self._namespace = os.readlink(f"/proc/{first_pid}/ns/pid")
        self.killed_for_memory = 0

    def members(self, tree: str = "") -> set[int]:
        found = set()
        for pid in filter(str.isdecimal, os.listdir("/proc")):
            with contextlib.suppress(OSError):
                is_inside = os.readlink(f"/proc/{pid}/ns/pid") == self._namespace and stat_of(pid)[0] != "Z"
                if is_inside and (not tree or resource.prlimit(int(pid), _RLIMIT_LOCKS)[1] == _number(tree)):
                    found.add(int(pid))
        return found

    def memory_bytes(self) -> int:
        return self._sum(_RESIDENT_PAGES) * resource.getpagesize()

    def cpu_seconds(self) -> float:
        """Of the processes that run, and of the children that they have waited for."""
        return self._sum(*range(_USER_TIME, _USER_TIME + 4)) / os.sysconf("SC_CLK_TCK")

    def process_count(self) -> int:
        return self._sum(_THREADS)

    def oom_kills(self) -> int:
        return self.killed_for_memory

    def forks_refused(self) -> int:
        return 0

    def kill_tree(self, name: str) -> bool:
        members = self.members(name)
        for pid in members:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return not members

    def retire_tree(self, name: str) -> None:
        pass

    def _sum(self, *places: int) -> int:
        total = 0
        for pid in self.members():
            with contextlib.suppress(OSError):
                fields = stat_of(pid)
                total += sum(int(fields[at]) for at in places)
        return total


def _number(tree: str) -> int:
    return (1 << 32) + zlib.crc32(tree.encode())
