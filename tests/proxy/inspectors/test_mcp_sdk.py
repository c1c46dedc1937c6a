"""`mcp` rules between the client and the server of MCP's own SDK."""

import json
import os

import pytest

import lab
from lab import servers
from lab.waiting import eventually
from proxy.inspectors import sdk_program

pytestmark = pytest.mark.slow
HOST, PORTS = "mcp.example.com", {"events": 9450, "json": 9451}
RULES = [{"allow": "search_*"}, {"ask": "create_issue"}, {"deny": "delete_*"}]
POLICY = {"rules": [{"allow": [f"{HOST}:{port}" for port in PORTS.values()], "mcp": RULES}]}
AROUND = {"tools": ["search_issues", "create_issue"], "next": "search_issues got more"}


@pytest.fixture(scope="module")
def log(session_internet, libraries, tmp_path_factory):
    """Of the tools that the server ran."""
    file = tmp_path_factory.mktemp("mcp") / "log"
    program = ["/usr/bin/python3", sdk_program.PROGRAMS / "mcp_server.py", lab.SPARE_V4, PORTS["events"]]
    argv = session_internet.command([*program, *session_internet.issue(HOST), file])
    with servers.running(argv, lab.SPARE_V4, PORTS["json"], env=os.environ | {"PYTHONPATH": str(libraries)}):
        yield file


@pytest.fixture(scope="module")
def client(stockade, libraries):
    with sdk_program.running(stockade, libraries, "mcp_calls.py", policy=POLICY) as program:
        yield program


@pytest.fixture(params=[(port, mode) for port in PORTS for mode in ("auto", "legacy")], ids="-".join)
def call(request, client, log, internet):
    """Begins a session that calls this tool. `auto` is the newest protocol, and `legacy` the one with a handshake."""
    internet.resolver.set(HOST, lab.SPARE_V4)
    log.write_text("")
    client.forget()
    replies, mode = request.param
    return lambda tool: client.begin(url=f"https://{HOST}:{PORTS[replies]}/mcp", mode=mode, tool=tool)


def test_an_allowed_tool_is_listed_and_runs_and_nothing_is_denied(client, call):
    call("search_issues")
    assert client.read() == AROUND | {"text": "search_issues got a leak"}
    records = client.records("http")
    assert {each["verdict"] for each in records} == {"allow"}
    assert "search_issues" in json.dumps(records) and "a leak" not in json.dumps(records)


def test_a_denied_tool_is_not_listed_and_its_call_gets_the_reason(client, call, log):
    for tool, reason in (("delete_repo", "denies"), ("unlisted", "has no `mcp` rule that allows")):
        call(tool)
        error = (found := client.read()).pop("error")
        assert "Stockade denied" in error and reason in error and tool in error
        assert found == AROUND
    assert log.read_text().split() == ["search_issues"] * 2


def test_ask_holds_a_call_until_the_answer(stockade, client, call, log):
    for answer, outcome in (("deny", "error"), ("allow", "text")):
        call("create_issue")
        (question,) = eventually(lambda: stockade.json("approval", "list"))
        assert "create_issue" in json.dumps(question) and "a leak" in json.dumps(question)
        assert "create_issue" not in log.read_text()
        stockade.ok("approval", answer, question["id"])
        assert client.read().keys() == {*AROUND, outcome}
    assert log.read_text().split() == ["search_issues", "create_issue", "search_issues"]
