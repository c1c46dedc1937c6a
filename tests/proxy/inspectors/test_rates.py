import time

import pytest

from lab.box import Box

pytestmark = pytest.mark.slow
POLICY = """
rules:
  - allow: api.example.com
    rate: 3/hour
  - allow: quick.example.com
    rate: 1/second
  - allow: paths.example.com
    http:
      - allow: POST /**
        rate: 1/day
      - allow: GET /**
  - allow: tools.example.com
    mcp:
      - allow: search
        rate: 2/hour
  - allow: direct.example.com
    transport: direct
    rate: 1/hour
"""


@pytest.fixture(scope="module")
def box(stockade, policy_file):
    with Box(stockade, "--policy", policy_file(POLICY)) as box:
        yield box


def test_calls_beyond_the_rate_get_429_and_do_not_leave(box, send, stockade, policy_file, internet):
    statuses = box.curl("-Z -w '%{http_code}\\n' -o '/tmp/#1' 'https://api.example.com/[1-8]'").stdout.split()
    assert (sorted(statuses), len(internet.requests)) == (["200"] * 3 + ["429"] * 5, 3)
    stockade.ok("sandbox", "update", box.name, "--policy", policy_file(f"# Every line has moved.\n{POLICY}"))
    reply = send(box, "api.example.com/", method="GET")
    assert (reply.status, reply.reason) == (429, "rate")
    assert 3400 < int(reply.headers["retry-after"]) <= 3600
    assert ("rate", "api.example.com") in box.denials()
    with Box(stockade, "--policy", policy_file(POLICY)) as other:
        assert send(other, "api.example.com/", method="GET").status == 200


def test_a_call_passes_again_after_the_time_that_it_was_told(box, internet):
    script = "-w '%{http_code} %header{retry-after}\\n' -o '/tmp/#1' 'https://quick.example.com/[1-20]'"
    assert "429 1" in box.curl(script).stdout.splitlines()
    time.sleep(1)
    assert box.curl("https://quick.example.com/").stdout == "ok\n"


def test_the_rate_of_one_entry_leaves_the_others_alone(box, send, internet):
    calls = ("POST", "POST", "GET")
    assert [send(box, "paths.example.com/a", method=each).status for each in calls] == [200, 429, 200]
    assert send(box, "paths.example.com/a", method="GET", headers={"X-HTTP-Method-Override": "POST"}).status == 403


def test_each_call_in_a_batch_counts(box, send, internet):
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "search"}}
    assert send(box, "tools.example.com/mcp", [call] * 3).status == 429
    assert send(box, "tools.example.com/mcp", [call] * 2).status == 200
    reply = send(box, "tools.example.com/mcp", call)
    assert (reply.status, reply.json["id"], reply.json["error"]["data"]) == (429, 1, {"reason": "rate"})


def test_without_interception_connections_count(box, internet):
    assert [box.curl("-k https://direct.example.com/").stdout for _ in range(2)] == ["ok\n", ""]
    assert ("rate", "direct.example.com") in box.denials()
