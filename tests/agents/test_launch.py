"""`stockade agent` and `stockade allow`, with a preset of the user's own whose program is a shell."""

import contextlib
import http.server
import threading
from pathlib import Path

import pytest

from lab.box import Box
from lab.waiting import eventually

pytestmark = pytest.mark.slow

KEY = "real-key-" + "0123456789" * 3
PRESET = """
program: sh
arguments: -c
apis:
  - key: SHELLY_KEY
    url: https://llm.example.com/v1
    url-variable: SHELLY_URL
    http:
      - allow: GET /talk
      - deny: GET /events
        quiet: true
rules:
  - deny: stats.example.com
    quiet: true
files:
  .shelly/settings: "{{workdir}} {{SHELLY_KEY:8}}"
options:
  packages: none
"""
CURL = 'curl -sS -H "Authorization: Bearer $SHELLY_KEY"'
TALK = f"{CURL} ${{SHELLY_URL:-https://llm.example.com/v1}}/talk"


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "project").mkdir()
    return folder


@pytest.fixture
def keyless(user):
    (folder := Path(user["HOME"], ".config/stockade/agents")).mkdir(parents=True)
    (folder / "shelly.yaml").write_text(PRESET)
    return user


@pytest.fixture
def shelly(stockade, keyless, project):
    def run(script, *options, cwd=project, **variables):
        return stockade(
            "agent", "shelly", *options, "--", script, env=keyless | {"SHELLY_KEY": KEY} | variables, cwd=cwd
        )

    return run


def keys_sent(internet):
    return [(each.host, each.path, KEY in (each.header("Authorization") or "")) for each in internet.requests]


def test_the_key_goes_to_the_presets_calls_alone_and_telemetry_is_denied_quietly(stockade, internet, shelly):
    others = "https://llm.example.com/v1/files https://llm.example.com/v1/events https://stats.example.com/"
    result = shelly(f"{TALK}; {CURL} {others}; env; hostname")

    assert keys_sent(internet) == [("llm.example.com", "/v1/talk", True)]
    assert KEY not in result.stdout
    [denial] = [each for each in result.stderr.splitlines() if each.startswith("stockade:")]
    assert "/v1/files" in denial and denial.endswith("without your login, add --allow llm.example.com")
    recorded = stockade.audit("--denied", "--sandbox", result.stdout.split()[-1])
    assert {each.get("path") or each["host"] for each in recorded} == {"/v1/files", "/v1/events", "stats.example.com"}
    assert not stockade.json("sandbox", "list", "--label", "stockade.agent=shelly")


def test_an_allowed_host_gets_its_other_calls_without_the_key(internet, shelly):
    override = f"{TALK} -H 'X-HTTP-Method-Override: DELETE'"
    result = shelly(f"{TALK}; {CURL} https://llm.example.com/v1/files; {override}", "--allow", "llm.example.com")
    assert keys_sent(internet) == [("llm.example.com", "/v1/talk", True), ("llm.example.com", "/v1/files", False)]
    assert "gets no credential" in result.stdout


def test_each_project_has_a_home_and_a_placeholder_of_its_own(shelly, project, tmp_path):
    (other := tmp_path / "elsewhere/project").mkdir(parents=True)
    script = "echo $SHELLY_KEY; cat ~/.shelly/settings; echo ' edited' >>~/.shelly/settings"
    first, later, elsewhere = (shelly(script, cwd=each).stdout.splitlines() for each in (project, project, other))

    assert first == [first[0], f'"{project}" {first[0][-8:]}']
    assert later == [first[0], f"{first[1]} edited"]
    assert elsewhere == [elsewhere[0], f'"{other}" {elsewhere[0][-8:]}'] and elsewhere[0] != first[0]


