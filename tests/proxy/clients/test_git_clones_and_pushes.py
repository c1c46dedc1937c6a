import random

import pytest

from proxy.clients.mocks.git_server import backend, git

URL = "https://x:$TOKEN@git.example.com/repo"


@pytest.fixture
def repo(tmp_path):
    git(tmp_path, "init", "-q", "-b", "main", "repo")
    git(folder := tmp_path / "repo", "config", "core.compression", "0")
    commit(folder, "README", b"hello\n")
    return folder


@pytest.fixture
def server(site, repo, basic):
    return site("git.example.com", backend(repo.parent, basic))


def commit(repo, name, content):
    (repo / name).write_bytes(content)
    git(repo, "add", name)
    git(repo, "commit", "-qm", f"Add {name}")


def test_clone_logs_in_with_the_real_value(box, server, basic):
    assert box.ok(f"git clone {URL} small; cat small/README") == "hello\n"
    assert server.seen() == {"/repo/info/refs": basic, "/repo/git-upload-pack": basic}


@pytest.mark.slow
def test_push_arrives(box, server, repo, basic):
    """Over 1 MiB, which git sends with no length."""
    pushed = box.ok(f"""
        git config --global user.name Agent; git config --global user.email agent@example.com
        git clone {URL} pushing; cd pushing
        head -c 3000000 /dev/urandom >noise; git add noise; git commit -qm 'Add noise'
        git push origin HEAD:work; git rev-parse HEAD
    """)
    assert git(repo, "rev-parse", "work") == pushed.strip()
    assert server.seen()["/repo/git-receive-pack"] == basic
    assert server.seen("Transfer-Encoding")["/repo/git-receive-pack"] == "chunked"


@pytest.mark.slow
def test_clone_of_100_mib_arrives_whole(box, server, repo, basic):
    commit(repo, "large", random.Random(0).randbytes(100 << 20))
    cloned = box.ok(f"git clone {URL} large; git hash-object large/large", timeout=150)
    assert cloned.strip() == git(repo, "rev-parse", "HEAD:large")
    assert server.seen()["/repo/git-upload-pack"] == basic
