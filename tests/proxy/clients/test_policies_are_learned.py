"""A job runs once under a broad policy, and then under the one that was learned from it."""

import pytest

from proxy.clients.mocks import packages
from proxy.clients.mocks.git_server import backend, git
from proxy.clients.mocks.sites import private_files

pytestmark = pytest.mark.slow
HOST = "packages.example.com"


@pytest.fixture
def learn(stockade, real, tmp_path, internet):
    """The learned rules, once the job has passed under them and two calls that it never made have not."""

    def learn(job, origin):
        name, secret, env = tmp_path.name.replace("_", "-"), f"--secret=TOKEN@{origin.name}:443", {"TOKEN": real}
        first = stockade.sh(f"set -e; {job}", "--name", name, "--allow", "*", secret, env=env, timeout=150)
        assert first.returncode == 0, first.stderr
        (policy := tmp_path / "learned.yaml").write_text(stockade.ok("policy", "learn", name))
        assert stockade.json("policy", "replay", policy, "--sandbox", name) == []

        strays = f"! curl -sf -X DELETE https://{origin.name}{origin.requests[0].path}; ! curl -s other.example.com"
        second = stockade.sh(f"set -e; {job}; {strays}", "--policy", policy, secret, env=env, timeout=150)
        assert (second.returncode, second.stdout) == (0, first.stdout), second.stderr
        assert ("DELETE" in {each.method for each in origin.requests}, internet.resolver.names) == (
            False,
            {origin.name},
        )
        return [line.strip() for line in policy.read_text().splitlines() if not line.strip().startswith("#")][1:]

    return learn


def test_pip(learn, site, basic):
    index = site(HOST, private_files(packages.python_index("bypip"), basic))

    rules = learn(f"pip install --disable-pip-version-check -i https://x:$TOKEN@{HOST}/simple/ bypip >&2; bypip", index)

    assert rules == [f"- allow: {HOST}:443", "http:", "- allow: GET /files/bypip-*.whl", "- allow: GET /simple/bypip/"]


def test_npm(learn, site, real):
    registry = site(HOST, private_files(packages.npm_registry(HOST, "@scope/name"), f"Bearer {real}"))
    npmrc = f"printf 'registry=https://{HOST}/\\n//{HOST}/:_authToken=%s\\n' $TOKEN >~/.npmrc"

    rules = learn(f"{npmrc}; echo {{}} >package.json; npm install @scope/name >&2; node_modules/.bin/name", registry)

    assert {"- allow: GET /@scope%2Fname", "- allow: GET /@scope/name/-/name-*.tgz"} < set(rules)
    assert len(rules) < 9


def test_git(learn, site, basic, tmp_path):
    git(tmp_path, "init", "-qb", "main", "app.git")
    git(tmp_path / "app.git", "commit", "-qm", "One", "--allow-empty")
    job = """git clone -q https://x:$TOKEN@git.example.com/app.git .
        git -c user.name=Agent -c user.email=agent@example.com commit -qm $$$(date +%N) --allow-empty
        git push -qf origin HEAD:work"""

    rules = learn(job, site("git.example.com", backend(tmp_path, basic)))

    assert rules == ["- allow: git.example.com:443", "git:", "- repo: app", "push: [work]"]
