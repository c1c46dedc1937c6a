import subprocess
import time

import pytest
from websockets.exceptions import ConnectionClosed

from lab.sdk import output
from lab.visitor import PORT, SERVING, visit, websocket
from lab.waiting import eventually

FETCH = "curl -fsS https://api.example.com/"
DIRECT = {"rules": [{"allow": "api.example.com", "transport": "direct"}]}


@pytest.fixture(autouse=True)
def resumed(stockade):
    yield
    stockade.ok("resume")


def test_halt_cuts_open_connections_and_kills_no_process(stockade, new_box, download):
    served, direct = new_box(allow=["api.example.com"], **SERVING), new_box(policy=DIRECT)
    downloads = download(served), download(direct)
    eventually(served.logs)
    with websocket(served.url(PORT)) as socket:
        stockade.ok("halt")
        with pytest.raises(ConnectionClosed):
            socket.recv(30)
    assert [each.wait().timed_out for each in downloads] == [False, False]
    assert output(served, "pgrep -cx python3") == "1"


@pytest.mark.slow
def test_nothing_new_passes_until_resume(stockade, new_box, internet):
    box = new_box(allow=["api.example.com"], **SERVING)
    through_proxy = ["curl", "-fsS", "--cacert", "/dev/stdin", "--proxy", box.proxy_url(), "https://api.example.com/"]

    def what_passes():
        proxied = subprocess.run(through_proxy, input=box.info()["ca_certificate"].encode(), capture_output=True)
        return {
            "lookup": box.exec("getent hosts api.example.com").exit_code == 0,
            "request": box.exec(FETCH).exit_code == 0,
            "request with no lookup": box.exec(f"{FETCH} --resolve api.example.com:443:198.18.0.10").exit_code == 0,
            "port": visit(box.url(PORT))[0] == 200,
            "proxy": proxied.returncode == 0,
        }

    eventually(box.logs)
    stockade.ok("halt")
    assert not any(what_passes().values())
    assert (internet.connections, internet.resolver.queries) == ([], [])
    assert {each["reason"] for each in box.audit(denied=True)} == {"halted"}
    stockade.ok("resume")
    assert all(what_passes().values())


@pytest.mark.slow
def test_halt_refuses_new_sandboxes_and_is_audited_with_its_actor(stockade, new_box):
    (stopped := new_box()).stop()
    stockade.ok("halt")
    for command in (("sandbox", "create"), ("sandbox", "start", stopped.name)):
        result = stockade(*command)
        assert (result.returncode, "stockade resume" in result.stderr) == (1, True)
    status = stockade.json("server", "status")
    assert status["halted"]
    stockade.ok("resume")
    acts = [(each.get("action"), each.get("actor")) for each in stockade.audit("--last", "2")]
    assert acts == [("halt", status["user"]), ("resume", status["user"])]
    stopped.start()


@pytest.mark.slow
def test_a_change_of_policy_does_not_lift_the_halt(stockade, new_box, internet):
    box = new_box()
    stockade.ok("halt")
    box.update(allow=["api.example.com"])
    assert box.exec(FETCH).exit_code != 0
    stockade.ok("resume")
    assert output(box, FETCH) == "ok"


@pytest.mark.slow
def test_timers_wait_during_a_halt(stockade, new_box):
    box = new_box()
    stockade.ok("halt")
    box.update(auto_stop="500ms")
    time.sleep(2)
    assert box.info()["state"] == "running"
    stockade.ok("resume")
    eventually(lambda: box.info()["state"] == "stopped")
