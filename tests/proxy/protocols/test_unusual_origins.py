"""What works between a client and an origin with no sandbox works in one, however unusual either is."""

import base64
import contextlib
import json
import socket
import ssl
import subprocess
import threading

import h2.config
import h2.connection
import h2.events
import pytest

import lab
from lab import servers
from lab.authority import INCOMPLETE
from stockade.model import limits

PORT = 9500
RENEGOTIATES = """
const [address, port, cert, key] = process.argv.slice(1), read = require("fs").readFileSync;
require("tls").CLIENT_RENEG_LIMIT = 100;
require("https").createServer({ cert: read(cert), key: read(key), maxVersion: "TLSv1.2" }, (request, response) => {
  const { socket } = request, before = socket.getFinished().toString("hex");
  const again = () => new Promise((done) => socket.renegotiate({}, done));
  let size = 0, during;
  request.once("data", () => request.url == "/during" && (during = again()));
  request.on("data", (piece) => (size += piece.length)).on("end", async () => {
    await (during ?? again());
    response.end(`${size} ${socket.getFinished().toString("hex") != before}\\n`);
  });
}).listen(Number(port), address);
"""


def tls_context(internet, name, protocol="http/1.1"):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*internet.issue(name))
    context.set_alpn_protocols([protocol])
    return context


def answer_once(context):
    def serve(sock):
        with context.wrap_socket(sock, server_side=True) as tls:
            tls.recv(65536)
            tls.sendall(lab.response(b"ok\n", headers=[("Connection", "close")]))

    return serve


@pytest.mark.parametrize(
    "options",
    [
        "--tls-max 1.2 --ciphers ECDHE-RSA-AES128-GCM-SHA256",
        "--tls-max 1.2 --ciphers AES128-SHA",
        "--tls-max 1.2 --curves X25519",
    ],
)
def test_a_client_that_takes_no_ecdsa_key_gets_an_rsa_one(box, options):
    result = box.curl(f"-w '%{{certs}}' {options} https://www.example.com/")

    assert (result.stdout[:3], "rsaEncryption" in result.stdout) == ("ok\n", True), result.stderr
    assert "rsaEncryption" not in box.curl("-w '%{certs}' https://www.example.com/").stdout


def test_a_tls_1_3_client_that_checks_only_rsa_signatures_gets_an_rsa_key(box):
    command = "openssl s_client -connect www.example.com:443 -sigalgs RSA-PSS+SHA256 -verify_return_error </dev/null"

    assert "Peer signature type: RSA-PSS" in box.ok(command)


def test_an_origin_with_old_suites_that_curl_still_takes(box, internet):
    context = tls_context(internet, "www.example.com")
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    context.set_ciphers("ECDHE-ECDSA-AES128-SHA")
    internet.listen(PORT, answer_once(context))

    assert box.curl(f"https://www.example.com:{PORT}/").stdout == "ok\n"


def test_an_origin_that_renegotiates(box, internet):
    internet.resolver.set("again.example.com", lab.SPARE_V4)
    argv = ["node", "-e", RENEGOTIATES, lab.SPARE_V4, PORT, *internet.issue("again.example.com")]
    with servers.running(internet.command(argv), lab.SPARE_V4, PORT):
        upload = f"curl -sS --max-time 60 -T - https://again.example.com:{PORT}"
        slowly = "for n in $(seq 30); do head -c 100000 /dev/zero; sleep 0.01; done"
        result = box.sh(f"head -c 3000000 /dev/zero | {upload}/after; {slowly} | {upload}/during")

    assert result.stdout == "3000000 true\n" * 2, result.stderr


def test_an_incomplete_chain_is_named_with_its_fix(box):
    reply = box.curl(f"-i https://{INCOMPLETE}/").stdout

    assert all(each in reply for each in ("502", "chain is incomplete", "intermediate", "STOCKADE_EXTRA_CA")), reply


@pytest.mark.parametrize(
    ("name", "certified", "arrives"),
    [
        ("build_7.example.com", "*.example.com", True),
        ("a.build_7.example.com", "*.build_7.example.com", True),
        ("build_7.example.com", "build_7.example.com", True),
        ("a.build_7.example.com", "*.example.com", False),
        ("build_7.example.com", "*.example.org", False),
        ("build_7.example.com", "build_8.example.com", False),
        ("build_7.example.com", "self-signed.example.com", False),
    ],
)
def test_a_name_with_an_underscore_is_verified_as_any_other(box, internet, name, certified, arrives):
    internet.listen(PORT, answer_once(tls_context(internet, certified)))

    plain, secured = box.curl(f"http://{name}/ https://{name}:{PORT}/").stdout.splitlines()

    assert (plain, secured == "ok", "certificate is not valid" in secured) == ("ok", arrives, not arrives)


@pytest.mark.parametrize("url", ["--http1.1 http://www", "--http1.1 https://api", "--http2 https://api"])
def test_raw_utf_8_in_a_query_arrives_as_sent(box, internet, url):
    assert box.ok(f"curl -sS {url}.example.com/?q=größe") == "ok\n"
    assert internet.requests[0].target.encode("latin-1") == "/?q=größe".encode()


def test_an_untidy_response_is_passed_on_clean_and_an_ambiguous_one_is_not(box, internet):
    head = b"HTTP/1.1 200 OK\nFolded: a\n b\nSpaced : c\nContent-Length: 2\nContent-Length: %d\n\nok"
    internet.route("/same", lambda _, sock: sock.sendall(head % 2))
    internet.route("/different", lambda _, sock: sock.sendall(head % 1))
    ask = b"GET /%b HTTP/1.1\r\nHost: www.example.com\r\nConnection: close\r\n\r\n"

    same, different = (box.send(ask % path, lab.ORIGIN_V4) for path in (b"same", b"different"))

    assert same == b"HTTP/1.1 200 OK\r\nFolded: a b\r\nSpaced: c\r\nContent-Length: 2\r\nConnection: close\r\n\r\nok"
    assert different.startswith(b"HTTP/1.1 502")


