"""Each preset with its real program, against a mock of its API: without a terminal, and in one."""

import contextlib
import re
import secrets
import subprocess
import time
from pathlib import Path

import pytest
from agents.models import DONE, TASK, Model

from lab.waiting import eventually
from stockade.agents import preset

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

INSTALLED = Path(__file__).resolve().parents[2] / "build/agents"
BROKEN, MENDED = (f"def add(a, b):\n    return a {sign} b\n" for sign in "-+")
GATEWAY = "gateway.example.com"
# The variables for the key and the base URL, and the usual host.
ANTHROPIC = "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "api.anthropic.com"
OPENAI = "OPENAI_API_KEY", "OPENAI_BASE_URL", "api.openai.com"
GEMINI = "GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL", "generativelanguage.googleapis.com"
# Its APIs, its words for one task, a text at its prompt, and its command to leave.
AGENTS = {
    "claude": ([ANTHROPIC], ["--print", TASK], "bypass permissions on", "/exit"),
    "codex": ([OPENAI], ["exec", TASK], "Ask Codex", "/quit"),
    "gemini": ([GEMINI], ["--prompt", TASK], "Type your message", "/quit"),
    "opencode": ([ANTHROPIC, OPENAI], ["run", TASK], "Ask anything", "/exit"),
    "aider": ([ANTHROPIC, OPENAI, GEMINI], ["--message", TASK, "add.py"], "\n>", "/exit"),
}
# By each tool with which an agent searches: that agent, an input, and what its provider then gets.
SEARCHES = {
    "WebSearch": ("claude", {"query": "adders"}, "web_search_20"),
    "web__run": ("codex", {"search_query": [{"q": "adders"}]}, "/v1/alpha/search"),
    "google_web_search": ("gemini", {"query": "adders"}, "googleSearch"),
}
USAGE_LINE = re.compile(r"stockade: \d+ model calls? used \d+ tokens: \d+ in, \d+ out")


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "my project").mkdir()
    (folder / "add.py").write_text(BROKEN)
    script = (
        "git init -q; git config user.name Dev; git config user.email dev@example.com; git add .; git commit -qm Add"
    )
    subprocess.run(script, shell=True, cwd=folder, check=True)
    return folder


@pytest.fixture
def with_agents(user):
    assert (INSTALLED / ".done").exists(), "run `make frameworks`"
    indexes = {"NPM_CONFIG_REGISTRY": "https://npm.example.com/"}  # OpenCode installs a package as it starts.
    return user | indexes | {"PATH": f"{INSTALLED}/npm/bin:{INSTALLED}/aider/bin:{user['PATH']}"}


@contextlib.contextmanager
def mending(internet, project, host, key):
    """Checks that the file is mended meanwhile, with the real key on each call to the model and nowhere inside."""
    (project / "add.py").write_text(BROKEN)
    script = "sed -i 's/a - b/a + b/' add.py; env; cat ~/.codex/auth.json; true"
    with contextlib.closing(Model(internet, host, script)) as model:
        yield model
        assert (project / "add.py").read_text() == MENDED
        assert all(key in each.target + str(each.headers) for each in model.requests)
        assert key not in str(model.asked)


def say(tmux, text):
    tmux.type(text)
    tmux.wait_for(text)
    time.sleep(0.5)  # An Enter that follows at once is taken for a part of a paste.
    tmux.keys("Enter")


