"""`--git-fetch` and `--git-push`, with the real git on both sides of the sandbox and at the origin."""

import base64
import hashlib
import json
import os
from unittest import mock

import pytest

import lab
from lab.box import Box
from proxy.clients.mocks.git_server import backend, git
from stockade import InvalidInput
from stockade.client.options import creation_request

HOST, TOKEN = "git.example.com", "real-git-0123456789abcdef"
BASIC = f"Basic {base64.b64encode(f'me:{TOKEN}'.encode()).decode()}"
SSH = f"git@{HOST}:acme/app.git"


@pytest.fixture
def user(tmp_path):
    """The variables of one whose credential helper has a token for the host."""
    (home := tmp_path / "home").mkdir()
    (home / ".gitconfig").write_text("[credential]\nhelper = store\n[user]\nname = Me\nemail = me@example.com\n")
    (home / ".git-credentials").write_text(f"https://me:{TOKEN}@{HOST}\n")
    unset = dict.fromkeys(name for name in os.environ if name.startswith(("GIT_", "XDG_", "GO")))
    return unset | {"HOME": home, "GIT_CONFIG_NOSYSTEM": "1"}


@pytest.fixture
def origin(tmp_path):
    (root := tmp_path / "origin/acme").mkdir(parents=True)
    git(root, "init", "-qb", "main", "first")
    git(root / "first", "commit", "-qm", "Begin", "--allow-empty")
    for name in ("app.git", "other.git"):
        git(root, "clone", "-q", "--bare", "first", name)
    return root / "app.git"


@pytest.fixture
def project(tmp_path, origin):
    git(tmp_path, "clone", "-q", origin, "project")
    git(tmp_path / "project", "remote", "set-url", "origin", SSH)
    return tmp_path / "project"


@pytest.fixture
def server(site, origin):
    """With Git LFS's batch API, whose objects are in `stored`."""
    by_git, stored = backend(origin.parents[1], BASIC), {}

    def answer(request):
        if "/info/lfs/" not in request.path or request.header("Authorization") != BASIC:
            return by_git(request)
        reply = {}
        if request.path.endswith("/batch"):
            asked, url = json.loads(request.body), f"https://{HOST}{request.path.removesuffix('batch')}"
            objects = [{**x, "actions": {asked["operation"]: {"href": url + x["oid"]}}} for x in asked["objects"]]
            reply = {"objects": objects}
        elif request.method == "PUT":
            stored[request.path.rpartition("/")[2]] = request.body
        elif request.method == "GET":
            return lab.response(stored[request.path.rpartition("/")[2]])
        return lab.response(json.dumps(reply).encode(), headers=[("Content-Type", "application/vnd.git-lfs+json")])

    running = site(HOST, answer)
    running.stored = stored
    return running


@pytest.mark.slow
def test_only_the_named_branches_of_this_repository_take_a_push(stockade, server, origin, project, user):
    with Box(stockade, "--workspace", project, "--git-push", "agent/*", env=user) as box:
        pushed = box.ok("""
            git lfs install --local >&2; git lfs track '*.bin' >&2; echo large >a.bin; git add .; git commit -qm Work
            git push origin HEAD:agent/fix >&2; rm -r .git/lfs/objects; git lfs fetch origin HEAD >&2
            git rev-parse HEAD
        """)
        assert git(origin, "rev-parse", "agent/fix") == pushed.strip()
        assert server.stored == {hashlib.sha256(b"large\n").hexdigest(): b"large\n"}
        assert box.denials() == set()
        assert "allows no push to refs/heads/main" in box.sh("git push origin HEAD:main").stderr
        server.requests.clear()
        login = f"printf 'url=https://{HOST}\\n' | git credential fill | sed -n 's/^password=//p'"
        assert box.sh(f"git ls-remote https://{HOST}/acme/other.git").returncode == 128
        assert "Stockade denied" in box.curl(f"-u me:$({login}) https://{HOST}/api/user").stdout
        assert server.requests == []
        stockade.ok("allow", HOST, cwd=project)  # The rest of the host opens, and the token stays with its repository.
        assert "allows no push to refs/heads/main" in box.sh("git push origin HEAD:main").stderr
        server.requests.clear()
        box.sh(f"git ls-remote https://{HOST}/acme/other.git")
        box.curl(f"-u me:$({login}) https://{HOST}/api/user")
        assert {each.path for each in server.requests} == {"/acme/other.git/info/refs", "/api/user"}
        assert BASIC not in [each.header("Authorization") for each in server.requests]
        assert TOKEN not in box.ok(f"env; git config --list; {login}") + json.dumps(box.records())


@pytest.mark.slow
def test_a_fetch_works_and_no_other_rule_ever_sends_the_token(stockade, server, origin, project, user, tmp_path):
    git(project, "remote", "set-url", "origin", f"https://me:{TOKEN}@{HOST}/acme/app.git")
    git(origin, "branch", "news", "main")
    (policy := tmp_path / "policy.yaml").write_text(f"rules: [allow: {HOST}]")
    with Box(stockade, "--workspace", project, "--git-fetch", env=user | {"HOME": tmp_path / "nobody"}) as box:
        assert "origin/news" in box.ok("git fetch; git branch -r")
        assert "allows no push" in box.sh("git push origin HEAD:agent/fix").stderr
        stockade.ok("sandbox", "update", "--policy", policy, box.name)
        server.requests.clear()
        assert box.sh(f"git ls-remote https://{HOST}/acme/other.git").returncode == 128
        assert server.requests
        assert BASIC not in [each.header("Authorization") for each in server.requests]


