"""Without a freezer, a sandbox's processes are paused with signals."""

import os
import signal
import subprocess
from types import SimpleNamespace

from lab.waiting import eventually
from stockade.drivers.local.runtimes import pause
from stockade.linux.descriptors import stat_of


def test_a_process_that_another_continues_is_stopped_again_and_goes_on_afterwards(tmp_path):
    def members():
        if not continued and stat_of(first.pid)[0] == "T":
            continued.append(first.send_signal(signal.SIGCONT))
        return {first.pid, second.pid} if continued else {first.pid}

    first, second, continued = subprocess.Popen(["sleep", "600"]), subprocess.Popen(["sleep", "600"]), []
    try:
        with pause.paused(tmp_path, os.getpid(), SimpleNamespace(members=members), "no-such-cgroup"):
            assert continued and [stat_of(each.pid)[0] for each in (first, second)] == ["T", "T"]
        eventually(lambda: [stat_of(each.pid)[0] for each in (first, second)] == ["S", "S"])
    finally:
        for each in (first, second):
            each.kill()
            each.wait()
