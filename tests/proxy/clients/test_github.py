"""`--git-push` on a GitHub remote, with the real `gh` and git, against a server that would let them do anything."""

import base64
import json
import os
from pathlib import Path
from unittest import mock

import pytest

from lab.box import Box, mounted
from proxy.clients.mocks.git_server import backend, git
from proxy.clients.mocks.github import GitHub
from stockade.client.options import creation_request

TOKEN = "gho_real0123456789abcdefghijklmnopqrstuv"
BASIC = f"Basic {base64.b64encode(f'me:{TOKEN}'.encode()).decode()}"
ENTERPRISE = "git.example.com"
WORKS = """
    git checkout -qb agent/fix; git commit -qm Work --allow-empty; git push -qu origin agent/fix
    gh pr create --title Fix --body a-private-text; gh pr comment 7 --body Done; gh issue comment 7 --body Done
    gh pr view --comments; gh pr list; gh pr diff 7; gh pr checks 7 --json name; gh issue view 7; gh issue list
    gh repo view; gh run list; gh auth status
"""
REFUSED = """
    git push origin HEAD:main
    git push origin :agent/fix
    gh pr merge 7 --merge
    gh pr merge 7 --squash --auto
    gh pr review 7 --approve
    gh pr close 7 --delete-branch
    gh api graphql -f query='mutation { addComment: enqueuePullRequest(input: {pullRequestId: "a"}) { __typename } }'
    gh api graphql -f query='mutation { deleteRef(input: {refId: "a"}) { __typename } }'
    gh api -X PUT repos/acme/app/pulls/7/merge
    gh api -X PATCH repos/acme/app/git/refs/heads/main -f sha=abc
    gh api -X DELETE repos/acme/app/git/refs/heads/main
    gh pr list --repo acme/other
    gh api graphql -f query='mutation { addComment(input: {subjectId: "foreign", body: "x"}) { clientMutationId } }'
    gh api graphql -f query='mutation { addComment(input: {subjectId: "unknown", body: "x"}) { clientMutationId } }'
    gh api graphql -f query='mutation{createPullRequest(input:{repositoryId:"foreign",headRefName:"agent/a"})}'
    gh api graphql -f query='{ repository(owner: "acme", name: "app") { owner { repositories { nodes { name } } } } }'
""".strip().splitlines()


@pytest.fixture
def gh():
    folder = Path(__file__).resolve().parents[3] / "build/gh"
    assert (folder / ".done").exists(), "run `make clients`"
    return (folder / "bin").resolve()


def user_and_project(tmp_path, host, token=TOKEN):
    """The variables of one who has logged in to the host, and their clone of acme/app."""
    (home := tmp_path / "home").mkdir()
    (home / ".gitconfig").write_text("[credential]\nhelper = store\n[user]\nname = Me\nemail = me@example.com\n")
    (home / ".git-credentials").write_text(f"https://me:{token}@{host}\n")
    (home / ".config/gh").mkdir(parents=True)
    (home / ".config/gh/hosts.yml").write_text(f"{ENTERPRISE}:\n    user: me\n")
    git(tmp_path, "init", "-qb", "main", "project")
    git(project := tmp_path / "project", "commit", "-qm", "Begin", "--allow-empty")
    git(project, "remote", "add", "origin", f"git@{host}:acme/app.git")
    unset = dict.fromkeys(name for name in os.environ if name.startswith(("GIT_", "XDG_", "GH_")))
    return unset | {"HOME": home, "GIT_CONFIG_NOSYSTEM": "1"}, project


@pytest.mark.slow
@pytest.mark.parametrize("host", ["github.com", ENTERPRISE])
def test_gh_reads_opens_a_pull_request_and_comments_and_moves_no_other_ref(stockade, site, gh, tmp_path, host):
    user, project = user_and_project(tmp_path, host)
    git(tmp_path, "clone", "-q", "--bare", project, origin := tmp_path / "origin/acme/app.git")
    api, by_git, main = GitHub(host, TOKEN), backend(tmp_path / "origin", BASIC), git(origin, "rev-parse", "main")
    server = site(host, lambda request: (by_git if request.path.startswith("/acme/") else api.answer)(request))
    server.also_as(f"api.{host}")
    with Box(stockade, "--workspace", project, "--git-push", "agent/*", *mounted(gh), env=user) as box:
        assert f"https://{host}/acme/app/pull/7" in box.ok(f"PATH={gh}:$PATH; {WORKS}", timeout=150)
        assert api.changes == ["createPullRequest", "addComment", "addComment"]
        assert box.denials() == set()

        script = "".join(f"{each} 2>&1 | grep -c Stockade\n" for each in REFUSED)
        said = box.sh(f"PATH={gh}:$PATH; {script}", timeout=150).stdout.split()
        assert [each for each, count in zip(REFUSED, said, strict=True) if count == "0"] == []
        assert api.changes[3:] == []
        assert git(origin, "for-each-ref", "--format=%(refname:short)").split() == ["agent/fix", "main"]
        assert git(origin, "rev-parse", "main") == main

        records, lines = box.records(kind="http"), stockade.ok("policy", "rule-set", "github").splitlines()
        line = lines.index("      - allow: mutation createPullRequest") + 1
        (opened,) = (x for x in records if "mutation createPullRequest" in x["rule"] and x["verdict"] == "allow")
        assert opened["rule"] == f"--git-push:2 github:{line} allow mutation createPullRequest"
        assert opened["facts"]["operations"].keys() == {"language", "items"}
        assert TOKEN not in box.ok("env") + json.dumps(records)


def ask(user, **options):
    env = {name: str(value) for name, value in {**os.environ, **user}.items() if value is not None}
    with mock.patch.dict(os.environ, env, clear=True):
        return creation_request(options)


@pytest.mark.parametrize(
    ("host", "options"), [("github.com", {"git_fetch": True}), ("other.example.com", {"git_push": "agent/*"})]
)
def test_a_fetch_and_another_kind_of_server_open_no_api(tmp_path, host, options):
    user, project = user_and_project(tmp_path, host)
    request = ask(user, workspace=project, **options)
    assert "include" not in json.dumps(request["added_rules"])
    assert (list(request["secrets"]), list(request["env"])) == (
        [f"STOCKADE_GIT_LOGIN_1@{host}:443"],
        ["GIT_CONFIG_PARAMETERS"],
    )


def test_a_fork_is_pushed_to_and_its_upstream_only_read(tmp_path):
    user, project = user_and_project(tmp_path, "github.com")
    git(project, "remote", "set-url", "--push", "origin", "https://github.com/me/app")
    (added,) = ask(user, workspace=project, git_push="agent/*")["added_rules"]
    includes = [json.loads(line[4:]) for line in added["text"].splitlines()[1:]]
    assert [(each["repo"], each["push"]) for each in includes] == [("me/app", ["agent/*"]), ("acme/app", [])]