def test_each_preset_is_tested_with_each_of_its_apis(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    shipped = {name: [each.keys[0] for each in preset.find(name).apis] for name in preset.known()}
    assert shipped == {name: [each[0] for each in apis] for name, (apis, *_) in AGENTS.items()}


@pytest.mark.parametrize("name", AGENTS)
def test_the_agent_works_in_a_terminal_and_without_one(stockade, internet, terminal, with_agents, project, name):
    apis, words, prompt, leave = AGENTS[name]
    key = f"sk-made-up-{secrets.token_hex(20)}"
    (project / ".env").write_text(f"{apis[0][0]}=the-projects-own-{secrets.token_hex(12)}\n")

    with mending(internet, project, apis[0][2], key) as model:
        tmux = terminal(["agent", name, "--packages", "npm"], project, with_agents | {apis[0][0]: key})
        tmux.wait_for(prompt, 150)
        say(tmux, TASK)
        tmux.wait_for(DONE, 90)
        eventually(lambda: (project / "add.py").read_text() == MENDED)
        time.sleep(1)  # Until it listens again.
        say(tmux, leave)
        screen = tmux.wait_for("exit status")
    assert ("exit status 0" in screen, "stockade: denied" in screen) == (True, False), screen
    assert any(each.header("Upgrade") for each in model.requests) == (name == "codex")
    assert USAGE_LINE.search(screen), screen

    (project / ".env").unlink()  # Aider would choose its provider by it.
    key += "-longer"
    for variable, url_variable, _ in apis:
        with mending(internet, project, GATEWAY, key) as model:
            env = with_agents | {variable: key, url_variable: f"https://{GATEWAY}/team/"}
            result = stockade("agent", name, "--packages", "npm", "--", *words, env=env, cwd=project, timeout=150)
            assert (result.returncode, DONE in result.stdout) == (0, True), result
        assert "stockade: denied" not in result.stderr
        assert USAGE_LINE.search(result.stderr), result.stderr
        offered = [tool for tool, (agent, *_) in SEARCHES.items() if agent == name and tool in str(model.asked)]
        assert (offered, "'name': 'web_fetch'" in str(model.asked)) == ([], False)
        assert all(each.path.startswith("/team/") for each in model.requests)


@pytest.fixture
def one_task(stockade, internet, with_agents, project):
    """Runs an agent without a terminal. Gives its result and its model."""

    def run(name, *options, call=None):
        ((variable, _, host), *_), words, *_ = AGENTS[name]
        env = with_agents | {variable: f"sk-made-up-{secrets.token_hex(20)}"}
        with contextlib.closing(Model(internet, host, "true", call)) as model:
            words = ["agent", name, "--packages", "none", *options, "--", *words]
            return stockade(*words, env=env, cwd=project, timeout=150), model

    return run


@pytest.mark.parametrize("tool", SEARCHES)
def test_with_one_option_the_agent_searches_the_web(one_task, tool):
    name, given, sign = SEARCHES[tool]
    result, model = one_task(name, "--web-search", call=(tool, given))
    assert (result.returncode, DONE in result.stdout, "stockade: denied" in result.stderr) == (0, True, False), result
    assert sign in str([model.asked, [each.path for each in model.requests]])


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_the_agent_shows_a_spent_budget_and_gives_up(stockade, one_task, name):
    label = f"spent-{name}"
    result, model = one_task(name, "--budget", "1", "--name", label)
    own_output = result.stdout + result.stderr.partition("stockade: ")[0]
    assert (result.returncode, "used 2 tokens of its budget of 1;" in own_output) == (1, True), result
    assert ("0 of 1 are left" in result.stderr, len(model.asked)) == (True, 1)
    assert sum(each["count"] for each in stockade.audit("--denied", "--sandbox", label)) == 1, result


def test_claude_code_continues_a_conversation_and_asks_nothing_at_a_later_launch(
    stockade, internet, terminal, with_agents, project
):
    env = with_agents | {ANTHROPIC[0]: (key := f"sk-ant-api03-{secrets.token_hex(40)}")}
    with mending(internet, project, ANTHROPIC[2], key) as model:
        stockade.ok("agent", "claude", "--", "--version", env=env | {ANTHROPIC[0]: "wrong-paste"}, cwd=project)
        stockade.ok("agent", "claude", "--", "--print", TASK, env=env, cwd=project)
        stockade.ok("agent", "claude", "--", "--continue", "--print", "And then?", env=env, cwd=project)
        assert TASK in str(model.asked[-1]) and "And then?" in str(model.asked[-1])
        tmux = terminal(["agent", "claude"], project, env)
        tmux.wait_for(AGENTS["claude"][2])
        say(tmux, "Once more")
        tmux.wait_for(DONE)
        tmux.keys("C-\\")
        tmux.wait_for("exit status 0")
        again = terminal(["attach"], project, env)
        assert DONE in again.wait_for(AGENTS["claude"][2])
        again.keys("C-z")
        time.sleep(1)
        say(again, "/exit")
        assert "after `stockade agent claude --`" in again.wait_for("exit status 0")
