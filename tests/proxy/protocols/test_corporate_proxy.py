"""All egress goes through the corporate proxy, and the guard judges the destination and not that hop."""

import base64
import contextlib
import socket

import pytest

import lab
from lab.box import Box
from lab.listener import Listener, relay

pytestmark = pytest.mark.slow

PASSWORD = "pass/word@0123"
POLICY = """
rules:
  - allow: direct.example.com
    transport: direct
  - allow: db.example.com:2200
    protocol: tcp
  - allow: "*"
"""


class Proxy:
    def __init__(self, sock):
        self.asked = []
        self.url = f"http://someone:pass%2Fword%400123@127.0.0.1:{sock.getsockname()[1]}"

    def serve(self, client):
        head = client.recv(65536).decode()
        if base64.b64encode(f"someone:{PASSWORD}".encode()).decode() not in head:
            return client.sendall(b"HTTP/1.1 407 Log in\r\n\r\n")
        self.asked.append(head.split()[1])
        host, _, port = self.asked[-1].rpartition(":")
        with socket.create_connection((host.strip("[]"), port)) as origin:
            client.sendall(b"HTTP/1.1 200 Go on\r\n\r\n")
            relay(client, origin)


@pytest.fixture
def proxy(internet):
    sock = socket.create_server(("127.0.0.1", 0))
    with contextlib.closing(Listener(sock, (proxy := Proxy(sock)).serve)):
        yield proxy


@pytest.fixture
def box_with(fresh_stockade, tmp_path):
    def make(**variables):
        (policy := tmp_path / "policy.yaml").write_text(POLICY)
        return Box(
            fresh_stockade(**variables),
            "--policy",
            policy,
            "--secret",
            "TOKEN@api.example.com",
            env={"TOKEN": "real-0123456789"},
        )

    return make


def test_each_transport_goes_through_it_to_a_checked_address_but_for_the_bypass_list(box_with, proxy, internet):
    box = box_with(STOCKADE_UPSTREAM_PROXY=proxy.url, STOCKADE_UPSTREAM_BYPASS=f".example.org, {lab.OTHER_V4}/32")
    internet.listen(2200, lambda sock: sock.sendall(b"banner\n"))
    internet.resolver.set("guarded.example.com", lab.LINK_LOCAL_MOCK)
    internet.resolver.set("inside.example.com", lab.OTHER_V4)

    output = box.ok("""
        curl -sS -H "Authorization: Bearer $TOKEN" https://api.example.com/
        curl -sS http://www.example.com/ https://direct.example.com:8443/ https://v6.example.com/
        bash -c 'cat </dev/tcp/db.example.com/2200'
        curl -sS https://wiki.example.org/ https://inside.example.com/""")

    assert output.split() == ["ok"] * 4 + ["banner", "ok", "ok"]
    assert box.curl("https://guarded.example.com/").returncode == 6
    v4 = lab.ORIGIN_V4
    assert proxy.asked == [f"{v4}:443", f"{v4}:80", f"{v4}:8443", f"[{lab.ORIGIN_V6}]:443", f"{v4}:2200"]
    assert internet.requests[0].header("Authorization") == "Bearer real-0123456789"
    assert not any(each.header("Proxy-Authorization") for each in internet.requests)


def test_where_only_the_proxy_resolves_it_is_told_the_name_and_addresses_are_still_guarded(box_with, proxy, internet):
    box = box_with(STOCKADE_UPSTREAM_PROXY=proxy.url, STOCKADE_UPSTREAM_RESOLVES="1")
    box.stockade.ok("sandbox", "update", box.name, "--allow", lab.LINK_LOCAL_MOCK)

    box.ok("getent hosts www.example.com")
    assert internet.resolver.names == set()
    assert box.ok("curl -sS https://www.example.com/") == "ok\n"
    assert "address-guard" in box.curl(f"http://{lab.LINK_LOCAL_MOCK}/").stdout
    assert "address-guard" in box.curl(f"-H 'Host: localhost' http://{lab.ORIGIN_V4}/").stdout
    assert proxy.asked == ["www.example.com:443"]


def test_a_refusing_proxy_is_named_without_its_password_and_nothing_goes_around_it(box_with, proxy, internet):
    box = box_with(STOCKADE_UPSTREAM_PROXY=proxy.url.replace("0123", "4567"))

    reply = box.curl("-i https://www.example.com/").stdout

    assert "Stockade-Error: corporate-proxy" in reply
    assert "answered 407" in reply
    assert internet.connections == []
    assert "word" not in f"{reply}{box.records()}{box.stockade.json('server', 'status')}".replace("password", "")


def test_a_malformed_setting_stops_the_server_with_its_fix(fresh_stockade):
    result = fresh_stockade(STOCKADE_UPSTREAM_PROXY="socks5://someone:hidden@proxy.example.com")("sandbox", "list")

    assert (result.returncode, "must look like http://" in result.stderr, "hidden" in result.stderr) == (1, True, False)


def test_an_admins_image_pull_goes_through_it_too(fresh_stockade, proxy, internet):
    stockade = fresh_stockade(STOCKADE_UPSTREAM_PROXY=proxy.url, STOCKADE_UPSTREAM_BYPASS="inside.example.com")

    stockade("image", "pull", "inside.example.com/tool:1")
    assert ({each.host for each in internet.requests}, proxy.asked) == ({"inside.example.com"}, [])
    stockade("image", "pull", "registry.example.com/tool:1")
    assert (internet.requests[-1].host, set(proxy.asked)) == ("registry.example.com", {f"{lab.ORIGIN_V4}:443"})
