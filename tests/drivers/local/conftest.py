"""What makes sense on one machine only: its processes, mounts, cgroups and files."""

import os
import signal
from pathlib import Path

import pytest

from lab.waiting import eventually
from stockade.drivers.local.runtimes import cgroups


@pytest.fixture
def kill():
    """`kill -9`, which returns once the processes have ended."""

    def has_ended(pid):
        try:
            return "Threads:\t1\n" in (status := Path(f"/proc/{pid}/status").read_text()) and "State:\tZ" in status
        except (FileNotFoundError, ProcessLookupError):
            return True

    def kill(*pids):
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
        eventually(lambda: all(map(has_ended, pids)))

    return kill


@pytest.fixture
def leftovers():
    """What an install holds for sandboxes, be it known to its server or not."""

    def find(install):
        files = Path("/sys/block").glob("loop*/loop/backing_file")
        server_cgroups = [line.split(":")[1:] for line in Path("/proc/self/cgroup").read_text().splitlines()]
        own = [Path(f"/sys/fs/cgroup/{names}{path}") for names, path in server_cgroups]
        return [
            *(install.home / "sandboxes").iterdir(),
            *(install.home / "runtime").glob("*"),
            *(file for file in files if install.home.name in _read(file)),
            *(folder for top in own if (folder := top / cgroups.group_of(install.home)).exists()),
        ]

    return find


def _read(file):
    try:
        return file.read_text()
    except OSError:  # It has gone meanwhile.
        return ""