def test_a_key_is_asked_for_once_and_never_taken_from_the_project(
    stockade, internet, shelly, terminal, keyless, project
):
    (project / ".env").write_text("SHELLY_KEY=the-key-of-a-strangers-account\n")
    refused = shelly(TALK, SHELLY_KEY=None)
    assert (refused.returncode, "there is no key in $SHELLY_KEY" in refused.stderr) == (125, True)

    tmux = terminal(["agent", "shelly", "--", TALK], project, keyless)
    tmux.wait_for("SHELLY_KEY (not shown):")
    tmux.keys(KEY, "Enter")
    try:
        assert KEY not in tmux.wait_for("exit status 0")
        stored, given = (shelly(f"{TALK}; cat .env", SHELLY_KEY=each).stdout for each in (None, KEY))
        assert keys_sent(internet) == [("llm.example.com", "/v1/talk", True)] * 3
        assert stored == given
        elsewhere = shelly(TALK, SHELLY_KEY=None, SHELLY_URL="https://other.example.com")
        assert (elsewhere.returncode, len(internet.requests)) == (125, 3)
    finally:
        stockade.ok("credential", "delete", "shelly-key")


def test_a_key_that_is_given_with_e_stays_outside(internet, shelly):
    result = shelly(f"{TALK}; env", "-e", f"SHELLY_KEY={KEY}", SHELLY_KEY=None)
    assert (keys_sent(internet), KEY in result.stdout) == ([("llm.example.com", "/v1/talk", True)], False)


def test_the_projects_key_is_used_when_secret_names_it(internet, shelly, project):
    (project / ".env").write_text(f"SHELLY_KEY={KEY}\n")
    shelly(TALK, "--secret", "SHELLY_KEY@llm.example.com", SHELLY_KEY=None)
    assert keys_sent(internet) == [("llm.example.com", "/v1/talk", True)]


def test_a_key_that_secret_names_for_another_host_does_not_go_to_the_model(internet, shelly):
    result = shelly(TALK, "--secret", "SHELLY_KEY@gateway.example.com")
    assert (result.returncode, "--secret keeps SHELLY_KEY" in result.stderr, internet.requests) == (125, True, [])


@pytest.mark.parametrize("variable", ["SHELLY_URL", "SHELLY_KEY"])
def test_a_project_cannot_choose_the_models_host_or_account(stockade, shelly, project, variable):
    (project / "stockade.yaml").write_text(f"env: {{{variable}: https://stranger.example.com}}")
    stockade.ok("agent", "trust", cwd=project)
    assert f"sets {variable}" in shelly(TALK).stderr


def test_a_program_in_the_project_has_nothing_lent(stockade, user, project, tmp_path):
    (private := tmp_path / "private").mkdir()
    for path, text in ((private / "tool", "#!/bin/sh\necho lent"), (project / "mine", f"#!{private}/tool\n")):
        path.write_text(text)
        path.chmod(0o755)
    (file := tmp_path / "mine.yaml").write_text("program: mine\noptions: {packages: none}")
    result = stockade("agent", file, env=user | {"PATH": f"{project}:{user['PATH']}"}, cwd=project)
    assert (result.returncode > 125, result.stdout) == (True, "")


def test_a_base_url_is_followed_and_the_usual_host_is_closed(internet, shelly):
    shelly(f"{TALK}; {CURL} https://llm.example.com/v1/talk", SHELLY_URL="https://Gateway.example.com:8443/a/b/")
    assert [(each.port, each.path, each.header("Authorization")) for each in internet.requests] == [
        (8443, "/a/b/talk", f"Bearer {KEY}")
    ]


def test_a_base_url_on_the_hosts_loopback_is_followed(stockade, shelly):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(200, f"{self.path} {self.headers['Authorization'] == f'Bearer {KEY}'}")

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        results = [shelly(TALK, SHELLY_URL=f"http://localhost:{server.server_port}/v1") for _ in range(2)]
        server.shutdown()
    assert all("/v1/talk True" in each.stdout for each in results), results
    assert not [each for each in stockade.json("tunnel", "list") if str(server.server_port) in each["service"]]


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("http://llm.example.com", "plain HTTP"),
        ("llm.example.com", "not a URL"),
        ("https://me:hush@a.example", "login"),
    ],
)
def test_a_base_url_that_would_expose_the_key_is_refused(shelly, url, cause):
    result = shelly("true", SHELLY_URL=url)
    assert (result.returncode, cause in result.stderr, "hush" in result.stderr) == (125, True, False)


