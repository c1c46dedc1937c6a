import base64
import contextlib
import gzip
import secrets
from pathlib import Path

import pytest

import lab
from lab.box import Box, mounted
from proxy.clients.mocks import sites

HERE = Path(__file__).resolve().parent
POLICY = """
rules:
  - allow: grpc.example.com
    http:
      - deny: POST /lab.Mock/Forbidden
      - allow: POST /lab.Mock/*
  - allow: [db.example.com:5432, ssh.example.com:22]
    protocol: tcp
  - allow: direct.example.com
    transport: direct
  - allow: "*.example.com"
    http:
      - deny: "* /admin/**"
      - allow: "* /**"
"""
TOKEN_HOSTS = ("api", "git", "packages", "grpc", "models")


@pytest.fixture(scope="session")
def real():
    return f"real-{secrets.token_hex(16)}"


@pytest.fixture(scope="session")
def basic(real):
    """What an origin must get for `https://x:$TOKEN@host`."""
    return f"Basic {base64.b64encode(f'x:{real}'.encode()).decode()}"


@pytest.fixture(scope="session")
def make_box(stockade, real, tmp_path_factory):
    (policy := tmp_path_factory.mktemp("clients") / "policy.yaml").write_text(POLICY)
    common = ["--policy", policy, *mounted(HERE / "programs"), "-e", f"PROGRAMS={HERE / 'programs'}"]
    common += [f"--secret=TOKEN@{host}.example.com" for host in TOKEN_HOSTS]

    @contextlib.contextmanager
    def make(*options):
        with Box(stockade, *common, *options, env={"TOKEN": real}) as box:
            box.placeholder = box.ok("echo $TOKEN").strip()
            assert box.placeholder != real
            yield box

    return make


@pytest.fixture(scope="module")
def box(make_box):
    with make_box() as box:
        yield box


@pytest.fixture(scope="module")
def python_box(make_box, libraries):
    with make_box(*mounted(libraries), "-e", f"PYTHONPATH={libraries}") as box:
        yield box


@pytest.fixture
def site(internet):
    """Serves `site(name, answer)` until the test ends."""
    with contextlib.ExitStack() as stack:
        yield lambda name, answer: stack.enter_context(sites.serving(internet, name, answer))


@pytest.fixture
def echo(internet):
    """A URL that answers with the Authorization it got, compressed if the client takes that."""

    def answer(request, sock):
        body = request.header("Authorization").encode()
        if "gzip" in (request.header("Accept-Encoding") or ""):
            sock.sendall(lab.response(gzip.compress(body), headers=[("Content-Encoding", "gzip")]))
        else:
            sock.sendall(lab.response(body))
        return True

    internet.route("/echo", answer)
    return "https://api.example.com/echo"
