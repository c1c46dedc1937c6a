"""Every request is judged, and the request that was judged is the one that is sent (invariant 5)."""

import re

import pytest

HOST = "rules.example.com"


def request(target, method="GET", *headers):
    return "\r\n".join([f"{method} {target} HTTP/1.1", f"Host: {HOST}", *headers, "", ""]).encode()


def statuses(box, *requests):
    """Pipelined on one intercepted connection, with an allowed request at the end."""
    replies = box.send(b"".join(requests) + request("/last", "GET", "Connection: close"), HOST, 443, HOST)
    return [int(status) for status in re.findall(rb"HTTP/1\.1 (\d{3})", replies)]


def test_denied_request_gets_403_with_the_reason_and_the_rule(box, internet):
    result = box.curl(f"-i https://{HOST}/admin/users?key=private")

    head, _, body = result.stdout.partition("\n\n")
    assert head.startswith("HTTP/1.1 403")
    assert "stockade-reason: http-rule" in head.lower()
    assert "/admin/**" in body
    assert "/admin/**" in result.stderr
    assert internet.requests == []
    [record] = box.records(verdict="deny")
    assert (record["method"], record["path"], record["status"]) == ("GET", "/admin/users", 403)


def test_request_that_no_rule_matches_is_denied_with_the_rule_to_add(box, internet):
    result = box.curl(f"-X DELETE https://{HOST}/issues")

    assert "allow: DELETE /issues" in result.stderr
    assert internet.requests == []


def test_each_pipelined_request_is_judged_by_itself(box, internet):
    sent = [request("/a"), request("/admin"), request("/issues", "POST"), request("/a", "POST"), request("/a", "HEAD")]

    assert statuses(box, *sent) == [200, 403, 200, 403, 200, 200]
    seen = [f"{each.method} {each.path}" for each in internet.requests]
    assert seen == ["GET /a", "POST /issues", "HEAD /a", "GET /last"]


def test_other_spellings_of_a_denied_path_never_reach_the_origin(box, internet):
    paths = ["/public/../admin", "/public/%2e%2e/admin", "//admin", "/admin;x", "/%61dmin", "/admin%2fx", "/ADMIN/"]

    assert statuses(box, *map(request, paths)) == [403] * len(paths) + [200]
    assert [each.path for each in internet.requests] == ["/last"]


def test_allowed_target_reaches_the_origin_as_sent(box, internet):
    targets = ["/@scope%2fname", "/a//b/?q=/../admin&x=%2F+"]

    assert statuses(box, *map(request, targets)) == [200, 200, 200]
    assert [each.target for each in internet.requests] == [*targets, "/last"]


@pytest.mark.parametrize("header", ["X-HTTP-Method-Override: DELETE", "X-Original-URL: /admin"])
def test_override_header_is_no_way_around_a_rule(box, internet, header):
    assert statuses(box, request("/a", "GET", header)) == [403, 200]
    assert [each.path for each in internet.requests] == ["/last"]


@pytest.mark.parametrize("protocol", ["websocket", "h2c"])
def test_upgrade_answered_with_200_is_still_judged(box, internet, protocol):
    upgrade = request("/a", "GET", "Connection: Upgrade", f"Upgrade: {protocol}")

    assert statuses(box, upgrade, request("/admin")) == [200, 403, 200]
    assert [each.path for each in internet.requests] == ["/a", "/last"]


def test_body_of_a_denied_request_is_not_read_as_a_request(box, internet):
    hidden = request("/hidden")

    assert statuses(box, request("/admin", "POST", f"Content-Length: {len(hidden)}") + hidden)[0] == 403
    assert "/hidden" not in [each.path for each in internet.requests]


def test_equal_fields_on_one_connection_are_judged_with_each_path(stockade, internet, tmp_path):
    http = "[{deny: DELETE /kept}, {allow: '* /**'}]"
    (policy := tmp_path / "policy.yaml").write_text(f"rules: [{{allow: api.example.com, http: {http}}}]")
    curl = "curl -s -o /dev/null -w '%{http_code} ' -H \"Authorization: Bearer $TOKEN\""
    script = f"{curl} -H 'X-HTTP-Method-Override: DELETE' 'https://api.example.com/{{other,kept,other}}'"

    result = stockade.sh(script, "--policy", policy, "--secret", "TOKEN@api.example.com", env={"TOKEN": "the-real-one"})

    assert result.stdout == "200 403 200 "
    assert [each.path for each in internet.requests] == ["/other"] * 2


def test_advice_allows_no_more_than_the_denied_path(box):
    assert "- allow: DELETE /%2A%2A`" in box.curl("-X DELETE 'https://rules.example.com/**'").stderr