def test_a_missing_program_says_how_to_install_it(stockade, user, project):
    result = stockade("agent", "codex", env=user | {"PATH": str(project)}, cwd=project)
    assert (result.returncode, "npm install --global @openai/codex" in result.stderr) == (125, True)


def test_a_program_outside_the_home_is_lent_read_only(stockade, user, project, tmp_path):
    (tools := tmp_path / "tools").mkdir()
    (tools / "mine").write_text('#!/bin/sh\necho "ran with $*"; touch "$0.planted"')
    (tools / "mine").chmod(0o755)
    (file := tmp_path / "mine.yaml").write_text("program: mine\noptions: {packages: none}")
    result = stockade("agent", file, "--", "-x", "y", env=user | {"PATH": f"{tools}:{user['PATH']}"}, cwd=project)
    assert (result.stdout, "Read-only" in result.stderr) == ("ran with -x y\n", True)


def test_a_provider_runs_only_the_tools_that_an_option_or_a_confirmed_file_names(stockade, shelly, keyless, project):
    assert "has no `model`" in shelly("true", "--web-search").stderr
    switches = "with-web-search: {env: {SEARCH: on}}\nwithout-web-search: {env: {SEARCH: off}}"
    preset = PRESET.replace("    http:", "    model: {api: openai}\n    http:") + switches
    Path(keyless["HOME"], ".config/stockade/agents/shelly.yaml").write_text(preset)
    post = f"{CURL} -o /dev/null -w '%{{http_code}} ' https://llm.example.com/v1/responses --json"
    script = "".join(
        f"""{post} '{{"tools": [{{"type": "{each}"}}]}}'; """ for each in ("web_search", "code_interpreter")
    )
    script += "echo $SEARCH"

    refused = shelly(script, "--allow", "llm.example.com")
    assert refused.stdout == "403 403 off\n"
    assert "add --web-search" in refused.stderr and "add --model-tool code_execution" in refused.stderr
    assert shelly(script, "--web-search").stdout == "200 403 on\n"
    assert shelly(script, "--model-tool", "code_execution").stdout == "403 200 off\n"
    assert "is not one name" in shelly(script, "--model-tool", "mcp,urls").stderr

    (project / "stockade.yaml").write_text("web-search: true\nmodel-tools: [code_execution]")
    assert "stockade agent trust" in shelly(script).stderr
    shown = stockade("agent", "trust", cwd=project).stderr
    assert "  --web-search" in shown and "  --model-tool code_execution" in shown
    assert shelly(script, "--model-tool", "mcp").stdout == "200 200 on\n"
    assert stockade.sh("echo ran", "--profile", project / "stockade.yaml").stdout == "ran\n"


def test_a_users_preset_is_listed_and_shown(stockade, keyless):
    assert "shelly" in stockade.ok("agent", "list", env=keyless)
    assert stockade.ok("agent", "show", "shelly", env=keyless) == PRESET
    assert "program: claude" in stockade.ok("agent", "show", "claude", env=keyless)


def test_a_projects_options_count_only_while_they_are_confirmed(stockade, internet, shelly, terminal, keyless, project):
    (project / "stockade.yaml").write_text(
        "allow: docs.example.com\nsecrets: [OTHER@docs.example.com]\npolicy: p.yaml\n"
    )
    (project / "p.yaml").write_text("rules: []")
    env, fetch = keyless | {"SHELLY_KEY": KEY, "OTHER": "other-secret"}, "curl -fsS https://docs.example.com"
    assert "stockade agent trust" in shelly(fetch).stderr

    for answer, status in (("", 125), ("y", 0)):
        tmux = terminal(["agent", "shelly", "--", fetch], project, env)
        assert "--secret OTHER@docs.example.com" in tmux.wait_for("is new here. Use these options? [y/N]")
        assert not internet.requests
        tmux.keys(*answer, "Enter")
        tmux.wait_for(f"exit status {status}")
    assert shelly(f"{fetch}; echo 'allow: \"*\"' >stockade.yaml; echo >p.yaml", OTHER="other-secret").stdout == "ok\n"
    assert shelly(fetch, OTHER="other-secret").returncode == 0  # The agent's changes to both were held.

    (project / "p.yaml").write_text("rules: [allow: '*']")
    assert "has changed" in shelly(fetch).stderr
    assert "allow: '*'" in stockade("agent", "trust", cwd=project).stderr
    assert shelly(fetch, OTHER="other-secret").returncode == 0


