"""The console in Chromium."""

import contextlib
import re

import pytest
from playwright.sync_api import expect

import lab
from lab.browser import REBOUND
from lab.console_client import link_of
from lab.console_page import answer, look_away, rows, status_of
from lab.project import REPOSITORY, Project
from lab.visitor import PORT
from lab.waiting import eventually

pytestmark = pytest.mark.slow


@pytest.fixture
def project(stockade):
    with contextlib.closing(Project(stockade)) as made:
        made.sh(REPOSITORY)
        yield made


def open_runs(page, project, held):
    page.get_by_role("link", name="Workspaces").click()
    row = page.locator("#workspaces button", has_text=str(project.path))
    expect(row).to_contain_text(f"{held} held")
    row.click()
    expect(page.locator("#held > li")).to_have_count(held)


def press(page, name, within=None):
    """Once the buttons of the runs' view are alive."""
    expect(page.locator("#runs")).to_have_attribute("aria-busy", "false")
    (within or page.locator("#runs")).get_by_role("button", name=name, exact=True).click()


def held(page, path):
    return page.locator("#held > li", has=page.get_by_role("heading", name=path))


def test_login_leaves_nothing_for_another_tab_port_or_site(blank, stockade, box):
    page, link, asked = blank, link_of(stockade), []
    address, _, code = link.partition("#")
    page.on("request", lambda request: asked.append(request.url))
    page.goto(link)
    expect(page.get_by_role("button", name=box.name)).to_contain_text("MiB")
    assert (page.url, page.context.cookies()) == (address, [])
    assert all(each.startswith(address.removesuffix("console/")) and code not in each for each in asked[1:])
    page.reload()
    expect(page.locator("#who")).to_have_text("root · admin")

    other = page.context.new_page()
    other.goto(link)
    expect(other.get_by_role("alert")).to_contain_text("has been used")
    assert other.goto(address.replace("127.0.0.1", REBOUND)).status == 403
    other.goto(box.url(PORT))  # A page that the agent serves.
    other.evaluate("url => fetch(url, {method: 'POST', mode: 'no-cors'}).catch(() => null)", f"{address}../v1/halt")
    assert not stockade.json("server", "status")["halted"]
    assert "only the console's own page" in stockade.ok("audit", "--denied", "--last", "5")

    page.get_by_role("button", name="Log out").click()
    expect(page.get_by_text("To log in")).to_be_visible()
    assert page.evaluate("sessionStorage.length") == 0


def test_timeline_and_chart_follow_calls_and_filters(page, box, internet):
    status_of(box, "https://api.example.com/status/201")
    status_of(box, "-d x https://rules.example.com/closed")
    expect(rows(page, "api.example.com/status/201")).to_contain_text(["Allowed"])
    expect(rows(page, "POST rules.example.com/closed")).to_contain_text(["Denied"])
    expect(page.get_by_label("api.example.com: 1 allowed, 0 denied")).to_be_visible()

    page.get_by_label("Verdict").select_option("deny")
    expect(rows(page, "Allowed")).to_have_count(0)
    page.get_by_label("Verdict").select_option("")
    page.get_by_label("api.example.com: 1 allowed").click()
    expect(rows(page, "Denied")).to_have_count(0)

    box.exec("curl -s 'https://api.example.com/page/[1-150]'")
    expect(page.get_by_label("api.example.com: 151 allowed")).to_be_visible()
    expect(rows(page).first).to_contain_text("/page/150")
    page.get_by_role("button", name="Show older").click()
    expect(rows(page)).to_have_count(151)
    page.get_by_role("searchbox", name="Search").fill("status/2")
    expect(rows(page)).to_contain_text(["/status/201"])
    expect(rows(page)).to_have_count(1)


def test_status_that_comes_late_fills_its_row(page, box, internet):
    held = []
    internet.route("/late", lambda request, sock: held.append(sock) or True)
    box.exec("curl -s https://api.example.com/late >/dev/null 2>&1 &")
    expect(rows(page, "/late").locator(".outcome")).to_have_text("")
    eventually(lambda: held)[0].sendall(lab.response(status=202))
    expect(rows(page, "/late").locator(".outcome")).to_have_text("202")


def test_each_card_asks_for_its_usage_where_the_list_has_none(blank, stockade, box):
    def as_on_a_cluster(route):
        overview = route.fetch().json()
        cards = [each | {"usage": None} for each in overview["sandboxes"] if each["name"] == box.name]
        route.fulfill(json=overview | {"sandboxes": cards, "asks_usage": True})

    blank.route("**/overview?*", as_on_a_cluster)
    blank.goto(link_of(stockade))
    expect(blank.locator(".meter", has_text="Memory")).to_contain_text("iB")
    blank.unroute_all(behavior="ignoreErrors")


