"""Real git, against `git http-backend`. What is refused never reaches the server."""

import gzip
import subprocess

import pytest

from lab.box import Box
from proxy.clients.mocks.git_server import backend, git

pytestmark = pytest.mark.slow

POLICY = """\
rules:
  - allow: git.example.com
    git:
      - repo: acme/frozen
      - repo: acme/*
        push: [agent/*, refs/tags/agent-*]
        delete: agent/tmp-*
        options: ci.skip
    http:
      - allow: "* /**"
"""
RULE = "policy.yaml:5 repo acme/*"
HOST = "https://x:$TOKEN@git.example.com"
IDENTITY = "git config --global user.name Agent; git config --global user.email agent@example.com"


@pytest.fixture(scope="module")
def box(stockade, real, tmp_path_factory):
    (policy := tmp_path_factory.mktemp("git") / "policy.yaml").write_text(POLICY)
    with Box(stockade, "--policy", policy, "--secret=TOKEN@git.example.com", env={"TOKEN": real}) as box:
        box.ok(IDENTITY)
        yield box


class Origin:
    def __init__(self, box, site, root, basic):
        self.box, self.root, self.site = box, root, site("git.example.com", backend(root, basic))
        box.forget()

    def make(self, repo="acme/app.git", *options):
        """With two commits on main, and no work tree."""
        git(self.root, "init", "-qb", "main", *options, seed := self.root / "seed" / repo)
        for message in ("One", "Two"):
            git(seed, "commit", "-qm", message, "--allow-empty")
        git(self.root, "clone", "-q", "--bare", seed, repo)
        git(self.root / repo, "config", "receive.advertisePushOptions", "true")
        return self.root / repo

    def work(self, script, repo="acme/app.git", cloning=""):
        """In a new clone, with one new commit."""
        start = f"cd $(mktemp -d); git clone -q {cloning} {HOST}/{repo} .; git commit -qm Three --allow-empty"
        return self.box.sh(f"set -e; {start}; {script}")

    def pushes(self):
        return [each.body for each in self.site.requests if each.method == "POST" and "receive" in each.path]


@pytest.fixture
def origin(box, site, tmp_path, basic):
    return Origin(box, site, tmp_path, basic)


def refs(repo):
    return set(git(repo, "for-each-ref", "--format=%(refname)").split())


def test_named_refs_are_pushed_deleted_and_recorded(origin, box):
    repo = origin.make()

    result = origin.work(
        "git push -o ci.skip origin HEAD:agent/a/b HEAD:agent/tmp-1 HEAD:refs/tags/agent-1; "
        "git push -d origin agent/tmp-1"
    )

    assert result.returncode == 0, result.stderr
    assert refs(repo) == {"refs/heads/main", "refs/heads/agent/a/b", "refs/tags/agent-1"}
    assert [each["detail"] for each in box.records(path="/acme/app.git/git-receive-pack", status=200)] == [
        "git push refs/heads/agent/a/b refs/heads/agent/tmp-1 refs/tags/agent-1 -oci.skip",
        "git push :refs/heads/agent/tmp-1",
    ]
    assert box.records(path="/acme/app.git/git-receive-pack")[-1]["facts"] == {
        "push": {"updated": [], "deleted": ["refs/heads/agent/tmp-1"], "options": []}
    }


@pytest.mark.parametrize(
    ("push", "cause", "key"),
    [
        ("origin main", "no push to refs/heads/main", "push"),
        ("origin HEAD:refs/tags/v1", "no push to refs/tags/v1", "push"),
        ("origin :agent/kept", "no deletion of refs/heads/agent/kept", "delete"),
        ("--atomic origin HEAD:agent/fine main", "no push to refs/heads/main", "push"),
        ("-o merge_request.create origin HEAD:agent/fine", "no push option merge_request.create", "options"),
    ],
)
def test_refusal_is_an_ordinary_git_error_that_names_the_rule(origin, box, push, cause, key):
    git(repo := origin.make(), "branch", "agent/kept")
    before = git(repo, "show-ref")

    result = origin.work(f"git push {push}")

    rejected = next(line for line in result.stderr.splitlines() if "! [remote rejected]" in line)
    assert (result.returncode, cause in rejected, RULE in rejected) == (1, True, True), result.stderr
    assert f"under `{key}:`" in result.stderr
    assert (origin.pushes(), git(repo, "show-ref")) == ([], before)
    [denial] = box.records(verdict="deny")
    assert (denial["reason"], denial["rule"].endswith(RULE), "; git push " in denial["detail"]) == (
        "http-rule",
        True,
        True,
    )


def test_large_push_is_judged_after_its_probe(origin):
    repo = origin.make()
    large = "head -c 5000000 /dev/urandom >noise; git add noise; git commit -qm Noise"

    refused = origin.work(f"{large}; git push origin main")
    assert ("! [remote rejected]" in refused.stderr, origin.pushes()) == (True, [b"0000"]), refused.stderr

    pushed = origin.work(f"{large}; git push -q origin HEAD:agent/large; git rev-parse HEAD")
    assert git(repo, "rev-parse", "agent/large") == pushed.stdout.strip()


