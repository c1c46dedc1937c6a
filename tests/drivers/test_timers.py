import contextlib
import time
import urllib.request

import pytest

from lab.sdk import output
from lab.waiting import eventually

pytestmark = pytest.mark.slow

BACKGROUND = "({}) >/dev/null 2>&1 &"


def state(box):
    return box.info()["state"]


def test_an_idle_sandbox_is_stopped_and_later_deleted(stockade, new_box):
    untimed, box = new_box(), new_box(auto_stop="1s", auto_delete="2s")
    eventually(lambda: state(box) == "stopped")
    assert "idle" in box.info()["cause"]
    eventually(lambda: stockade("sandbox", "get", box.name).returncode == 1)
    expected = [("sandbox.stop", "(server)"), ("sandbox.delete", "(server)")]
    eventually(lambda: [(each["action"], each["actor"]) for each in box.audit()[1:]] == expected)
    assert state(untimed) == "running"


def test_each_kind_of_activity_holds_the_timer_off(new_box, download):
    allowed = {"allow": ["api.example.com"]}
    busy = {
        "main": new_box(command="sleep 600"),
        "exec": new_box(),
        "requests": new_box(**allowed),
        "one long download": new_box(**allowed),
        "port": new_box(ports=[8000]),
    }
    idle = {"a silent process": new_box(), "denied requests": new_box()}
    fetch_again = BACKGROUND.format("while sleep 0.3; do curl -s https://api.example.com/; done")
    output(busy["requests"], fetch_again)
    output(busy["one long download"], BACKGROUND.format("curl -s https://api.example.com/endless"))
    output(busy["port"], BACKGROUND.format("python3 -m http.server 8000"))
    output(idle["a silent process"], BACKGROUND.format("sleep 600"))
    output(idle["denied requests"], fetch_again)
    url = busy["port"].url(8000)

    with busy["exec"].stream(["sleep", "600"]):
        for box in (*busy.values(), *idle.values()):
            box.update(auto_stop="3s")
        for _ in range(20):
            with contextlib.suppress(OSError):  # Until the server inside listens.
                urllib.request.urlopen(url).close()
            time.sleep(0.3)
        eventually(lambda: all(state(box) == "stopped" for box in idle.values()), seconds=2)
        assert {name: state(box) for name, box in busy.items()} == dict.fromkeys(busy, "running")
    eventually(lambda: state(busy["exec"]) == state(busy["port"]) == "stopped")


def test_update_turns_a_timer_off(stockade, new_box):
    (box := new_box(auto_stop="3s")).update(auto_stop="off")
    twin = new_box(auto_stop="4s")
    eventually(lambda: state(twin) == "stopped")
    assert state(box) == "running"
    assert "cannot be zero" in stockade("sandbox", "update", box.name, "--auto-stop", "0").stderr