def test_agents_text_stays_text_and_fits_a_phone_in_light_and_dark(page, box):
    markup = "<img src=x onerror=alert(1)></span><script>alert(2)</script>"
    box.exec(["true", markup + "\u202e" + "W" * 500])
    page.set_viewport_size({"width": 360, "height": 700})
    page.get_by_label("Kind of record").select_option("all")
    rows(page, markup).click()

    expect(page.get_by_role("dialog")).to_contain_text(markup + "\\u202e")
    assert page.locator("#console main img, dialog img, body script").count() == 0
    assert page.evaluate("[document.documentElement, details].every(each => each.scrollWidth <= 360)")
    grounds = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        grounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(grounds) == 2


def test_denial_is_explained_and_allowed_by_keyboard(page, box, internet):
    assert status_of(box, "-X PUT https://rules.example.com/wanted") == "403"
    page.keyboard.press("/")
    page.keyboard.type("wanted")
    expect(rows(page)).to_have_count(1)
    for _ in range(12):
        page.keyboard.press("Tab")
        if rows(page).evaluate("row => row === document.activeElement"):
            break
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("has no HTTP rule that allows this request")
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("dialog")).to_contain_text("may now call PUT rules.example.com/wanted")
    page.keyboard.press("Escape")
    expect(rows(page)).to_be_focused()
    assert [status_of(box, f"-X PUT https://rules.example.com/{each}") for each in ("wanted", "other")] == [
        "200",
        "403",
    ]

    assert status_of(box, "https://wanted.example.net/") == "000"
    rows(page, "lookup wanted.example.net").first.click()
    page.get_by_role("button", name="Allow this lookup").click()
    expect(page.get_by_role("dialog")).to_contain_text("may now look up wanted.example.net")
    page.keyboard.press("Escape")
    look_away(page)
    assert status_of(box, "https://wanted.example.net/") == "403"
    rows(page, "GET wanted.example.net").first.click()
    page.get_by_role("button", name="Allow this host and port").click()
    expect(page.get_by_role("dialog")).to_contain_text("may now call wanted.example.net:443")
    assert status_of(box, "https://wanted.example.net:8443/") == "403"
    assert status_of(box, "https://wanted.example.net/") == "200"


def test_question_shows_what_tells_it_apart(page, stockade, box, internet):
    curl = ["exec", box.name, "--", "curl", "-sf", "-d", "<b>to=bob</b>&password=hunter2"]
    with stockade.popen(*curl, "https://pay.example.org/pay?amount=1") as call:
        question = page.locator("#approvals li")
        expect(question.locator("p.held")).to_have_text("?amount=1 body: <b>to=bob</b>&password=*** (30 bytes)")
        answer(page, "pay.example.org", "Allow once")
        assert call.wait() == 0
    expect(question).to_have_count(0)


def test_waiting_calls_are_answered(page, stockade, box, internet):
    curl = ["exec", box.name, "--", "curl", "-sf"]
    answers = {"yes.example.org": "Allow once", "no.example.org": "Deny"}
    calls = [stockade.popen(*curl, f"https://{host}/") for host in answers]
    expect(page).to_have_title("(2) Stockade")
    for host, name in answers.items():
        answer(page, host, name)
        expect(page.locator("#approvals li", has_text=host)).to_have_count(0)

    assert [each.communicate(timeout=60)[0] for each in calls] == ["ok\n", ""]
    assert {each.host for each in internet.requests} == {"yes.example.org"}


def test_halt_needs_a_confirmation(page, stockade, box, internet):
    page.get_by_role("button", name="Halt", exact=True).click()
    page.keyboard.press("Enter")  # The safe answer has the focus.
    assert status_of(box, "https://api.example.com/") == "200"
    try:
        page.get_by_role("button", name="Halt", exact=True).click()
        page.get_by_role("button", name="Halt all traffic").click()
        expect(page.get_by_role("alert")).to_contain_text("Halted by root")
        page.set_viewport_size({"width": 800, "height": 400})
        page.evaluate("scrollTo(0, document.body.scrollHeight)")
        assert page.evaluate("scrollY") > 0
        expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
        assert status_of(box, "https://api.example.com/") != "200"
        page.get_by_role("button", name="Resume", exact=True).click()
        page.get_by_role("button", name="Resume traffic").click()
        expect(page.locator("#halted")).to_be_hidden()
        assert status_of(box, "https://api.example.com/") == "200"
    finally:
        stockade.ok("resume")