@pytest.mark.parametrize("kind", ["shallow", "sha256", "signed"])
def test_every_form_of_push_is_read(origin, kind):
    repo = origin.make("acme/app.git", *(["--object-format=sha256"] if kind == "sha256" else []))
    git(repo, "config", "receive.certNonceSeed", "seed")
    script = "git push origin main || true; git push origin HEAD:agent/fine"
    if kind == "signed":
        key = "ssh-keygen -qt ed25519 -N '' -f key; git config gpg.format ssh; git config user.signingKey $PWD/key"
        script = f"{key}; git config push.gpgSign true; {script}"

    result = origin.work(script, cloning="--depth=1" * (kind == "shallow"))

    assert (result.returncode, "no push to refs/heads/main" in result.stderr) == (0, True), result.stderr
    [sent] = origin.pushes()
    assert {"shallow": b"shallow ", "sha256": b"0" * 64, "signed": b"push-cert-end"}[kind] in sent
    assert "refs/heads/agent/fine" in refs(repo)


def test_repository_is_one_under_each_of_its_names(origin):
    origin.make("acme/frozen.git")
    script = f"for name in frozen frozen.git frozen/ FROZEN; do git push {HOST}/acme/$name HEAD:agent/x || true; done"

    result = origin.work(script, "acme/frozen")

    assert (result.stderr.count("! [remote rejected]"), origin.pushes()) == (3, []), result.stderr


def test_unlisted_repository_is_not_fetched(origin):
    origin.make("other/app.git")

    result = origin.work("true", "other/app.git")

    assert "remote: Stockade denied this request" in result.stderr
    assert "add `- repo: other/app` under `git:`" in result.stderr
    assert origin.site.requests == []


def test_dumb_protocol_fetches_a_listed_repository_and_pushes_nothing(stockade, origin, real, tmp_path):
    origin.make()
    (policy := tmp_path / "policy.yaml").write_text(POLICY.partition("    http:")[0])
    script = f"""{IDENTITY}; export GIT_SMART_HTTP=0; git clone -q {HOST}/acme/app.git .; git log --format=%s
        git commit -qm Three --allow-empty; git push origin HEAD:agent/x"""

    result = stockade.sh(script, "--policy", policy, "--secret=TOKEN@git.example.com", env={"TOKEN": real})

    assert (result.stdout, result.returncode != 0) == ("Two\nOne\n", True), result.stderr
    assert {each.method for each in origin.site.requests} == {"GET"}


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_compressed_push_is_judged_too(origin, box, version):
    repo = origin.make()
    empty_pack = subprocess.check_output(["git", "-C", repo, "pack-objects", "-q", "--stdout"], input=b"")
    headers = "-H 'Content-Encoding: gzip' -H 'Content-Type: application/x-git-receive-pack-request'"
    headers += " -H 'Expect: 100-continue'"

    def push(ref, path="git-receive-pack"):
        line = f"{'0' * 40} {git(repo, 'rev-parse', 'main')} {ref}\0report-status".encode()
        body = gzip.compress(b"%04x%b0000%b" % (len(line) + 4, line, empty_pack))
        arguments = f"{version} {headers} -w ' HTTP/%{{http_version}}' --data-binary @- {HOST}/acme/app.git/{path}"
        return box.curl(arguments, input=body, text=False).stdout.decode()

    assert "ng refs/heads/other Stockade: denied" in push("refs/heads/other")
    if version == "--http1.1":  # Over HTTP/2, curl drops an answer that comes before its upload has ended.
        assert "cannot be read" in push("refs/heads/agent/../other")
        assert "not as git does" in push("refs/heads/other", "git-receive-pac%6b")
    assert origin.pushes() == []
    assert push("refs/heads/agent/x").endswith(f"ok refs/heads/agent/x\n0000 HTTP/{version.removeprefix('--http')}")


def test_ceiling_bounds_the_branches_of_any_policy(fresh_stockade, origin, real, tmp_path):
    repo, stockade = origin.make(), fresh_stockade()
    (ceiling := tmp_path / "ceiling.yaml").write_text(POLICY)
    stockade.ok("policy", "ceiling", ceiling)
    script = f"""{IDENTITY}; git clone -q {HOST}/acme/app.git .; git commit -qm Three --allow-empty
        git push origin main; git push origin HEAD:agent/x"""

    result = stockade.sh(script, "--secret=TOKEN@git.example.com", env={"TOKEN": real})

    assert "the ceiling policy allows no push to refs/heads/main [ceiling:5 repo acme/*]" in result.stderr
    assert (len(origin.pushes()), "refs/heads/agent/x" in refs(repo)) == (1, True)
