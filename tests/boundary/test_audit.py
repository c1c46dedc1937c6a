"""Every decision has its record, readable once the command that caused it has ended."""

import json
from datetime import UTC, datetime

import pytest

from lab.box import Box

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def ended(stockade):
    """A sandbox that made one allowed and one denied call, and is gone."""
    with Box(stockade, "--allow", "www.example.com", "--label", "suite=audit") as box:
        box.curl("https://www.example.com/status/404?key=private https://api.example.net/")
    return box


def test_request_record_has_the_documented_fields_and_outlives_its_sandbox(ended):
    [record] = ended.records(kind="http")

    expected = {"sandbox": ended.name, "verdict": "allow", "reason": "rule", "count": 1, "transport": "upstream"}
    expected |= {"host": "www.example.com", "port": 443, "method": "GET", "path": "/status/404", "status": 404}
    assert {name: record[name] for name in expected} == expected
    assert all(record[name] for name in ("seq", "sandbox_id", "owner", "policy", "rule"))
    assert datetime.fromisoformat(record["time"]).tzinfo == UTC


def test_lifecycle_is_recorded_with_its_actor(ended):
    records = ended.records(kind="lifecycle")

    assert {"sandbox.create", "sandbox.exec", "sandbox.delete"} <= {each["action"] for each in records}
    assert all(each["actor"] for each in records)


def test_filters_select_and_combine(stockade, ended):
    everything = stockade.audit("--sandbox", ended.name)
    middle = everything[len(everything) // 2]

    def only(*filters):
        return stockade.audit("--sandbox", ended.name, *filters)

    assert {each["host"] for each in only("--denied")} == {"api.example.net"}
    assert only("--since", middle["time"]) == [each for each in everything if each["time"] >= middle["time"]]
    assert only("--until", middle["time"]) == [each for each in everything if each["time"] <= middle["time"]]
    assert only("--last", "2", "--since", "1h", "--owner", middle["owner"]) == everything[-2:]
    assert only("--owner", "someone-else") == []
    assert stockade.audit("--label", "suite=audit") == everything


def test_table_shows_a_call_on_one_line(stockade, ended):
    head, *rows = stockade.ok("audit", "--sandbox", ended.name).splitlines()

    assert head.split()[:4] == ["TIME", "SANDBOX", "KIND", "VERDICT"]
    assert any("GET www.example.com/status/404" in row and " 404 " in row for row in rows)


def test_what_an_agent_wrote_cannot_steer_the_terminal(stockade, box):
    box.exec("true", "\x1b[2J\nforged line")

    table = stockade.ok("audit", "--sandbox", box.name, "--last", "1")

    assert len(table.splitlines()) == 2
    assert r"\x1b[2J\nforged line" in table


def test_identical_denials_are_folded_and_all_counted(box):
    result = box.curl("-o /dev/null 'https://rules.example.com/admin?[1-200]' >/dev/null")

    records = box.records(verdict="deny")
    assert sum(each["count"] for each in records) == 200 > len(records)
    assert len(result.stderr.splitlines()) == 1


def test_follow_prints_new_records_with_their_status(stockade, box):
    with stockade.popen("audit", "--follow", "--json", "--sandbox", box.name, "--last", "1") as follower:
        try:
            follower.stdout.readline()
            box.curl("https://www.example.com/status/418")
            record = next(each for each in map(json.loads, follower.stdout) if each.get("path") == "/status/418")
        finally:
            follower.terminate()

    assert record["status"] == 418


def test_verify_prints_a_head_that_stays_in_the_chain(stockade, box):
    head = stockade.ok("audit", "verify").strip()
    box.ok("true")

    assert stockade.ok("audit", "verify", "--head", head).strip() != head
    assert stockade("audit", "verify", "--head", "f" * 64).returncode == 1