def test_held_changes_are_shown_applied_discarded_and_undone(page, stockade, project):
    project.sh("echo TOKEN=hunter2hunter2 > .env")
    before = project.files()
    project.run("echo earlier > .npmrc", "--name", "earlier")
    plant = "mkdir .husky .vscode; echo 'npm test' > .husky/pre-commit; echo {} > .vscode/tasks.json"
    project.run(f"echo new > src/a.txt; echo DEBUG=1 >> .env; {plant}", "--name", "later")
    page.get_by_role("link", name=re.compile(r"Workspaces \d+ held")).click()  # Other tests' folders count too.
    page.locator("#workspaces button", has_text=str(project.path)).filter(has_text="4 held").click()

    expect(page.locator("#held h4")).to_have_text([".env", ".husky/pre-commit", ".vscode/tasks.json"])
    expect(held(page, ".husky").locator(".comes")).to_have_text("+npm test")
    expect(page.locator("#held p")).to_have_text([f"Held because {each}" for each in project.held().values()])
    expect(page.locator("#written li")).to_have_text(["modifiedsrc/a.txt"])
    assert "hunter2" not in page.content()

    press(page, "Apply", held(page, ".husky"))
    expect(page.locator("#run-result")).to_have_text("Applied 1 change: .husky/pre-commit")
    assert project.sh("cat .husky/pre-commit") == "npm test\n"
    assert list(project.held()) == [".env", ".vscode/tasks.json"]
    press(page, "Discard", held(page, ".vscode"))
    page.locator("#confirm").get_by_role("button", name="Discard").click()
    expect(page.locator("#held h4")).to_have_text([".env"])
    press(page, "Apply all")
    expect(page.locator("#held-count")).to_have_text("Nothing")
    assert project.sh("cat .env; test ! -e .vscode") == "TOKEN=hunter2hunter2\nDEBUG=1\n"

    applied = project.files()
    for name, label, then, files in (
        ("Undo", "Take it back", "Redo", before),
        ("Redo", "Bring it back", "Undo", applied),
    ):
        press(page, name)
        page.get_by_role("button", name=label).click()
        expect(page.locator("#undo")).to_have_text(then)
        assert project.files() == files
    page.locator("#run-list button", has_text="earlier").click()
    expect(page.locator("#held h4")).to_have_text([".npmrc"])
    page.reload()
    expect(page.locator("#held h4")).to_have_text([".npmrc"])
    page.go_back()
    expect(page.locator("#held-count")).to_have_text("Nothing")
    page.go_back()
    expect(page.locator("#workspaces button", has_text=str(project.path))).to_contain_text("1 held")
    acts = [(each["action"], each["actor"]) for each in stockade.audit("--sandbox", "later") if "action" in each]
    assert {(f"workspace.{each}", "root") for each in ("apply", "discard", "undo")} <= set(acts)


def test_only_what_the_page_shows_is_applied(page, project):
    box = project.box()
    box.ok("echo harmless > .envrc")
    open_runs(page, project, 1)
    box.ok("echo swapped > .envrc")
    project.ok("diff")  # Someone else's look does not count for this page.
    press(page, "Apply all")
    expect(page.locator("#run-failure")).to_contain_text("has changed since it was shown")
    expect(page.locator("#held .comes")).to_have_text("+swapped")
    assert not (project / ".envrc").exists()

    box.ok("seq 1000 > .mcp.json")
    press(page, "Apply all")
    expect(page.locator("#held h4")).to_have_text([".mcp.json"])
    assert project.sh("cat .envrc; test ! -e .mcp.json") == "swapped\n"

    expect(page.locator("#runs").get_by_role("button", name="Apply")).to_have_count(0)
    press(page, "Show all 1,004 lines")
    press(page, "Apply")
    expect(page.locator("#held-count")).to_have_text("Nothing")
    assert project.sh("wc -l < .mcp.json") == "1000\n"


def test_held_names_and_lines_stay_text_and_fit_a_phone(page, project):
    markup = "<img src=x onerror=alert(1)><script>alert(2)"
    name = f"{markup}\u202e{'W' * 150}"
    project.run(f"printf '%s\\033[2J\\r\\377\\n' '{name}' > '{name}'$'\\377\\n'", "--review")
    page.set_viewport_size({"width": 360, "height": 700})
    open_runs(page, project, 1)

    spelt = name.replace("\u202e", "\\u202e")
    expect(page.locator("#held h4")).to_have_text(f"{spelt}\\xff\\n")
    expect(page.locator("#held .comes")).to_have_text(f"+{spelt}\\x1b[2J\\r\\xff")
    fits = "[runs, run, held, written].every(each => each.scrollWidth <= each.clientWidth && each.clientWidth <= 360)"
    assert page.evaluate(fits)
    press(page, "Apply")
    expect(page.locator("#written")).to_contain_text(spelt)
    assert page.locator("#console main img, body script").count() == 0
    assert (page.evaluate(fits), (project / f"{name}\udcff\n").is_file()) == (True, True)


def test_token_logs_in_over_tls_until_it_is_revoked(blank, remote):
    dave = remote.caller("dave")
    blank.goto(dave.env["STOCKADE_SERVER"])
    for token, shown in (("wrong", "The token is missing, wrong"), (dave.token, "dave · user")):
        blank.get_by_label("API token").fill(token)
        blank.keyboard.press("Enter")
        expect(blank.get_by_text(shown)).to_be_visible()
    expect(blank.get_by_role("button", name="Halt")).to_have_count(0)
    assert dave.token not in blank.evaluate("JSON.stringify([sessionStorage, localStorage, token.value])")
    remote.ok("token", "revoke", dave.token_id)
    expect(blank.get_by_text("Your session has ended")).to_be_visible()
