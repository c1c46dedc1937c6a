"""The handshake is judged and injected. Frames flow only after the origin's 101."""

import select
import ssl

import pytest
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect
from websockets.sync.server import serve

import lab
from lab.box import Box
from lab.listener import spawn
from lab.through_proxy import Gateway

PORT = 9300
HANDSHAKE = b"GET /chat HTTP/1.1\r\nHost: www.example.com\r\nConnection: Upgrade\r\nUpgrade: %b\r\n\r\n"


@pytest.fixture
def handshakes(internet):
    """Of an origin that answers each message with it, and `token` with the Authorization, a byte to a frame."""
    seen = []

    def talk(socket):
        seen.append(socket.request)
        for message in socket:
            socket.send(iter(socket.request.headers["Authorization"]) if message == "token" else message)

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*internet.issue("api.example.com"))
    (listener := internet.network.bind(lab.ORIGIN_V4, PORT)).listen()
    with serve(talk, sock=listener, ssl=context, max_size=None) as server:
        spawn(server.serve_forever)
        yield seen


def open_socket(box, path, **headers):
    gateway = Gateway(box)
    options = {"sock": gateway.tunnel("api.example.com", PORT), "ssl": gateway.context("http/1.1"), "max_size": None}
    return connect(f"wss://api.example.com:{PORT}{path}", additional_headers=headers, **options)


def test_frames_flow_both_ways_with_the_credential_injected_and_scrubbed(box, handshakes, real):
    large = lab.content(3 << 20)
    with open_socket(box, "/chat", Authorization=f"Bearer {box.placeholder}") as socket:
        for sent, expected in [("word", "word"), ("token", f"Bearer {box.placeholder}"), (large, large), ("", "")]:
            socket.send(sent)
            assert socket.recv(30) == expected
        assert socket.ping().wait(30)

    assert socket.close_code == 1000
    assert handshakes[0].headers["Authorization"] == f"Bearer {real}"
    assert "Sec-WebSocket-Extensions" not in handshakes[0].headers
    assert [(each["status"], each["credentials"]) for each in box.records(kind="http")] == [(101, ["TOKEN"])]


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], ids=lambda each: each.name)
def test_nothing_arrives_before_a_clients_first_request_and_its_session_can_be_resumed(box, handshakes, version):
    """`websockets` reads in one thread as it writes in another. A session ticket just then can cost it the request."""
    gateway, session, resumed = Gateway(box), None, []
    (context := gateway.context("http/1.1")).maximum_version = version
    for _ in range(2):
        plain = gateway.tunnel("api.example.com", PORT)
        with context.wrap_socket(plain, server_hostname="api.example.com", session=session) as tls:
            assert not select.select([tls], [], [], 0.2)[0]
            tls.sendall(b"GET / HTTP/1.1\r\nHost: api.example.com:%d\r\n\r\n" % PORT)
            assert tls.recv(4096).startswith(b"HTTP/1.1 426")
            session = tls.session
            resumed.append(tls.session_reused)

    assert resumed == [False, True]


def test_a_denied_handshake_never_reaches_the_origin(box, handshakes):
    with pytest.raises(InvalidStatus, match="403"):
        open_socket(box, "/admin/chat")

    assert (handshakes, box.denials()) == ([], {("http-rule", "api.example.com")})


def test_without_a_credential_compression_is_kept_and_a_new_policy_cuts_the_socket(stockade, handshakes, tmp_path):
    (policy := tmp_path / "policy.yaml").write_text("rules: [{allow: api.example.com, http: [allow: GET /other]}]")
    with Box(stockade, "--allow", "api.example.com") as box, open_socket(box, "/chat") as socket:
        socket.send("word")
        assert (socket.recv(30), len(socket.protocol.extensions)) == ("word", 1)

        stockade.ok("sandbox", "update", box.name, "--policy", policy)

        with pytest.raises(ConnectionClosedError):
            socket.recv(30)


def test_bytes_sent_before_the_101_do_not_pass_unjudged(box, internet):
    after = []

    def switch(_, sock):
        sock.sendall(b"HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
        after.append(sock.recv(100))

    internet.route("/chat", switch)
    reply = box.send(HANDSHAKE % b"websocket" + b"GET /early HTTP/1.1\r\nHost: www.example.com\r\n\r\n", lab.ORIGIN_V4)

    assert (reply, [each.path for each in internet.requests], any(after)) == (b"", ["/chat"], False)


def test_an_upgrade_to_any_other_protocol_is_not_passed_on(box, internet):
    internet.route(
        "/chat", lambda _, sock: sock.sendall(b"HTTP/1.1 101 S\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n")
    )

    reply = box.send((HANDSHAKE % b"h2c").replace(b"Connection: Upgrade", b"Connection: Upgrade, close"), lab.ORIGIN_V4)

    assert (reply[:12], internet.requests[0].header("Upgrade")) == (b"HTTP/1.1 502", None)
