"""`protocol: tcp`: any bytes, by name and port."""

import pytest

import lab
from lab.box import Box

POLICY = f"""
rules:
  - allow: [one.example.com:2200, two.example.com:2201, guarded.example.com:80, "{lab.ORIGIN_V4}:2202"]
    protocol: tcp
  - allow: "*.example.com"
"""
TALK = """
import json, socket, sys
sock = socket.create_connection((sys.argv[1], int(sys.argv[2])), 30)
if sys.argv[3:]:
    sock.sendall(b"\\0first")
try:
    banner = sock.recv(100)
    sock.sendall(b"\\0\\xff bytes")
    sock.shutdown(socket.SHUT_WR)
    print(json.dumps((banner + sock.recv(100)).decode("latin-1")))
except OSError:
    print('""')
"""


@pytest.fixture(scope="module")
def module_box(stockade, tmp_path_factory):
    (policy := tmp_path_factory.mktemp("tcp") / "policy.yaml").write_text(POLICY)
    with Box(stockade, "--policy", policy) as box:
        yield box


@pytest.fixture
def box(module_box, internet):
    def speak_first(sock):
        sock.sendall(b"banner ")
        sock.sendall(b"".join(iter(lambda: sock.recv(100), b"")))

    for port in (2200, 2201, 2202):
        internet.listen(port, speak_first)
    module_box.forget()
    return module_box


@pytest.mark.parametrize(("host", "port"), [("one.example.com", 2200), (lab.ORIGIN_V4, 2202)])
def test_a_server_that_speaks_first_is_heard_and_any_bytes_pass(box, host, port):
    assert box.python(TALK, host, port) == "banner \0\xff bytes"
    assert [(each["host"], each["port"], each["transport"]) for each in box.records(kind="connect")] == [
        (host, port, "direct")
    ]


@pytest.mark.parametrize("host", ["one.example.com", "www.example.com", lab.ORIGIN_V4])
def test_a_name_at_the_same_address_does_not_borrow_another_names_rule(box, internet, host):
    assert box.python(TALK, host, 2201, "speak") == ""
    assert internet.connections == []
    assert "protocol: tcp" in box.records(reason="unknown-protocol")[0]["detail"]


def test_the_same_name_still_has_https_on_its_other_ports(box):
    assert box.ok("curl -sS https://one.example.com/") == "ok\n"


def test_the_address_guard_applies(box, internet):
    internet.resolver.set("guarded.example.com", lab.LINK_LOCAL_MOCK)

    assert box.curl("http://guarded.example.com/").returncode == 6
    assert (internet.connections, box.denials()) == ([], {("address-guard", "guarded.example.com")})


def test_an_open_connection_is_cut_when_its_rule_no_longer_takes_any_bytes(stockade, internet, tmp_path):
    internet.listen(2200, lambda sock: (sock.sendall(b"banner\n"), sock.recv(1)))
    (policy := tmp_path / "policy.yaml").write_text(POLICY)
    with (
        Box(stockade, "--policy", policy) as box,
        box.popen("bash", "-c", "cat </dev/tcp/one.example.com/2200") as reader,
    ):
        assert reader.stdout.readline() == "banner\n"
        policy.write_text("rules: [{allow: 'one.example.com:2200', transport: direct}]")

        stockade.ok("sandbox", "update", box.name, "--policy", policy)

        assert (reader.wait(30), "reset" in reader.stderr.read()) == (1, True)
