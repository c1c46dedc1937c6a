"""Bounds the memory and the processes of a rootless sandbox that has no cgroups, as far as that can be done.

It looks from time to time, and only while a server runs, so it stops a runaway and not a determined agent.
"""

import contextlib
import os
import resource
import signal
from pathlib import Path

from stockade.drivers.local import programs
from stockade.drivers.local.runtimes.process_table import ProcessTable
from stockade.model import limits
from stockade.system_calls import pidfd_open

_OWN_MEMORY = ("Pss_Anon:", "Pss_Shmem:", "SwapPss:")  # Not files' pages, which the kernel can drop.


def first_limit(pids: int) -> dict[str, object]:
    """For a new command. The kernel counts a sandbox's tasks apart from the user's others, but crun takes on the limit
    while it is still among those. So this one leaves room for all on the machine, until `watch` lowers it."""
    most = pids + int(Path("/proc/loadavg").read_text().split()[3].partition("/")[2])
    if (ours := resource.getrlimit(resource.RLIMIT_NPROC)[1]) != resource.RLIM_INFINITY:
        most = min(most, ours)
    return {"type": "RLIMIT_NPROC", "soft": most, "hard": most}


def limit_processes(pid: int, most: int) -> None:
    """For a new command of the launcher's, which is among the sandbox's tasks from the start."""
    if not 0 <= resource.prlimit(pid, resource.RLIMIT_NPROC)[1] <= most:  # No limit is -1.
        resource.prlimit(pid, resource.RLIMIT_NPROC, (most, most))


def watch(first_pid: int, table: ProcessTable, memory: int, pids: int) -> None:
    """Blocks until the sandbox has ended."""
    with contextlib.suppress(ProcessLookupError), open(pidfd_open(first_pid), "rb", 0) as first:
        while not programs.is_readable(first.fileno(), limits.WATCHDOG_SECONDS):
            members = table.members() - {first_pid}
            for pid in members:
                with contextlib.suppress(OSError, ValueError):  # It has ended, or has a lower limit already.
                    if resource.prlimit(pid, resource.RLIMIT_NPROC)[1] > pids:
                        resource.prlimit(pid, resource.RLIMIT_NPROC, (pids, pids))
            if table.memory_bytes() > memory:  # This counts a shared page many times, but is cheap.
                _kill_the_largest_if_over(memory, members, table)


def _kill_the_largest_if_over(memory: int, members: set[int], table: ProcessTable) -> None:
    sizes = {pid: _own_bytes(pid) for pid in members}
    if sum(sizes.values()) > memory:
        table.killed_for_memory += 1
        with contextlib.suppress(ProcessLookupError):
            os.kill(max(sizes, key=sizes.__getitem__), signal.SIGKILL)


def _own_bytes(pid: int) -> int:
    try:
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    except OSError:
        return 0
    return 1024 * sum(int(line.split()[1]) for line in lines if line.startswith(_OWN_MEMORY))
