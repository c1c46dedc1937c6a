"""With `--rm` nothing is left, however the command line ends."""

import contextlib
import os
import signal
import subprocess
from functools import partial
from pathlib import Path

import pytest

from lab.waiting import eventually

pytestmark = pytest.mark.slow


def read_all(pattern):
    for file in Path("/").glob(pattern):
        with contextlib.suppress(OSError):
            yield str(file), file.read_bytes()


def traces(stockade, sandbox_id, marker):
    found = {
        "processes": [name for name, text in read_all("proc/[0-9]*/cmdline") if marker.encode() in text],
        "mounts": [name for name, text in read_all("proc/[0-9]*/mountinfo") if sandbox_id.encode() in text],
        "cgroups": [folder for folder, _, _ in os.walk("/sys/fs/cgroup") if sandbox_id in folder],
        "loop devices": [
            name for name, text in read_all("sys/block/*/loop/backing_file") if sandbox_id.encode() in text
        ],
        "files": list(stockade.home.glob(f"*/{sandbox_id}")),
    }
    return {kind for kind, some in found.items() if some}


@pytest.mark.parametrize("ending", ["exit", signal.SIGKILL, signal.SIGHUP])
def test_rm_leaves_nothing(stockade, tmp_path, ending):
    marker = f"600.{int.from_bytes(os.urandom(4))}"
    script = f"setsid sleep {marker} & hostname; read line; test {ending} = exit || wait"
    arguments = ["run", "--rm", "--workspace", tmp_path, "--", "sh", "-c", script]
    with stockade.popen(*arguments, stdin=subprocess.PIPE) as command:
        name = command.stdout.readline().strip()
        sandbox_id = stockade.json("sandbox", "get", name)["id"]
        assert traces(stockade, sandbox_id, marker) >= {"processes", "cgroups", "files"}

        if ending != "exit":
            command.send_signal(ending)
        command.communicate("\n", timeout=60)

    eventually(lambda: not traces(stockade, sandbox_id, marker))
    eventually(lambda: stockade("sandbox", "get", name).returncode == 1)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_rm_leaves_nothing_when_killed_while_the_sandbox_is_being_built(fresh_stockade, number):
    stockade = fresh_stockade()  # It has no spares.
    stockade.ok("sandbox", "list")
    before = set(os.listdir(stockade.home / "sandboxes"))
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A background job inherits ignoring it.
    with stockade.popen("run", "--rm", "--", "sleep", "600", preexec_fn=heed_ctrl_c) as command:
        while command.poll() is None and not (new := set(os.listdir(stockade.home / "sandboxes")) - before):
            os.sched_yield()
        command.send_signal(number)

    [sandbox_id] = new
    eventually(lambda: not traces(stockade, sandbox_id, sandbox_id))


def test_without_rm_the_sandbox_keeps_running(stockade):
    name = stockade.ok("run", "--", "sh", "-c", "hostname | tee note").strip()

    assert stockade.ok("exec", name, "--", "cat", "note").strip() == name
    stockade.ok("sandbox", "delete", name)
