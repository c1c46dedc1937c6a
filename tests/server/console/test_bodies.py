"""The console in Chromium: model calls with their usage, GraphQL and MCP, and denials that no exception lifts."""

import json

import pytest
from playwright.sync_api import expect

import lab
from lab.box import Box
from lab.console_client import link_of
from lab.console_page import answer, look_away, press, rows

pytestmark = pytest.mark.slow

POLICY = """
rules:
  - allow: llm.example.com
    model: {api: anthropic, models: [small], budget: 1000}
  - allow: api.example.com
    graphql:
      - allow: query *
        rate: 1/hour
    mcp:
      - ask: "*"
"""
MARKUP = "<img/src=x/onerror=alert(1)>"
USED = json.dumps({"type": "message", "usage": {"input_tokens": 900, "output_tokens": 300}}).encode()


def post(url, body):
    return ["curl", "-s", "-H", "Content-Type: application/json", "-d", json.dumps(body), f"https://{url}"]


def test_shows_what_bodies_asked_for_and_used_and_offers_no_useless_button(blank, stockade, internet, tmp_path):
    def reply(request, sock):
        sock.sendall(lab.response(USED, headers=[("Content-Type", "application/json")]))
        return True

    internet.route("/v1/messages", reply)
    (policy := tmp_path / "policy.yaml").write_text(POLICY)
    page, secret = blank, "--secret=KEY@llm.example.com"
    with Box(stockade, "--policy", policy, secret, env={"KEY": "k" * 30}) as box:
        for model in ("large", "small", "small"):
            argv = post("llm.example.com/v1/messages", {"model": model, "max_tokens": 5, "messages": []})
            box.exec("sh", "-c", '"$@" -H "X-Api-Key: $KEY"', "sh", *argv)
        for query in ("{ a }", "{ b }", "mutation { c }"):
            box.exec(*post("api.example.com/graphql", {"query": query}))
        page.goto(link_of(stockade).replace("#", f"?sandbox={box.name}#"))

        expect(rows(page, "/v1/messages")).to_have_count(3)
        expect(page.locator("#sandboxes .card", has_text=box.name)).to_contain_text("Tokens1,200 of 1,000")
        for row, advice in (
            ("messages large", "List large under `models`"),
            ("budget", "sandbox update --budget"),
            ("query b", "raise the `rate`"),
            ("mutation c", "allows mutation c under `graphql`"),
        ):
            rows(page, row).click()
            expect(page.locator("#why-advice")).to_contain_text(advice)
            expect(page.locator("#allowing button")).to_have_count(0)
            press(page, "#details", "Close")

        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": MARKUP}}
        with box.popen(*post("api.example.com/mcp", call)) as held:
            expect(page.locator("#approvals .meaning")).to_have_text(MARKUP)
            answer(page, "api.example.com", "Allow for this sandbox")
            held.wait()
        expect(rows(page, "/mcp").locator(".meaning").first).to_have_text(MARKUP)
        expect(page.locator("img[src=x]")).to_have_count(0)

        page.get_by_label("Kind of record").select_option("usage")
        expect(rows(page).locator(".call")).to_have_text(["usage llm.example.com small"])
        rows(page).click()
        expect(page.locator("#fields")).to_contain_text("Modelsmall" + "Tokens1,200 tokens: 900 in, 300 out")
        press(page, "#details", "Close")
        look_away(page)
        page.get_by_role("link", name=f"Manage {box.name}").click()
        expect(page.locator("#sandbox-tokens")).to_contain_text("1 model call used 1,200 tokens")
        expect(page.locator("#exceptions .meaning")).to_have_text(MARKUP)

        assert [each["kind"] for each in stockade.audit("--sandbox", box.name, "--credential", "KEY")] == ["http"]
        for url, fix in (("llm.example.com/v1/messages", "--budget"), ("api.example.com/graphql", "`graphql` rules")):
            refused = stockade("allow", "POST", f"https://{url}", "--sandbox", box.name)
            assert (refused.returncode != 0, fix in refused.stderr) == (True, True), refused.stderr
        assert "`graphql` or `mcp` rules" in stockade("allow", "api.example.com", "--sandbox", box.name).stderr
