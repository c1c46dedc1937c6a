import secrets

import pytest

import lab
from lab import servers
from lab.box import Box

POLICY = """
rules:
  - allow: [node.example.com, nginx.example.com, api.example.com]
    http:
      - deny: "* /admin/**"
      - deny: DELETE /**
      - allow: "* /**"
"""


@pytest.fixture(scope="session")
def real():
    return f"real+{secrets.token_hex(12)}/x"


@pytest.fixture(scope="session")
def session_node(session_internet):
    with servers.node(session_internet, "node.example.com", 9100) as server:
        yield server


@pytest.fixture
def node(session_node, internet):
    internet.resolver.set("node.example.com", lab.SPARE_V4)
    session_node.forget()
    return session_node


@pytest.fixture(scope="session")
def session_nginx(session_internet):
    with servers.nginx(session_internet, "nginx.example.com", 9200) as server:
        yield server


@pytest.fixture
def nginx(session_nginx, internet):
    internet.resolver.set("nginx.example.com", lab.SPARE_V4)
    session_nginx.forget()
    return session_nginx


@pytest.fixture(scope="session")
def session_box(stockade, real, tmp_path_factory):
    (policy := tmp_path_factory.mktemp("protocols") / "policy.yaml").write_text(POLICY)
    secrets = ["--secret", "TOKEN@node.example.com", "--secret", "TOKEN@api.example.com"]
    with Box(stockade, "--policy", policy, *secrets, "--allow", "*.example.com", env={"TOKEN": real}) as box:
        box.placeholder = box.ok("echo $TOKEN").strip()
        yield box


@pytest.fixture
def box(session_box, internet):
    session_box.forget()
    return session_box


@pytest.fixture(params=[("1.1", "1.1"), ("1.1", "2"), ("2", "1.1"), ("2", "2")], ids="-to-".join)
def pairing(request, node):
    """A curl command for each pairing of versions. It ends with the URL's start, and sends the placeholder."""
    client, origin = request.param
    url = f"https://node.example.com:{9101 if origin == '2' else 9100}"
    yield f'curl -sS --max-time 120 --http{client} -H "Authorization: Bearer $TOKEN" {url}'
    assert {each["version"] for each in node.seen()} <= {"HTTP/2.0" if origin == "2" else "HTTP/1.1"}
