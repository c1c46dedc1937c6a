"""What someone with the role `user` does in the console, on one machine's TLS listener and on the cluster alike."""

import contextlib

from playwright.sync_api import expect

from lab.box import Box
from lab.console_client import Visitor, link_of
from lab.console_page import answer, press, rows

VALUE = "a-users-real-secret"
POLICY = """\
rules:
  - allow: api.example.com
    credentials: [mine]
  - allow: rules.example.com
    http: [allow: GET /**]
  - ask: asked.example.com # <b>why</b>
"""
ADDED = {"source": "a preset", "text": "rules: [allow: preset.example.com]"}


def users_day(page, admin, user):
    with contextlib.ExitStack() as stack:
        for owner, name in ((user, "mine"), (admin, "theirs")):
            owner.ok("credential", "set", name, "--env", "KEY", "--host", "api.example.com", input=VALUE)
            stack.callback(owner.ok, "credential", "delete", name)
        box = _create(user)
        stack.callback(user.ok, "sandbox", "delete", box.name)
        replies = []
        page.on("requestfinished", lambda request: replies.append(request.response()))
        page.goto(link_of(user))
        expect(page.locator("#who")).to_contain_text("· user")
        expect(page.locator("#sandboxes strong")).to_have_text([box.name])
        expect(page.locator("nav a:visible")).to_have_text(["Activity", "Credentials"])
        expect(page.get_by_role("button", name="Halt")).to_have_count(0)

        _finds_a_credentials_uses(page, box)
        assert [each.url for each in replies if "credential" in each.url and VALUE in each.text()] == []
        _allows_and_takes_back(page, box)
        _stops(page, box)


def _create(user):
    """Through the API, since only a preset adds rules through the command."""
    api = Visitor(user)
    request = {"policy": {"source": "mine.yaml", "text": POLICY}, "added_rules": [ADDED], "allow": ["www.example.com"]}
    status, view = api.ask("POST", "/v1/sandboxes", request, Authorization=f"Bearer {user.env['STOCKADE_TOKEN']}")
    assert status == 201, view
    return Box(user, existing=view["name"])


def _finds_a_credentials_uses(page, box):
    page.get_by_role("link", name="Credentials").click()
    expect(page.locator("#credentials strong")).to_have_text(["mine"])
    expect(page.locator("#credentials li")).to_contain_text("api.example.comNo use on record")
    box.curl('-H "Authorization: Bearer $KEY" https://api.example.com/used https://www.example.com/without')
    expect(page.locator("#credentials li")).to_contain_text(f"{box.name} → api.example.com")
    page.get_by_role("link", name="Show the uses of mine").click()
    expect(rows(page).locator(".call")).to_have_text(["GET api.example.com/used"])
    assert [each["path"] for each in box.stockade.audit("--credential", "mine")] == ["/used"]


def _allows_and_takes_back(page, box):
    put = "-f -X PUT https://rules.example.com/wanted"
    page.get_by_role("link", name=f"Manage {box.name}").click()
    expect(page.locator("#policy h3")).to_have_text(
        ["Added by a preset", "mine.yaml", "Allowed by --allow and --secret"]
    )
    assert page.locator("#policy pre").all_text_contents() == [ADDED["text"], POLICY, "www.example.com"]

    assert box.curl(put).returncode != 0
    press(page, "#notice", "Allow…")
    press(page, "#details", "Allow this request")
    expect(page.get_by_role("dialog")).to_contain_text("may now call")
    press(page, "#details", "Close")
    with box.popen("curl", "-sf", "https://asked.example.com/") as call:
        answer(page, "asked.example.com", "Allow for this sandbox")
        assert call.wait() == 0
    assert box.curl(put).returncode == 0

    listed = page.locator("#exceptions .call")
    expect(listed).to_have_text(["PUT rules.example.com/wanted", "connect asked.example.com:443"])
    for left in (1, 0):
        page.get_by_role("button", name="Take back").first.click()
        press(page, "#confirm", "Take it back")
        expect(listed).to_have_count(left)
    assert box.curl(put).returncode != 0


def _stops(page, box):
    press(page, "#sandbox", "Stop")
    press(page, "#confirm", "Cancel")
    assert box.stockade.json("sandbox", "get", box.name)["state"] == "running"
    press(page, "#sandbox", "Stop")
    press(page, "#confirm", "Stop it")
    expect(page.locator("#sandbox-state")).to_have_text("stopped")
    expect(page.locator("#policy-note")).to_have_text("None, since it does not run.")
    acts = [
        each["action"]
        for each in box.records()
        if each.get("actor") and each.get("action", "sandbox.exec") != "sandbox.exec"
    ]
    assert acts == ["sandbox.allow", "approval.allow", "sandbox.revoke", "approval.revoke", "sandbox.stop"]
