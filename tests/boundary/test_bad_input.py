"""Malformed, oversized and slow input gets a refusal and a record, and harms no neighbour (invariant 9)."""

import json
import subprocess
import time

import pytest

import lab
from lab.box import Box
from stockade.model import limits

pytestmark = pytest.mark.slow

HOST = "www.example.com"
POST = b"POST / HTTP/1.1\r\nHost: www.example.com\r\n"
BAD_REQUESTS = {
    "length and chunked": (POST + b"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", "malformed"),
    "two lengths": (POST + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nab", "malformed"),
    "signed length": (POST + b"Content-Length: +1\r\n\r\na", "malformed"),
    "unknown coding": (POST + b"Transfer-Encoding: xchunked\r\n\r\n0\r\n\r\n", "malformed"),
    "space before colon": (POST + b"Content-Length : 1\r\n\r\na", "malformed"),
    "folded header": (POST + b"X-A: 1\r\n 2\r\n\r\n", "malformed"),
    "bare line feed": (POST + b"X-A: 1\nX-B: 2\r\n\r\n", "malformed"),
    "NUL": (POST + b"X-A: \0\r\n\r\n", "malformed"),
    "two hosts": (POST + b"Host: admin.example.com\r\nConnection: close\r\n\r\n", "malformed"),
    "bad chunk": (POST + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n", "malformed"),
    "huge head": (POST + b"X-A: " + b"a" * limits.HEAD_BYTES + b"\r\n\r\n", "limit"),
    "many headers": (POST + b"X-A: 1\r\n" * (limits.HEADER_COUNT + 1) + b"\r\n", "limit"),
}
SEND_EACH = """
    import json, socket, ssl, sys
    context, replies = ssl.create_default_context(), {}
    for name, request in json.load(sys.stdin).items():
        sock = socket.create_connection(("www.example.com", int(sys.argv[1])), timeout=30)
        if sys.argv[1] == "443":
            sock = context.wrap_socket(sock, server_hostname="www.example.com")
        sock.sendall(request.encode())
        replies[name] = sock.makefile("rb").read().decode().lower()
    print(json.dumps(replies))
"""


@pytest.mark.parametrize("port", [80, 443])
def test_ambiguous_or_oversized_request_is_refused_and_recorded(box, internet, port):
    requests = json.dumps({name: request.decode() for name, (request, _) in BAD_REQUESTS.items()})

    replies = box.python(SEND_EACH, port, input=requests)

    reasons = {name: reply.partition("stockade-reason: ")[2].partition("\r")[0] for name, reply in replies.items()}
    assert reasons == {name: reason for name, (_, reason) in BAD_REQUESTS.items()}
    assert [each for each in internet.requests if each.complete] == []
    assert sum(each["count"] for each in box.records(verdict="deny")) == len(BAD_REQUESTS)


def test_large_head_within_the_limit_passes(box, internet):
    value = b"a" * (limits.HEAD_BYTES - 1000)

    assert box.send(POST + b"X-A: %b\r\nConnection: close\r\n\r\n" % value, HOST).startswith(b"HTTP/1.1 200")
    assert internet.requests[0].header("X-A") == value.decode()


@pytest.mark.parametrize(
    ("hello", "reason"),
    [
        (b"\x16\x03\x01\x00\x08\x01\x00\x00\x04junk", "malformed"),
        (b"\x16\x03\x01\x40\x00\x01\xff\xff\xff" + bytes(0x4000 - 4), "limit"),
    ],
    ids=["malformed", "oversized"],
)
def test_bad_client_hello_gets_an_alert_and_a_record(box, internet, hello, reason):
    assert box.send(hello, HOST, 443).startswith(b"\x15\x03")
    assert internet.connections == []
    assert box.denials() == {(reason, HOST)}


def test_bad_dns_is_recorded_and_the_stub_goes_on(box, internet):
    source = r"""
        import json, socket
        head = bytes.fromhex("abcd01000001000000000000")
        sock = socket.socket(type=socket.SOCK_DGRAM)
        for query in (b"\0", head, head + b"\xc0\x0c\0\1\0\1", head + b"\3a b\7example\3com\0\0\1\0\1", head * 400):
            sock.sendto(query, ("127.0.0.53", 53))
        print(json.dumps(socket.gethostbyname("after-junk.example.com")))
    """

    assert box.python(source) == lab.ORIGIN_V4
    assert internet.resolver.names == {"after-junk.example.com"}
    assert sum(each["count"] for each in box.records(kind="dns", verdict="deny")) == 5


def test_origin_that_speaks_nonsense_gives_502(box, internet):
    internet.route("/nonsense", lambda _, sock: sock.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: x\r\n\r\n"))

    assert box.curl(f"-i https://{HOST}/nonsense").stdout.startswith("HTTP/1.1 502")


def test_slow_clients_are_cut_off_and_a_silent_response_is_not(box, internet):
    source = r"""
        import json, socket, ssl
        def begin(port, data, sni=None):
            sock = socket.create_connection(("www.example.com", port), timeout=60)
            sock = ssl.create_default_context().wrap_socket(sock, server_hostname=sni) if sni else sock
            sock.sendall(data)
            return sock
        head = b"GET /silent HTTP/1.1\r\nHost: www.example.com\r\n"
        patient = begin(443, head + b"Connection: close\r\n\r\n", "www.example.com")
        slow = [begin(80, b""), begin(80, head), begin(443, b"\x16\3\1"), begin(53, b"\0\x20a")]
        slow.append(begin(443, head, "www.example.com"))
        print(json.dumps([each.makefile("rb").read()[:12].decode() for each in (*slow, patient)]))
    """
    internet.route("/silent", lambda _, sock: time.sleep(limits.OPENING_SECONDS + 1) or sock.sendall(lab.response()))

    silent, head, hello, dns, inner_head, patient = box.python(source)

    assert (silent, head, hello[0], dns, inner_head) == ("", "HTTP/1.1 403", "\x15", "", "HTTP/1.1 403")
    assert patient == "HTTP/1.1 200"
    assert len(internet.requests) == 1
    assert sorted(each["reason"] for each in box.records(verdict="deny")) == ["limit"] * 4 + ["unknown-protocol"]


FLOODS = {
    "connections": f"""
held = [socket.create_connection(("{lab.ORIGIN_V4}", 80)) for _ in range({limits.CONNECTIONS + 200})]
with contextlib.suppress(ConnectionResetError):
    held[-1].recv(1)
print("flooding", flush=True)
sys.stdin.read()
""",
    "lookups": r"""
sock = socket.socket(type=socket.SOCK_DGRAM)
for number in itertools.count():
    sock.sendto(b"ab\1\0\0\1\0\0\0\0\0\0\x08%08d\7example\3net\0\0\1\0\1" % number, ("127.0.0.53", 53))
    if number == 10_000:
        print("flooding", flush=True)
    if select.select([0], [], [], 0)[0]:
        break
""",
}


@pytest.mark.parametrize(("flood", "reason"), [("connections", "limit"), ("lookups", "no-rule")])
def test_flood_is_refused_and_harms_no_neighbour(stockade, box, flood, reason):
    source = f"import contextlib, itertools, select, socket, sys\n{FLOODS[flood]}"
    with Box(stockade, "--allow", HOST) as noisy:
        with noisy.popen("python3", "-c", source, stdin=subprocess.PIPE) as flooding:
            assert flooding.stdout.readline() == "flooding\n"

            assert box.curl(f"https://during-{flood}.example.com/").stdout == "ok\n"
            said = flooding.communicate()[1]

        assert reason in {each for each, _ in noisy.denials()}
        assert len(said.splitlines()) <= limits.DENIALS_LISTED + 1
        assert noisy.curl(f"https://{HOST}/").stdout == "ok\n"
    assert box.denials() == set()
