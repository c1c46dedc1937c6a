"""The console's door and routes, as its page uses them. On a cluster, each request may reach another server."""

import contextlib

import pytest

from lab.box import Box
from lab.console_client import Visitor
from lab.waiting import eventually

REBOUND = "rebound.example.net"


def test_link_logs_in_once_and_only_the_consoles_own_page_reads_the_sandboxes(stockade, box):
    box.curl("https://seen.example.com/ https://seen.example.net/")
    visitor = Visitor(stockade)
    link = visitor.bearer
    assert visitor.ask("GET", "/console/")[0] == 200
    assert "default-src 'none'" in visitor.headers["Content-Security-Policy"]
    assert visitor.ask("GET", "/v1/console/overview")[0] == 401
    visitor.log_in()
    assert "Set-Cookie" not in visitor.headers
    assert visitor.ask("POST", "/console/session", Authorization=f"Bearer {link}")[0] == 401

    [card] = visitor.get(f"console/overview?name={box.name}")["sandboxes"]
    assert card["state"] == "running"
    assert all(visitor.get(f"sandboxes/{card['id']}/usage")["memory"] > 0 for _ in range(4))
    wanted = f"sandbox={box.name}&show=calls&since=10m&text=SEEN.example"
    seen = {(each["host"], each["verdict"]) for each in visitor.get(f"console/records?{wanted}")["records"]}
    assert seen == {("seen.example.com", "allow"), ("seen.example.net", "deny")}
    tallies = {
        each["host"]: (each["allowed"], each["denied"]) for each in visitor.get(f"console/hosts?{wanted}")["hosts"]
    }
    assert tallies["seen.example.com"] == (1, 0)

    assert visitor.ask("GET", "/v1/console/overview", Origin=visitor.origin, Sec_Fetch_Site="same-origin")[0] == 200
    for foreign in (
        {"Host": REBOUND},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "same-site"},
    ):
        assert visitor.ask("GET", "/v1/console/overview", **foreign)[0] == 403, foreign
    assert visitor.ask("GET", "/console/", Host=REBOUND)[0] == 403
    assert visitor.ask("DELETE", "/console/session")[0] == 204
    assert visitor.ask("GET", "/v1/console/overview")[0] == 401


@pytest.mark.slow
def test_what_is_taken_back_cuts_the_connections_that_needed_it_and_no_others(stockade, internet, tmp_path):
    (policy := tmp_path / "policy.yaml").write_text(
        "rules: [ask: '*.example.org', {ask: 'db.example.com:5432', protocol: tcp}]"
    )
    held = []
    internet.route("/held", lambda _, sock: held.append(sock) or True)
    internet.listen(5432, lambda sock: (held.append(sock), sock.recv(1)))
    visitor = Visitor(stockade).log_in()
    with contextlib.ExitStack() as stack, Box(stockade, "--policy", policy) as box:
        excepted = {"host": "excepted.example.com", "port": 443}
        assert visitor.ask("POST", f"/v1/sandboxes/{box.name}/allow", excepted)[0] == 200
        urls = [f"https://{host}/held" for host in ("excepted.example.com", "asked.example.org", "kept.example.org")]
        urls.insert(2, "telnet://db.example.com:5432")
        calls = [stack.enter_context(box.popen("curl", "-s", "--http1.1", "-m", "100", url)) for url in urls]
        eventually(lambda: len(visitor.get("approvals")) == 3)
        for each in visitor.get("approvals"):
            assert visitor.ask("POST", f"/v1/approvals/{each['id']}", {"answer": "sandbox"})[0] == 204
        eventually(lambda: len(held) == 4)

        ids = {each["host"]: each["id"] for each in stockade.json("exception", "list", "--sandbox", box.name)}
        kept = ids.pop("kept.example.org")
        stockade.ok("exception", "revoke", *ids.values())

        for each in calls[:3]:
            each.wait(60)
        assert {host for _, host in box.denials()} == ids.keys()
        assert [each["id"] for each in visitor.get(f"console/sandboxes/{box.name}")["exceptions"]] == [kept]
        assert calls[3].poll() is None
