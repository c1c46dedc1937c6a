"""Ordinary HTTP/1.1 passes whole, and streams both ways."""

import base64
import hashlib
import subprocess
import threading

import pytest

import lab
from lab.waiting import eventually

pytestmark = pytest.mark.slow

URL = "https://www.example.com"


def test_connections_are_kept_alive_on_both_sides(box, internet):
    result = box.curl(f"-w '%{{num_connects}} ' {URL}/status/204 {URL}/status/304 {URL}/bytes/0")

    assert result.stdout.split() == ["1", "0", "0"]
    assert len({each.connection for each in internet.requests}) == 1


@pytest.mark.parametrize("origin", [URL, "https://direct.example.com", "http://www.example.com"])
def test_download_arrives_whole_in_each_framing(box, origin):
    script = f"for kind in bytes chunked until-close; do curl -sSf --http1.1 {origin}/$kind/3000000 | sha256sum; done"

    assert box.ok(script).split()[::2] == [lab.content_sha256(3_000_000)] * 3


@pytest.mark.parametrize("options", ["--data-binary @-", "-T -"], ids=["length", "chunked"])
def test_upload_arrives_whole(box, internet, options):
    result = box.curl(f"{options} {URL}/upload", input=lab.content(136_000), text=False)

    assert result.stdout == b"ok\n"
    assert [each.body_sha256 for each in internet.requests] == [lab.content_sha256(136_000)]


def test_expect_100_continue_does_not_stall(box, internet):
    result = box.curl(f"-i --expect100-timeout 600 -H 'Expect: 100-continue' -d body {URL}/")

    assert result.stdout.startswith("HTTP/1.1 100")
    assert [each.body for each in internet.requests] == [b"body"]


def test_compressed_response_still_decodes(box):
    assert box.curl(f"--compressed {URL}/gzip").stdout == lab.GZIP_TEXT.decode()


def test_each_event_arrives_before_the_next_is_sent(box, internet):
    first_was_read = threading.Event()

    def events(_, sock):
        sock.sendall(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: one\n")
        sock.sendall(b"data: two\n" if first_was_read.wait(20) else b"data: late\n")

    internet.route("/events", events)
    with box.popen("curl", "-sSN", "--http1.1", f"{URL}/events") as command:
        assert command.stdout.readline() == "data: one\n"
        first_was_read.set()
        assert command.stdout.read() == "data: two\n"


def test_upload_reaches_the_origin_before_it_has_ended(box, internet):
    with box.popen("curl", "-sS", "--http1.1", "-T", "-", f"{URL}/", stdin=subprocess.PIPE) as command:
        command.stdin.write("x" * 200_000)
        command.stdin.flush()
        eventually(lambda: internet.requests and internet.requests[0].body_size)

        assert command.communicate()[0] == "ok\n"


def test_response_that_the_origin_cuts_short_does_not_pass_for_whole(box):
    assert box.curl(f"-o /dev/null {URL}/cut").returncode in (18, 56)


def test_origin_that_is_down_gives_502_with_the_cause(box):
    result = box.curl(f"-i {URL}:9/")

    assert result.stdout.startswith("HTTP/1.1 502")
    assert "connection refused" in result.stdout


def test_git_clones_a_large_repository_with_a_token_in_the_url(box, internet, token, tmp_path):
    (tmp_path / "data").write_bytes(data := hashlib.shake_128().digest(20_000_000))
    script = "git init -q; git add data; git -c user.name=Lab -c user.email=lab@example.com commit -qm Data"
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True)

    def smart_http(request, sock):
        if request.header("Authorization") != f"Basic {base64.b64encode(f'x:{token}'.encode()).decode()}":
            return sock.sendall(lab.response(b"", 401, [("WWW-Authenticate", "Basic"), ("Connection", "close")]))
        listing = request.method == "GET"
        argv = ["git", "upload-pack", "--stateless-rpc", *(["--advertise-refs"] if listing else []), tmp_path]
        body = subprocess.run(argv, input=request.body, capture_output=True, check=True).stdout
        kind = f"application/x-git-upload-pack-{'advertisement' if listing else 'result'}"
        preamble = b"001e# service=git-upload-pack\n0000" if listing else b""
        sock.sendall(lab.response(preamble + body, headers=[("Content-Type", kind)]))
        return True

    internet.route("/repo/info/refs", smart_http)
    internet.route("/repo/git-upload-pack", smart_http)

    output = box.ok("cd $(mktemp -d); git clone -q https://x:$TOKEN@api.example.com/repo; sha256sum repo/data")

    assert output.split()[0] == hashlib.sha256(data).hexdigest()
