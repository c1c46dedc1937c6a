"""What is different under gVisor. Each install here requires it."""

import subprocess

import pytest

from lab import sdk
from lab.sdk import output
from lab.waiting import eventually

pytestmark = pytest.mark.slow


def test_the_kernel_is_not_the_hosts_and_the_install_admits_no_other(stockade, plain_box):
    assert "gVisor" in output(plain_box, "dmesg")
    assert plain_box.info()["runtime"] == "gvisor"
    assert "requires gvisor" in stockade.sh("true", "--runtime", "runc").stderr


def test_one_install_runs_both_and_a_later_requirement_stops_the_other_from_starting(fresh_stockade):
    install = fresh_stockade(STOCKADE_REQUIRE_RUNTIME=None)
    for runtime in ("runc", "gvisor"):
        install.ok("sandbox", "create", "--name", runtime, "--runtime", runtime, "--", "sleep", "600")
    install.ok("server", "stop")

    install.env["STOCKADE_REQUIRE_RUNTIME"] = "gvisor"
    assert "gVisor" in install.ok("exec", "gvisor", "--", "dmesg")
    install.ok("sandbox", "stop", "runc", "gvisor")
    assert "requires gvisor" in install("sandbox", "start", "runc").stderr
    install.ok("sandbox", "start", "gvisor")
    assert "is not known" in install.sh("true", "--runtime", "kata").stderr


def test_going_over_the_memory_ends_the_sandbox_and_get_says_why(new_box):
    box = new_box(memory="128Mi")
    output(box, ["python3", "-c", "b'x' * 20_000_000"])
    result = box.exec(["python3", "-c", "b'x' * 300_000_000"])

    assert (result.exit_code, result.oom_killed) == (137, True)
    eventually(lambda: box.info()["state"] == "failed")
    assert "out of memory" in box.info()["cause"]


def test_a_fork_loop_ends_its_own_sandbox_alone(stockade, new_box, plain_box):
    assert "at least 256" in stockade.sh("true", "--pids", "40").stderr
    box = new_box(pids=256)

    assert box.exec("while :; do sleep 600 & done", timeout=60).exit_code == 137
    eventually(lambda: box.info()["state"] == "failed")
    assert output(plain_box, "exit 0") == ""
    assert plain_box.exec("exit 128").exit_code == 128


def test_deleted_sandboxes_leave_no_zombies_and_a_neighbour_keeps_its_status(fresh_stockade):
    install = fresh_stockade(STOCKADE_REQUIRE_RUNTIME=None)
    neighbours = [sdk.create(install, runtime=runtime) for runtime in ("runc", "gvisor")]
    output(neighbours[0], "cp /bin/sh /tmp/exe")  # The name of gVisor's own processes.
    waiting = ["-c", "read _; exit 7"]
    with neighbours[0].stream(["/tmp/exe", *waiting]) as first, neighbours[1].stream(["sh", *waiting]) as second:
        for command in ("sleep 600 &", ["python3", "-c", "b'x' * 300_000_000"]):
            box = sdk.create(install, runtime="gvisor", memory="128Mi")
            box.exec(command)
            box.delete()
        for each in (first, second):
            each.close_stdin()
            assert each.wait().exit_code == 7

    children = ["ps", "-o", "stat=", "--ppid", str(install.json("server", "status")["pid"])]
    eventually(lambda: "Z" not in subprocess.check_output(children, text=True))