def test_two_ntlm_logins_at_once_each_keep_their_connection(box, internet):
    challenge = base64.b64encode(b"NTLMSSP\0\2\0\0\0" + bytes(8) + b"\1\2\0\0" + b"8 random").decode()
    users, both = {}, threading.Barrier(2, timeout=30)

    def answer(request, sock):
        message = base64.b64decode((request.header("Authorization") or "NTLM ").split(" ")[1])
        if message[8:9] == b"\1":
            users[request.connection] = None
            both.wait()
            sock.sendall(lab.response(status=401, headers=[("WWW-Authenticate", f"NTLM {challenge}")]))
            return True
        if message and request.connection in users:
            users[request.connection] = "carol" if b"c\0a\0r\0o\0l" in message else "dave"
        sock.sendall(lab.response(f"{users.get(request.connection)}\n".encode()))
        return True

    internet.route("/me", answer)
    call = "curl -sS --http1.1 --rate 3/s 'https://ntlm.example.com/me?[1-3]'"
    box.ok(f"{call} --ntlm -u carol:a >/tmp/carol & {call} --ntlm -u dave:b >/tmp/dave; wait")

    assert box.ok(f"cat /tmp/carol /tmp/dave; {call}").split() == ["carol"] * 3 + ["dave"] * 3 + ["None"] * 3


SPDY = """
    import json, socket, ssl, sys
    sock = ssl.create_default_context().wrap_socket(socket.socket(), server_hostname=sys.argv[1])
    sock.connect((sys.argv[1], 443))
    fields = "Connection: Upgrade\\r\\nUpgrade: SPDY/3.1\\r\\nContent-Length: 2"
    sock.sendall(f"POST /exec HTTP/1.1\\r\\nHost: {sys.argv[1]}\\r\\n{fields}\\r\\n\\r\\n{{}}".encode())
    heard = [sock.recv(4096).decode()]
    if heard[0].startswith("HTTP/1.1 101"):
        sock.sendall(b"frames")
        heard.append(sock.recv(4096).decode())
    print(json.dumps(heard))
"""


def test_another_upgrade_passes_only_where_nothing_reads_the_requests(box, internet):
    def switch(_, sock):
        sock.sendall(b"HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n\r\n")
        sock.sendall(sock.recv(100).upper())

    internet.route("/exec", switch)
    head, echo = box.python(SPDY, "cluster.example.com")
    refusals = [box.python(SPDY, f"{name}.example.com")[0] for name in ("nginx", "api")]

    assert ("Upgrade: SPDY/3.1" in head, echo) == (True, "FRAMES")
    assert [(each.header("Upgrade"), each.body) for each in internet.requests] == [("SPDY/3.1", b"{}")]
    assert all(each.startswith("HTTP/1.1 403") and "use WebSocket" in each for each in refusals)


@pytest.mark.parametrize(("begun", "size", "sent"), [(False, 300_000, 2), (False, 0, 2), (True, 300_000, 1)])
def test_a_post_is_sent_again_only_if_the_origin_says_that_it_never_began(box, internet, begun, size, sent):
    name = f"away-{sent}-{size}.example.com"  # No connection to it is in the pool.
    context, bodies = tls_context(internet, name, "h2"), []

    def serve(sock):
        connection = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
        connection.initiate_connection()
        bodies.append(body := bytearray())
        with context.wrap_socket(sock, server_side=True) as tls:
            while data := tls.recv(65536):
                for event in connection.receive_data(data):
                    if isinstance(event, h2.events.DataReceived):
                        body += event.data
                        connection.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                    elif isinstance(event, h2.events.StreamEnded) and len(bodies) > 1:
                        connection.send_headers(event.stream_id, [(":status", "204")], end_stream=True)
                    if len(bodies) == 1 and (len(body) > 20_000 or isinstance(event, h2.events.StreamEnded)):
                        connection.close_connection(last_stream_id=int(begun))
                        tls.sendall(connection.data_to_send())
                        tls.shutdown(socket.SHUT_WR)
                        while tls.recv(65536):
                            pass
                        return
                tls.sendall(connection.data_to_send())

    internet.listen(PORT, serve)
    upload = f"curl -sS --http2 -o /dev/null -w '%{{http_code}}' --data-binary @- https://{name}:{PORT}/"
    status = box.sh(upload, input=lab.content(size), text=False).stdout

    assert (status, len(bodies), len(box.records(kind="http"))) == (b"502" if begun else b"204", sent, sent)
    assert begun or bodies[1] == lab.content(size)


@pytest.mark.not_on("cluster", reason="it reads the sockets of this machine")
def test_a_quiet_connection_to_an_origin_is_probed_before_a_nat_forgets_it(box, internet):
    timers = []

    def look(_, sock):
        peer = "{}:{}".format(*sock.getpeername())
        with contextlib.suppress(TimeoutError):  # Until the request is acknowledged, its own timer shows.
            sock.settimeout(0.3)
            sock.recv(1)
        timers.append(subprocess.check_output(["ss", "-Hnto", "src", peer], text=True))
        sock.sendall(lab.response(json.dumps(None).encode()))

    internet.route("/quiet", look)
    box.curl("http://quiet.example.com/quiet")

    assert 0 < int(timers[0].partition("timer:(keepalive,")[2].partition("sec")[0]) <= limits.KEEPALIVE_SECONDS
