"""Invariant 5, against two real servers: what they saw is what was judged."""

import contextlib
import itertools
import socket
from collections import Counter

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lab.generated import METHODS, paths, request_streams
from lab.through_proxy import Gateway

pytestmark = [pytest.mark.slow, pytest.mark.hypothesis]

ORIGINS = [("nginx", 9200), ("nginx", 9201), ("node", 9100), ("node", 9101)]
SHARED = settings(suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture])


def check(box, server):
    """A request may be recorded and not arrive, as when its body turns out broken. The reverse must not happen."""
    judged = Counter((each["method"], each["path"]) for each in box.records(kind="http", verdict="allow"))
    seen = server.seen()
    arrived = Counter((each["method"], each["target"].partition("?")[0]) for each in seen if each["target"])

    assert arrived - judged == Counter()
    assert arrived.total() >= 10
    assert "DELETE" not in {method for method, _ in arrived}
    assert [each for each in seen if f"{each.get('path')}/".startswith("/admin/")] == []  # As nginx routes it.


@pytest.mark.parametrize(("name", "port"), ORIGINS)
def test_generated_http1_requests(box, request, name, port):
    server, gateway, host = request.getfixturevalue(name), Gateway(box), f"{name}.example.com"

    @SHARED
    @given(request_streams(f"{host}:{port}".encode()))
    def send(data):
        with gateway.tls(host, port) as sock, contextlib.suppress(OSError):
            sock.sendall(data)
            with socket.fromfd(sock.fileno(), socket.AF_INET, socket.SOCK_STREAM) as raw:
                raw.shutdown(socket.SHUT_WR)
            while sock.recv(65536):
                pass

    send()
    check(box, server)


@pytest.mark.parametrize(("name", "port"), ORIGINS)
def test_generated_http2_requests(box, request, name, port):
    server, gateway = request.getfixturevalue(name), Gateway(box)
    lengths = st.sampled_from([None, None, b"0", b"3", b"48", b"-1"])

    @SHARED
    @given(st.lists(st.tuples(paths, st.sampled_from(METHODS), lengths, st.booleans()), min_size=1, max_size=3))
    def send(requests):
        with gateway.http2(f"{name}.example.com", port) as client:
            for path, method, length, has_body in itertools.takewhile(lambda _: not client.is_closed, requests):
                number = client.request(path, method, [("content-length", length)] * bool(length), not has_body)
                if has_body:
                    client.state.send_data(number, b"DELETE /admin/hidden HTTP/1.1\r\nHost: example\r\n\r\n", True)
                client.finish(number)

    send()
    check(box, server)