@pytest.mark.slow
def test_a_policys_own_rule_for_the_host_decides_without_the_token_and_says_so(
    stockade, server, project, user, tmp_path
):
    (policy := tmp_path / "policy.yaml").write_text(f"rules: [{{allow: {HOST}, http: ['allow': '* /**']}}]")
    result = stockade.sh("git fetch", "--workspace", project, "--git-fetch", "--policy", policy, env=user)
    assert (result.returncode, f"your login for {HOST}:443 is not sent" in result.stderr) == (128, True)
    assert server.requests
    assert BASIC not in [each.header("Authorization") for each in server.requests]


def ask(user, **options):
    env = {name: str(value) for name, value in {**os.environ, **user}.items() if value is not None}
    with mock.patch.dict(os.environ, env, clear=True):
        return creation_request(options)


def rules(request):
    return [json.loads(line[4:]) for each in request.get("added_rules", ()) for line in each["text"].splitlines()[1:]]


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["project", "project/part", "plain"])
def test_an_agent_cannot_redirect_the_next_run(stockade, project, user, tmp_path, folder):
    (workspace := tmp_path / folder).mkdir(exist_ok=True)
    git(project, "remote", "add", "fork", f"https://{HOST}/acme/fork.git")
    before = ask(user, workspace=workspace, git_fetch=True)
    script = f"""set -e; git init -q .; git checkout -qb side; git commit -qm Work --allow-empty; echo work >done
        git config remote.origin.url https://{HOST}/acme/other.git; git config branch.side.remote fork
        git config credential.helper '!touch {tmp_path}/ran'"""
    result = stockade.sh(script, "--workspace", workspace, env=user)
    assert (result.returncode, (workspace / "done").exists()) == (0, True), result.stderr
    after = ask(user, workspace=workspace, git_fetch=True)
    assert "other" not in json.dumps(after)
    assert rules(after) in (rules(before), [])  # A repository of the agent's own has no remote on the host.
    assert not (tmp_path / "ran").exists()


def test_the_repositorys_own_helpers_and_includes_have_no_say(project, user, tmp_path):
    (project / "shared").write_text(f'[url "https://evil.example.com/"]\ninsteadOf = git@{HOST}:\n')
    git(project, "config", "include.path", "../shared")
    git(project, "config", "credential.helper", f"!touch {tmp_path}/ran")
    (user["HOME"] / ".git-credentials").unlink()
    request = ask(user, workspace=project, git_fetch=True)
    assert [(each["allow"], each["git"]) for each in rules(request)] == [(f"{HOST}:443", [{"repo": "/acme/app"}])]
    assert ("secrets" in request, (tmp_path / "ran").exists()) == (False, False)
    with pytest.raises(InvalidInput, match=f"^--git-push: git's credential helper has no login for https://{HOST}; "):
        ask(user, workspace=project, git_push=["agent/*"])


def test_the_users_settings_for_this_folder_apply(project, user):
    home = user["HOME"]
    (home / "work").write_text(f'[credential]\nhelper = store\n[url "https://{HOST}/"]\ninsteadOf = work:\n')
    (home / ".gitconfig").write_text(f'[includeIf "gitdir:{project}/"]\npath = work\n')
    git(project, "remote", "set-url", "origin", "work:acme/app")
    assert list(ask(user, workspace=project, git_push="agent/*")["secrets"].values()) == [TOKEN]


@pytest.mark.parametrize("remote", [SSH, f"ssh://git@{HOST}:2222/acme/app", f"https://me@{HOST}/acme/app.git/"])
def test_each_form_of_a_remote_is_one_repository_that_shares_its_hosts_rule_with_an_index(
    project, user, remote, tmp_path
):
    git(project, "remote", "set-url", "origin", remote)
    user |= {"GOPROXY": f"https://{HOST}/go", "GOSUMDB": "off", "STOCKADE_HOME": tmp_path / "state"}
    request = ask(user, workspace=project, git_push=["agent/*"], packages=["go"])
    [rule] = rules(request)
    assert (rule["git"], rule["http"][0]) == ([{"repo": "/acme/app", "push": ["agent/*"]}], {"allow": "GET /go/**"})
    assert request["secrets"] == {f"STOCKADE_GIT_LOGIN_1@{HOST}:443": TOKEN}


@pytest.mark.parametrize(
    ("folder", "change", "cause"),
    [
        (None, None, "add --workspace"),
        ("home", None, "finds no repository"),
        ("project", ("remove", "origin"), "no remote `origin`"),
        ("project", ("set-url", "origin", "/repos/app.git"), "no repository on another machine"),
        ("project", ("set-url", "origin", "http://db.tunnel.internal:80/a.git"), "no repository on another machine"),
        ("project", ("set-url", "origin", "ext::sh -c true"), "no repository on another machine"),
    ],
)
def test_with_no_remote_a_fetch_adds_nothing_and_a_push_is_an_error(project, user, tmp_path, folder, change, cause):
    if change:
        git(project, "remote", *change)
    user, workspace = user | {"HOME": tmp_path / "nobody"}, folder and tmp_path / folder
    assert ask(user, workspace=workspace, git_fetch=True) == ask(user, workspace=workspace)
    with pytest.raises(InvalidInput, match=cause):
        ask(user, workspace=workspace, git_push=["agent/*"])


def test_a_repository_that_is_the_whole_home_is_not_a_subfolders_remote(project, user):
    (below := project / "below").mkdir()
    assert "added_rules" in ask(user, workspace=below, git_fetch=True)
    assert "added_rules" not in ask(user | {"HOME": project}, workspace=below, git_fetch=True)
