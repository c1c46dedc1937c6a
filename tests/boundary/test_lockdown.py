"""Whatever the agent sends goes to the proxy, stays on its own loopback, or is rejected."""

import socket

import pytest

import lab


@pytest.mark.parametrize("address", [lab.ORIGIN_V4, f"[{lab.ORIGIN_V6}]"])
def test_tcp_to_a_bare_address_is_captured_and_denied(box, internet, address):
    result = box.curl(f"-i http://{address}:8080/")

    assert result.stdout.startswith("HTTP/1.1 403")
    assert f"--allow {address}:8080" in result.stderr
    assert internet.connections == []
    assert box.denials() == {("no-rule", address.strip("[]"))}


def test_rule_for_an_ipv6_address_and_port_admits_it(box, internet):
    assert box.curl(f"https://[{lab.ORIGIN_V6}]:8443/").stdout == "ok\n"
    assert [(each.address, each.host) for each in internet.requests] == [(lab.ORIGIN_V6, f"[{lab.ORIGIN_V6}]:8443")]


def test_name_with_only_an_ipv6_address_is_reached(box, internet):
    assert box.curl("https://v6.example.com/").stdout == "ok\n"
    assert [each.address for each in internet.requests] == [lab.ORIGIN_V6]


@pytest.mark.parametrize("host", ["api.example.com", "direct.example.com"])
def test_unknown_protocol_is_closed_and_recorded(box, internet, host):
    internet.listen(2222, lambda sock: sock.sendall(b"hello\n"))

    assert box.send(b"SSH-2.0-OpenSSH_9.2\r\n", host, 2222) == b""
    assert internet.connections == []
    assert box.denials() == {("unknown-protocol", host)}


def test_http_is_recognised_on_any_port(box, internet):
    internet.listen(2222, lambda sock: sock.recv(4096) and sock.sendall(lab.response(b"here\n")))

    assert box.curl("http://api.example.com:2222/").stdout == "here\n"


@pytest.mark.parametrize("address", [lab.ORIGIN_V4, lab.ORIGIN_V6])
def test_udp_is_rejected_by_the_kernel_every_time(box, internet, address):
    source = """
        import json, socket, sys
        sock = socket.socket(socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET, socket.SOCK_DGRAM)
        def is_refused():
            try:
                return not sock.sendto(b"quic", (sys.argv[1], 443))
            except OSError:
                return True
        print(json.dumps([is_refused() for _ in range(3)]))
    """
    with internet.network.bind(address, 443, socket.SOCK_DGRAM) as origin:
        assert box.python(source, address) == [True] * 3
        with pytest.raises(BlockingIOError):
            origin.recv(100, socket.MSG_DONTWAIT)


def test_agents_own_servers_work_on_its_loopback(box):
    source = """
        import json, socket
        heard = []
        for family, host in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1"), (socket.AF_INET, "")):
            with socket.create_server((host, 80), family=family) as server:
                socket.create_connection((host or socket.gethostname(), 80)).sendall(b"tcp")
                heard.append(server.accept()[0].recv(3).decode())
            with socket.socket(family, socket.SOCK_DGRAM) as server:
                server.bind((host, 0))
                socket.socket(family, socket.SOCK_DGRAM).sendto(b"udp", server.getsockname())
                heard.append(server.recv(3).decode())
        print(json.dumps(heard))
    """

    assert box.python(source) == ["tcp", "udp"] * 3
    assert box.denials() == set()


def test_hosts_loopback_is_not_the_sandboxs(box):
    with socket.create_server(("127.0.0.1", 0)) as server:
        result = box.curl(f"http://127.0.0.1:{server.getsockname()[1]}/")
        server.setblocking(False)

        assert result.returncode == 7  # Connection refused.
        with pytest.raises(BlockingIOError):
            server.accept()
