"""A new policy reaches a call that is in the middle of a wait."""

import ssl
import threading

import pytest

import lab
from lab.box import Box

pytestmark = pytest.mark.slow

PORT = 9443


@pytest.mark.parametrize(("denied", "arrivals"), [(lab.ORIGIN_V4, 0), (lab.OTHER_V4, 2)])
def test_address_that_is_denied_during_the_tls_handshake_gets_no_request(
    stockade, internet, tmp_path, denied, arrivals
):
    context, heard = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    context.load_cert_chain(*internet.issue("slow.example.com"))
    dialled, may_go_on = threading.Event(), threading.Event()

    def origin(sock):
        dialled.set()
        may_go_on.wait(60)
        with context.wrap_socket(sock, server_side=True) as tls:
            while request := tls.recv(65536):
                heard.append(request)
                tls.sendall(lab.response(b"ok\n"))

    internet.resolver.set("slow.example.com", lab.ORIGIN_V4)
    internet.listen(PORT, origin)
    (policy := tmp_path / "policy.yaml").write_text(f"rules: [deny: {denied}, allow: slow.example.com]")
    with Box(stockade, "--allow", "slow.example.com") as box:
        with box.popen("curl", "-s", f"https://slow.example.com:{PORT}/") as call:
            assert dialled.wait(60)
            stockade.ok("sandbox", "update", box.name, "--policy", policy)
            may_go_on.set()
            call.wait()
        box.curl(f"--resolve slow.example.com:{PORT}:{lab.ORIGIN_V4} https://slow.example.com:{PORT}/")

    assert len(heard) == arrivals
