import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab.sdk import output
from lab.waiting import eventually
from stockade import Conflict, NotFound, SandboxEnded, Unavailable

POLITE = "trap 'sleep 1; echo finished; exit' TERM; echo ready; while :; do sleep 0.1; done"
STUBBORN = "trap '' TERM; echo ready; while :; do sleep 0.1; done"


def test_a_sandbox_is_created_listed_stopped_started_and_deleted(stockade):
    assert stockade.ok("sandbox", "create", "--name", "life", "--", "echo", "main") == "life\n"
    assert ["life", "running"] in [line.split()[:2] for line in stockade.ok("sandbox", "list").splitlines()]
    assert "the name life is taken" in stockade("sandbox", "create", "--name", "life").stderr
    stockade.ok("sandbox", "stop", "life")
    assert stockade.json("sandbox", "get", "life")["state"] == "stopped"
    refused = stockade("exec", "life", "--", "true")
    assert (refused.returncode, "stockade sandbox start life" in refused.stderr) == (125, True)
    stockade.ok("sandbox", "start", "life")
    eventually(lambda: stockade.ok("sandbox", "logs", "life") == "main\nmain\n")
    stockade.ok("sandbox", "delete", "life")
    assert "there is no sandbox" in stockade("sandbox", "get", "life").stderr
    actions = [each["action"] for each in stockade.audit("--sandbox", "life")]
    assert actions == ["sandbox.create", "sandbox.stop", "sandbox.start", "sandbox.delete"]


@pytest.mark.slow
def test_without_rm_the_sandbox_outlives_its_command(stockade):
    assert stockade("run", "--name", "kept", "--", "sh", "-c", "echo said; exit 3").returncode == 3
    view = stockade.json("sandbox", "get", "kept")
    assert (view["state"], view["exit_code"]) == ("running", 3)
    assert stockade.ok("sandbox", "logs", "kept") == "said\n"
    stockade.ok("sandbox", "delete", "kept")


@pytest.mark.slow
def test_rm_deletes_the_sandbox_of_a_killed_command(stockade):
    with stockade.popen("run", "--rm", "--label", "run=killed", "--", "sh", "-c", "echo; sleep 600") as run:
        run.stdout.readline()
        assert len(stockade.json("sandbox", "list", "--label", "run=killed")) == 1
        run.send_signal(signal.SIGKILL)
    eventually(lambda: not stockade.json("sandbox", "list", "--label", "run=killed"))


def test_stopping_discards_the_file_system(new_box):
    box = new_box()
    assert len(output(box, "touch /workspace/a /tmp/a ~/a /dev/shm/a; ls /workspace/a /tmp/a ~/a").split()) == 3
    box.stop()
    box.start()
    assert output(box, "find /workspace /tmp ~ /dev/shm -name a") == ""


@pytest.mark.slow
def test_stop_lets_a_process_finish_and_kills_one_that_does_not(new_box):
    box = new_box(command=POLITE)
    assert [box.exec(f"kill -{name} $$").sandbox_ended for name in ("TERM", "KILL")] == [False, False]
    with box.stream(STUBBORN) as stubborn, box.stream("echo; exec sleep 100") as plain:
        next(iter(stubborn))
        next(iter(plain))
        eventually(box.logs)
        box.stop()
        result, terminated = stubborn.wait(), plain.wait()
    assert (result.sandbox_ended, terminated.sandbox_ended, terminated.exit_code) == (True, True, 143)
    with pytest.raises(SandboxEnded):
        box.exec("true")
    assert box.logs().endswith(b"finished\n")
    assert (result.exit_code, result.notices) == (137, ("the sandbox ended while the command ran",))
    assert box.info()["exit_code"] is not None


def test_delete_gives_no_grace(new_box):
    box = new_box()
    with box.stream(POLITE) as polite:
        next(iter(polite))
        box.delete()
        result = polite.wait()
    assert (result.exit_code, result.stdout) == (137, b"")
    with pytest.raises(NotFound):
        box.info()


@pytest.mark.slow
def test_a_create_that_fails_says_why_and_frees_its_name(stockade):
    result = stockade("sandbox", "create", "--name", "broken", "--", "no-such-program")
    assert (result.returncode, "no-such-program: command not found" in result.stderr) == (1, True)
    assert "broken" not in [each["name"] for each in stockade.json("sandbox", "list")]
    actions = [each.get("action") for each in stockade.audit() if each.get("sandbox") == "broken"]
    assert actions == ["sandbox.create", "sandbox.fail", "sandbox.delete"]
    stockade.ok("sandbox", "create", "--name", "broken")
    stockade.ok("sandbox", "delete", "broken")


@pytest.mark.slow
def test_changes_of_state_that_race_leave_one_working_sandbox(new_box):
    box = new_box(command="sleep 600", ports=[8000])

    def attempt(step):
        try:
            step()
        except (Conflict, Unavailable) as error:
            assert box.name in str(error)

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(attempt, [box.stop, box.start, box.info, lambda: box.exec(["true"])] * 8))
    box.start()
    assert output(box, "pgrep -cx sleep") == "1"


@pytest.mark.slow
def test_a_label_filters_list_audit_and_delete(stockade, new_box):
    batch = {new_box(labels={"batch": "7", "part": part}).name for part in "ab"}
    other = new_box(labels={"batch": "8"})
    assert {each["name"] for each in stockade.json("sandbox", "list", "--label", "batch=7")} == batch
    assert len(json.loads(stockade.ok("sandbox", "list", "--json", "--label", "batch=7", "--label", "part=a"))) == 1
    assert set(stockade.ok("sandbox", "delete", "--label", "batch=7").split()) == batch
    assert {each["sandbox"] for each in stockade.audit("--label", "batch=7")} == batch
    assert other.info()["state"] == "running"
