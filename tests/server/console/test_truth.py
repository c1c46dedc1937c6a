"""The console in Chromium: what it shows is so, is so now, and stays where it was aimed at."""

import http.server
import json
import os
import signal
import threading
import time
from email.utils import formatdate
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from lab.console_client import link_of
from lab.console_page import answer, look_away, press, rows, status_of
from lab.console_user import users_day
from stockade.model import limits

pytestmark = pytest.mark.slow

DROPS_ALL_AT_THE_FIRST_NO = """
import select, socket
calls = [socket.create_connection(("refused.example.org", 80)) for _ in range(30)]
for each in calls:
    each.sendall(b"GET / HTTP/1.1\\r\\nHost: refused.example.org\\r\\n\\r\\n")
select.select(calls, [], [])
for each in reversed(calls):
    each.close()
"""


class Stranger(http.server.BaseHTTPRequestHandler):
    """Has taken the port of a server that stopped, and plays the next one."""

    def do_GET(self):
        self.reply(401, {"message": "ended"})

    def do_POST(self):
        self.reply(200, {"sealed": list(b"\0" * 12 + b"http://127.0.0.1:1/console/#stl_forged")})

    def reply(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


def test_says_since_when_it_is_not_live_and_finds_the_next_server(blank, fresh_stockade):
    page, install = blank, fresh_stockade()
    page.goto(link_of(install).replace("#", "?show=acts#"))
    expect(rows(page, "console.login")).to_have_count(1)
    first, states = page.url, page.locator("#connection, #live")
    expect(states).to_have_text(["Live", "Live"])

    os.kill(server := install.json("server", "status")["pid"], signal.SIGSTOP)
    try:
        expect(page.get_by_role("alert")).to_contain_text("The server does not answer")
    finally:
        os.kill(server, signal.SIGCONT)
    expect(states).to_have_text(["Live", "Live"])

    install.ok("server", "stop")
    expect(page.get_by_role("alert")).to_contain_text("out of reach")
    expect(states).to_have_text(["Not live", "Not live"])
    expect(page).to_have_title("Not live · Stockade")
    since = page.get_by_role("alert").inner_text().splitlines()[0]
    assert since.startswith("Not live since ")

    with http.server.ThreadingHTTPServer(("127.0.0.1", urlsplit(first).port), Stranger) as stranger:
        threading.Thread(target=stranger.serve_forever).start()
        try:
            for _ in range(2):  # It asks again, so it did not follow the first.
                page.wait_for_event("response", lambda reply: "/session/next" in reply.url)
        finally:
            stranger.shutdown()
    assert (page.url, page.get_by_role("alert").inner_text().splitlines()[0]) == (first, since)

    install.ok("sandbox", "list")
    expect(rows(page, "console.login")).to_have_count(2)
    expect(states).to_have_text(["Live", "Live"])
    expect(page.get_by_role("alert")).to_have_count(0)
    assert (urlsplit(page.url).port != urlsplit(first).port, urlsplit(page.url).query) == (True, "show=acts")


def test_calls_leave_the_period_as_time_passes(page, box, internet):
    def twenty_minutes_later(route):
        reply = route.fetch()
        route.fulfill(response=reply, headers=reply.headers | {"date": formatdate(time.time() + 1200, usegmt=True)})

    status_of(box, "https://api.example.com/aging")
    page.get_by_label("Period").select_option("15 minutes")
    shown = [rows(page, "/aging"), page.locator("#chart li", has_text="api.example.com")]
    for each in shown:
        expect(each).to_have_count(1)
    page.route("**/v1/**", twenty_minutes_later)
    for each in shown:
        expect(each).to_have_count(0)
    page.get_by_label("Period").select_option("1 hour")
    for each in shown:
        expect(each).to_have_count(1)
    page.unroute_all(behavior="ignoreErrors")


def test_nothing_moves_under_the_pointer(page, stockade, box, internet):
    status_of(box, "-X PUT https://rules.example.com/aimed")
    page.set_viewport_size({"width": 1280, "height": 1000})
    (aimed := rows(page, "/aimed")).hover()
    place = aimed.bounding_box()

    box.exec("curl -s -X PUT https://rules.example.com/intruder 'http://new[1-8].example.net/'")
    with stockade.popen("exec", box.name, "--", "curl", "-sf", "https://first.example.org/") as first:
        expect(page.locator("#live")).to_contain_text("new, held back")
        expect(page.locator("#chart")).to_contain_text("Other hosts")
        expect(question := page.locator("#approvals li", has_text="first.example.org")).to_be_visible()
        assert (aimed.bounding_box(), rows(page, "/intruder").count()) == (place, 0)

        question.hover()
        expect(rows(page, "/intruder")).to_have_count(1)
        place = question.bounding_box()
        with stockade.popen("exec", box.name, "--", "curl", "-sf", "https://second.example.org/") as second:
            expect(page.locator("#approvals li")).to_have_count(2)
            stockade.ok("approval", "deny", stockade.json("approval", "list", "--sandbox", box.name)[0]["id"])
            expect(question.get_by_role("button")).to_have_count(0)
            assert question.bounding_box() == place
            answer(page, "second.example.org", "Allow once")
            assert (first.wait() != 0, second.wait()) == (True, 0)
    expect(page.locator("#approvals-panel")).to_be_hidden()


def test_a_failed_answer_stays_in_view_and_a_persons_no_is_shown_as_theirs(page, stockade, box, internet):
    with stockade.popen("exec", box.name, "--", "python3", "-c", DROPS_ALL_AT_THE_FIRST_NO) as client:
        expect(page.locator("#approvals li")).to_contain_text("30 calls")
        page.route("**/approvals/*", lambda route: route.abort(), times=1)
        answer(page, "refused.example.org", "Deny")
        expect(page.get_by_role("alert")).to_contain_text("did not count")
        answer(page, "refused.example.org", "Deny")
        assert client.wait() == 0

    expect(rows(page, "refused.example.org").locator(".outcome")).to_have_text("\u00d730by root")
    said = {each["detail"] for each in box.audit(denied=True) if each["host"] == "refused.example.org"}
    assert said == {"a person said no"}
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
    press(page, "#failed", "Dismiss")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_denial_is_told_once_in_any_view_and_a_quiet_one_only_when_asked_for(page, box, internet):
    page.get_by_role("link", name="Credentials").click()
    place = page.locator("#credentials-view").bounding_box()["y"]
    box.exec("curl -s https://told.example.net/ https://telemetry.example.com/")
    expect(page.locator("#notice")).to_contain_text("lookup told.example.net")
    assert page.locator("#credentials-view").bounding_box()["y"] == place

    press(page, "#notice", "Allow…")
    press(page, "#details", "Allow HTTPS to this host")
    expect(page.get_by_role("dialog")).to_contain_text("may now call told.example.net:443")
    press(page, "#details", "Close")
    assert status_of(box, "https://told.example.net/") == "200"

    page.get_by_role("link", name="Activity").click()
    expect(rows(page, "GET told.example.net")).to_have_count(1)
    lookups = sum(each["count"] for each in box.audit(denied=True) if each["host"] == "told.example.net")
    expect(rows(page, "lookup told.example.net").locator(".tag")).to_have_text(f"\u00d7{lookups}")
    expect(page.locator("#notice-text")).to_have_text("No new denials")
    assert "telemetry" not in page.locator("#activity").inner_text()
    page.get_by_label("Kind of record").select_option("Quiet denials")
    expect(rows(page)).to_contain_text(["lookup telemetry.example.com"])


def test_a_long_path_is_allowed_whole_or_said_to_be_too_long(page, box, internet):
    long, too_long = (f"https://rules.example.com/{name}/{'x' * size}/end" for name, size in (("a", 3000), ("b", 7000)))
    assert [status_of(box, f"-X PUT {each}") for each in (long, too_long)] == ["403", "403"]
    rows(page, "/b/xxx").click()
    expect(page.get_by_role("dialog")).to_contain_text("too long for a record")
    expect(page.locator("#allowing button")).to_have_count(0)
    press(page, "#details", "Close")

    page.get_by_role("searchbox", name="Search").fill(long[: limits.CONSOLE_SEARCH])
    expect(rows(page)).to_have_count(1)
    rows(page).click()
    expect(page.locator("#details-title")).to_contain_text("xxx/end")
    press(page, "#details", "Allow this request")
    expect(page.get_by_role("dialog")).to_contain_text("may now call")
    assert [status_of(box, f"-X PUT {each}") for each in (long, f"{long}less")] == ["200", "403"]


def test_a_pasted_url_is_found_and_each_view_has_an_address_that_back_returns_to(page, stockade, box, internet):
    box.exec("curl -s https://api.example.com/pasted/1?key=x https://api.example.com/pasted/2 http://unmet.example.net")
    start, search = page.url, page.get_by_role("searchbox", name="Search")
    for url, found in (
        ("http://unmet.example.net/a/b", "lookup unmet.example.net"),
        ("https://me:hunter2@API.example.com:443/pasted/1?key=hunter2#top", "GET api.example.com/pasted/1"),
    ):
        search.fill(url)
        expect(rows(page).locator(".call")).to_have_text([found])
    assert "hunter2" not in page.url

    rows(page).click()
    record = page.url
    page.reload()
    expect(page.get_by_role("dialog")).to_contain_text("/pasted/1")
    page.go_back()
    expect(page.get_by_role("dialog")).to_have_count(0)
    page.get_by_role("link", name=f"Manage {box.name}").click()
    expect(page.locator("#sandbox-title")).to_have_text(box.name)
    page.go_back()
    expect(search).to_have_value("https://API.example.com:443/pasted/1")
    look_away(page)
    page.go_back()
    expect(rows(page, "/pasted/2")).to_have_count(1)
    assert (page.url, search.input_value()) == (start, "")

    (other := page.context.new_page()).goto(record)  # It has no session yet.
    expect(other.get_by_text("To log in")).to_be_visible()
    other.goto(link_of(stockade))
    expect(other.get_by_role("dialog")).to_contain_text("/pasted/1")
    other.goto(f"{start}&view=nowhere&record=999999999")
    expect(other.get_by_role("alert")).to_contain_text("no such record")
    expect(rows(other, "/pasted/2")).to_have_count(1)


def test_a_user_sees_and_manages_their_own_over_tls(blank, remote, internet):
    users_day(blank, remote, remote.caller("erin"))
