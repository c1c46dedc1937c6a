"""The server's exports, from a sandbox's call to the collector."""

import json
import os
import signal
import threading

import pytest

from lab.collector import TAKEN, Collector
from lab.waiting import eventually

pytestmark = pytest.mark.slow

SECRET = "collectors-secret"
LOOK_AND_CALL = "env; cat /proc/[0-9]*/environ; curl -s https://api.example.com/{}"


def test_hanging_collector_holds_up_no_call_and_misses_no_record(fresh_stockade, internet, tmp_path):
    collector, file, asked, released = Collector(internet), tmp_path / "audit.jsonl", *(threading.Event() for _ in "ab")
    collector.answer = lambda _: asked.set() or (released.wait() and b"")
    install = fresh_stockade(
        STOCKADE_EXPORT_FILE=file,
        STOCKADE_EXPORT_OTLP=Collector.URL,
        STOCKADE_EXPORT_OTLP_HEADERS=f"Authorization=Bearer%20{SECRET}",
        STOCKADE_AUDIT_RETENTION="0.5s",
    )

    def lines():
        return [json.loads(each) for each in file.read_text().split("\n")[:-1]]

    def call(path):
        seen = install.sh(LOOK_AND_CALL.format(path), "--allow", "api.example.com").stdout
        assert seen.endswith("ok\n")
        assert SECRET not in seen
        eventually(lambda: lines()[-1].get("action") == "sandbox.delete")

    install.ok("sandbox", "list")
    assert asked.wait(30)
    call("before")
    os.kill(install.json("server", "status")["pid"], signal.SIGKILL)
    eventually(lambda: install("server", "status").returncode == 1)
    call("after")

    # Retention has had many turns by now, and only the collector keeps it back.
    records = install.audit()
    assert list({each["seq"]: each for each in lines()}.values())[: len(records)] == records
    assert {each["destination"]: each["waiting"] for each in install.json("server", "status")["exports"]}["otlp"] > 0
    collector.answer = lambda _: TAKEN
    released.set()

    eventually(lambda: "audit.prune" in collector.values("stockade.action"))
    delivered = collector.values("stockade.seq")
    assert delivered == list(range(1, len(delivered) + 1))
    assert [each for each in collector.values("url.path") if each] == ["/before", "/after"]
    assert "/before" not in {each.get("path") for each in install.audit()}
    assert "export to otlp" in (status := install.ok("server", "status"))
    assert SECRET not in status + file.read_text() + (install.home / "server.log").read_text()
