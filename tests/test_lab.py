"""Other tests prove a refusal by an empty log, so the lab must be closed and its logs must be true."""

import errno
import hashlib
import os
import socket
import ssl
import subprocess
import sys
from pathlib import Path

import pytest

import lab


def curl(internet, *args, input=None):
    argv = ["curl", "-sS", "--max-time", "10", "--cacert", internet.ca_file, *args]
    return subprocess.run(argv, input=input, capture_output=True)


def dig(*args):
    return subprocess.check_output(["dig", "+short", *args], text=True).split()


def new_lab(script, folder):
    env = {"PATH": os.environ["PATH"], "PYTHONPATH": Path(__file__).parent, "TMPDIR": folder}
    env["https_proxy"] = "ambient"
    argv = [sys.executable, "-m", "lab", "sh", "-c", script]
    return subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, text=True)


@pytest.mark.parametrize("address", ["192.0.2.1", "2001:db8:ffff::1"])
def test_lab_has_no_uplink(internet, address):
    with pytest.raises(OSError) as caught:
        socket.create_connection((address, 80), timeout=1)
    assert caught.value.errno == errno.ENETUNREACH


def test_command_runs_in_a_lab_of_its_own_and_keeps_its_status(internet, tmp_path):
    script = "curl -s http://example.com; cat /proc/1/comm; echo $https_proxy; exit 7"
    with new_lab(script, tmp_path) as command:
        assert command.communicate(timeout=20)[0] == "ok\ncatatonit\n\n"
    assert command.returncode == 7
    assert internet.requests == []


def test_killing_the_command_ends_all_that_it_started(tmp_path):
    with new_lab("setsid sleep 100 & echo started; wait", tmp_path) as command:
        assert command.stdout.readline() == "started\n"
        command.kill()
        command.communicate(timeout=5)  # The pipe ends only when `sleep` has died too.


def test_origin_and_resolver_log_what_they_get(internet):
    body = lab.content(3_000_000)
    headers = ["-H", "Transfer-Encoding: chunked", "-H", "Expect: 100-continue", "-H", "X-Note: hello"]
    result = curl(internet, *headers, "-T", "-", "https://api.example.com:8443/a%2fb?c", input=body)
    assert result.stdout == b"ok\n"
    [request] = internet.requests
    assert (request.method, request.target, request.header("x-note")) == ("PUT", "/a%2fb?c", "hello")
    assert (request.host, request.sni) == ("api.example.com:8443", "api.example.com")
    assert (request.body_size, request.body_sha256) == (len(body), hashlib.sha256(body).hexdigest())
    assert internet.connections == [(lab.ORIGIN_V4, 8443)]
    assert ("api.example.com", "A") in internet.resolver.queries


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("https://v6.example.com/bytes/200000", lab.ORIGIN_V6),
        (f"https://{lab.OTHER_V4}/until-close/200000", lab.OTHER_V4),
        (f"http://{lab.LINK_LOCAL_MOCK}/chunked/200000", lab.LINK_LOCAL_MOCK),
    ],
)
def test_every_address_serves_every_framing(internet, url, address):
    result = curl(internet, url)
    assert result.returncode == 0, result.stderr
    assert hashlib.sha256(result.stdout).hexdigest() == lab.content_sha256(200_000)
    assert [request.address for request in internet.requests] == [address]


def test_only_the_bad_certificates_fail_strict_checks(internet):
    context = ssl.create_default_context(cafile=internet.ca_file)
    context.verify_flags |= ssl.VERIFY_X509_STRICT

    def shake_hands(name):
        context.wrap_socket(socket.create_connection((name, 443)), server_hostname=name).close()

    shake_hands("good.example.com")
    for label, cause in [("expired", "expired"), ("self-signed", "self.signed"), ("misnamed", "mismatch")]:
        with pytest.raises(ssl.SSLCertVerificationError, match=cause):
            shake_hands(f"{label}.example.com")


def test_what_a_test_adds_lasts_until_clear(internet):
    internet.resolver.sequence("a.example.com", [lab.OTHER_V4], [lab.HOST_V4])
    internet.route("/mine", lambda request, sock: sock.sendall(lab.response(b"mine")))
    internet.listen(2222, lambda sock: sock.sendall(b"banner"))
    assert dig("a.example.com") + dig("+tcp", "a.example.com") == [lab.OTHER_V4, lab.HOST_V4]
    assert curl(internet, "http://example.com/mine").stdout == b"mine"
    with socket.create_connection((lab.ORIGIN_V4, 2222)) as sock:
        assert sock.recv(100) == b"banner"
    internet.clear()
    assert dig("a.example.com") == [lab.ORIGIN_V4]
    assert curl(internet, "http://example.com/mine").stdout == b"ok\n"
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((lab.ORIGIN_V4, 2222))
