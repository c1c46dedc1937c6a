"""The console's door and routes, as its page uses them. On a cluster, each request may reach another server."""

from lab.console_client import Visitor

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
    assert {"host": "seen.example.com", "allowed": 1, "denied": 0} in visitor.get(f"console/hosts?{wanted}")["hosts"]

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