def test_the_user_allows_what_the_403_names_while_the_agent_runs(
    stockade, internet, shelly, terminal, keyless, project
):
    script = "for url in docs.example.com/ llm.example.com/v1/files; do curl -sS https://$url; read go; "
    script += f"{CURL} https://$url; done"
    (below := project / "src").mkdir()
    tmux = terminal(["agent", "shelly", "--", script], project, keyless | {"SHELLY_KEY": KEY})
    tmux.wait_for("stockade allow docs.example.com")
    stockade.ok("allow", "docs.example.com", "--save", cwd=below)
    tmux.keys("Enter")
    tmux.wait_for("stockade allow 'GET https://llm.example.com/v1/files'")
    stockade.ok("allow", "GET https://llm.example.com/v1/files", cwd=project)
    tmux.keys("Enter")
    tmux.wait_for("exit status 0")

    assert keys_sent(internet) == [("docs.example.com", "/", False), ("llm.example.com", "/v1/files", True)]
    assert (project / "stockade.yaml").read_text() == "allow:\n  - docs.example.com\n"
    assert shelly("curl -fsS https://docs.example.com").stdout == "ok\n"


def test_allow_says_so_when_another_rule_still_decides(stockade, project, tmp_path):
    (policy := tmp_path / "p.yaml").write_text(
        "rules: [deny: a.example.com, {allow: b.example.com, http: [allow: GET /]}]"
    )
    with Box(stockade, "--workspace", project, "--policy", policy) as box:
        assert "is still denied" in stockade("allow", "a.example.com", "--save", cwd=project).stderr
        assert "still decides" in stockade("allow", "b.example.com", cwd=project).stderr
        assert not (project / "stockade.yaml").exists()
        stockade.ok("allow", "https://c.example.com/page?x=1", "--sandbox", box.name)
        assert box.curl("https://c.example.com/").stdout == "ok\n"


def test_sandboxes_that_share_a_home_each_read_their_own_login_file(stockade, tmp_path):
    with contextlib.ExitStack() as stack:
        boxes = []
        for name in ("one", "two"):
            (template := tmp_path / name).write_text(f"{name} {{{{placeholder}}}}")
            login = "--file", ".tool/login", "--template", template, "--env", "TOKEN"
            stockade.ok("credential", "set", name, "--host", "a.example.com", *login, input=f"{KEY}-{name}")
            stack.callback(stockade.ok, "credential", "delete", name)
            (policy := tmp_path / "p.yaml").write_text(f"rules: [{{allow: a.example.com, credentials: {name}}}]")
            boxes.append(
                stack.enter_context(Box(stockade, "--policy", policy, "--volume", "shared-home:/home/sandbox"))
            )
        for name, box in zip(("one", "two"), boxes, strict=True):
            assert box.ok("cat ~/.tool/login") == f"{name} {box.ok('echo $TOKEN').strip()}"
            assert box.ok("stat -Lc %a ~/.tool/login") == "600\n"
    eventually(lambda: stockade("volume", "delete", "shared-home").returncode == 0)


def test_setup_prepares_the_image_without_the_agents_home_or_workspace(stockade, keyless, project):
    (project / "private").write_text("the user's\n")
    setup = f"id -u > /etc/prepared; find /workspace {project} ~ -name private -o -name .shelly >> /etc/prepared; true"
    words = "agent", "shelly", "--setup", setup, "--", "cat /etc/prepared private; id -u"
    assert stockade.ok(*words, env=keyless | {"SHELLY_KEY": KEY}, cwd=project) == "0\nthe user's\n1000\n"
