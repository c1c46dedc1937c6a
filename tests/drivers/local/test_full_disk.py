import contextlib
import subprocess
import time

import pytest

from lab import sdk
from lab.filling import full
from lab.sdk import output
from lab.waiting import eventually

pytestmark = pytest.mark.slow

FETCH = 'curl -fsS -H "Authorization: Bearer $TOKEN" https://api.example.com/n/{}'


@pytest.fixture
def install(small_install):
    return small_install(64 << 20)


def health(install):
    with contextlib.chdir(install.home):
        curl = ["curl", "-sw", " %{http_code}", "--unix-socket", "server.sock", "http://localhost/health"]
        return subprocess.check_output(curl, text=True)


def test_a_full_disk_under_the_trail_stops_egress_and_says_so(install, internet, download):
    loop = f"n=0; while :; do n=$((n+1)); {FETCH.format('$n')}; sleep 0.02; done"
    box = sdk.create(install, secrets={"TOKEN@api.example.com": "the-real-token"}, disk="32Mi", command=loop)
    running = download(box)
    with full(install):
        eventually(lambda: "egress has stopped" in (install.json("server", "status")["problem"] or ""))
        assert health(install) == '{"status":"failing"} 503'
        assert not running.wait().timed_out
        seen = len(internet.requests)
        time.sleep(1)
        assert len(internet.requests) == seen
        assert "the audit trail cannot be written" in install("audit").stderr
        refused = install("sandbox", "create")
        assert (refused.returncode, "free some space" in refused.stderr) == (1, True)

    eventually(lambda: len(internet.requests) > seen)
    assert output(box, FETCH.format("last")) == "ok"
    box.delete()
    assert {each.path for each in internet.requests} <= {each.get("path") for each in install.audit()}
    assert install.json("server", "status")["problem"] is None
    assert health(install) == '{"status":"ok"} 200'
    assert install.json("audit", "verify")["ok"]


def test_halt_and_delete_work_on_a_full_disk(install, internet, download):
    box = sdk.create(install, allow=["api.example.com"], disk="32Mi")
    running = download(box)
    with full(install):
        assert "halted" in install("halt").stderr
        assert not running.wait().timed_out
        install.ok("sandbox", "delete", box.name)
    assert {"halt", "sandbox.delete"} <= {each.get("action") for each in install.audit()}


def test_a_server_that_cannot_start_on_a_full_disk_says_so_and_loses_nothing(install):
    box = sdk.create(install, allow=["api.example.com"], disk="32Mi")
    install.ok("server", "stop")
    with full(install):
        result = install("exec", box.name, "--", "true")
        assert result.returncode == 125
        assert "full" in result.stderr or "free some space" in result.stderr
    install.ok("sandbox", "list")
    assert output(box, FETCH.format("after")) == "ok"
