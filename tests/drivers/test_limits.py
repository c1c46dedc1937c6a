import time

import pytest

from lab.sdk import output
from lab.waiting import eventually
from stockade.model import limits

BURN = "import time\nend = time.monotonic() + 2\nwhile time.monotonic() < end: pass"
FORK_LOOP = """
import os, time
for count in range(500):
    try:
        os.fork() or time.sleep(600)
    except BlockingIOError:
        break
print(count)
"""
COUNTS_PROCESSES = pytest.mark.not_on("cluster", "gvisor", reason="a pod has no such limit; gVisor counts threads")


@pytest.mark.not_on("gvisor", reason="the whole sandbox is killed, as its own tests show")
def test_a_memory_hog_is_killed_alone_and_get_says_so(stockade, new_box):
    box = new_box(memory="64Mi")
    assert not box.exec(["python3", "-c", "b'x' * 20_000_000"]).oom_killed
    assert box.info()["incidents"] == []
    result = box.exec(["python3", "-c", "b'x' * 200_000_000"])
    assert (result.exit_code, result.oom_killed) == (137, True)
    assert "out of memory: 1 process was killed at the limit of 64Mi" in stockade.ok("sandbox", "get", box.name)
    assert output(box, "echo alive") == "alive"


@pytest.mark.not_on("gvisor", reason="the whole sandbox is killed, as its own tests show")
def test_only_the_command_that_was_killed_for_memory_says_so(new_box):
    box = new_box(memory="64Mi")
    hog = "python3 -c \"b'x' * 200_000_000\""
    with box.stream("read _; exit 1") as failing, box.stream("read _; kill -9 $$") as dying:
        assert box.exec(hog).oom_killed
        for bystander, status in ((failing, 1), (dying, 137)):
            bystander.close_stdin()
            result = bystander.wait()
            assert (result.exit_code, result.oom_killed) == (status, False)

    with box.stream("sleep 600") as killed, box.stream(["sleep", "600"]) as signalled:
        survivor = box.exec(f"{hog}; exit 3")
        assert (survivor.exit_code, survivor.oom_killed) == (3, False)
        assert "out of memory" in survivor.notices[0]
        killed.kill()
        signalled.signal(9)
        assert [(each.exit_code, each.oom_killed) for each in (killed.wait(), signalled.wait())] == [(137, False)] * 2
    assert box.exec(hog).oom_killed

    box.stop()
    box.start()  # The kernel's count starts again.
    assert box.exec(hog).oom_killed


@COUNTS_PROCESSES
def test_a_fork_loop_stays_inside_and_get_says_so(stockade, new_box, plain_box):
    box = new_box(pids=40)
    assert 30 < int(output(box, ["python3", "-c", FORK_LOOP])) < 40
    assert "new processes were refused at the limit of 40" in stockade.ok("sandbox", "get", box.name)
    assert output(plain_box, "echo neighbour") == "neighbour"
    box.stop()
    assert "limit of 40" in box.info()["incidents"][0]
    box.start()
    assert (output(box, "echo afresh"), box.info()["incidents"]) == ("afresh", [])


@pytest.mark.not_on("cluster", reason="the pod is evicted instead")
def test_a_full_disk_stays_inside_and_get_says_so(stockade, new_box, plain_box):
    box = new_box(disk="32Mi")
    output(box, "head -c 20000000 /dev/zero > ~/fits")
    assert b"No space left" in box.exec("head -c 20000000 /dev/zero > /tmp/large").stderr
    assert "the disk was full at the limit of 32Mi" in stockade.ok("sandbox", "get", box.name)
    output(plain_box, "head -c 40000000 /dev/zero > /tmp/large && rm /tmp/large")
    assert output(box, "rm /tmp/large; echo again > /workspace/file; cat /workspace/file") == "again"


@pytest.mark.slow
def test_a_busy_loop_gets_no_more_than_its_share_of_cpu(new_box):
    box = new_box(cpu="200m")
    began, before = time.monotonic(), box.info()["usage"]["cpu_seconds"]
    output(box, ["python3", "-c", BURN])
    assert 0 < box.info()["usage"]["cpu_seconds"] - before < 0.3 * (time.monotonic() - began)


@pytest.mark.slow
def test_a_main_command_that_runs_out_of_memory_is_accounted_for(new_box):
    box = new_box(memory="96Mi", command=["python3", "-c", "b'x' * 200_000_000"])
    eventually(lambda: box.info()["exit_code"] == 137)
    assert "out of memory" in box.info()["incidents"][0]


@pytest.mark.slow
def test_a_request_over_a_ceiling_is_rejected_with_both_numbers(fresh_stockade):
    asked = {"cpu": ("1500m", "1"), "memory": ("2Gi", "1Gi"), "pids": ("301", "300"), "disk": ("5Gi", "2Gi")}
    install = fresh_stockade(env={f"STOCKADE_MAX_{name.upper()}": most for name, (_, most) in asked.items()})
    for name, (over, most) in asked.items():
        result = install("sandbox", "create", f"--{name}", over)
        assert result.returncode == 1
        assert f"--{name} {over} is over this install's ceiling of {most} " in result.stderr
    assert install.json("sandbox", "list") == []

    install.ok("sandbox", "create", *(f"--{name}={most}" for name, (_, most) in asked.items()))
    install.ok("sandbox", "create")
    ceilings = {"millicpu": 1000, "memory": 1 << 30, "pids": 300, "disk": 2 << 30}
    assert [each["limits"] for each in install.json("sandbox", "list")] == [ceilings, ceilings]


@pytest.mark.slow
@COUNTS_PROCESSES
def test_a_runaway_fork_loop_is_ended_by_a_timeout_and_by_stop(new_box):
    loop = "import os\nwhile True:\n    try: os.fork() or os.setsid()\n    except OSError: pass"
    box = new_box(pids=40, cpu="500m")
    assert box.exec(["python3", "-c", loop], timeout=1.5).timed_out
    eventually(lambda: box.info()["usage"]["pids"] == 1)
    with box.stream(["python3", "-c", loop]):
        eventually(lambda: box.info()["usage"]["pids"] == 40)
        box.stop()
    assert box.info()["state"] == "stopped"


@pytest.mark.slow
def test_client_that_is_short_of_cpu_gets_longer_for_its_first_bytes(new_box, internet):
    """As when dozens of curls connect, and then each loads its CA bundle on a tenth of a core."""
    source = f"""
import socket, ssl, time
sock = socket.create_connection(("www.example.com", 443))
time.sleep({limits.OPENING_SECONDS + 1})
print(ssl.create_default_context().wrap_socket(sock, server_hostname="www.example.com").version())
"""
    box = new_box(cpu="500m", allow=["www.example.com"])

    result = box.exec(["python3", "-c", source])

    assert (result.stdout, result.denials) == (b"TLSv1.3\n", ())
