"""Keys that ride in a path, a query or a WebSocket's subprotocol, and responses in codings that nobody asked for."""

import re

import brotli
import pytest

import lab
from lab.box import Box
from lab.through_proxy import Gateway
from stockade.model import limits
from stockade.wire.scrub.compression import zstd

BOT_TOKEN = "7012345678:AAHk3-x9Qw_ZpLm2XvB7nR4tYc8dEf1GhIj"
HANDSHAKE = (
    "GET /chat HTTP/1.1\r\nHost: api.example.com\r\nConnection: Upgrade, close\r\nUpgrade: websocket\r\n"
    "Sec-WebSocket-Protocol: chat, api-key.{}\r\n\r\n"
)
COMPRESS = {"br": lambda data: brotli.compress(data, quality=1), "zstd": zstd.compress}


def test_a_bot_token_is_swapped_in_its_own_segment_and_never_recorded(stockade, internet):
    internet.route(f"/bot{BOT_TOKEN}/echo", lambda request, sock: sock.sendall(lab.response(request.target.encode())))
    other = "7000000001:" + "B" * 35
    with Box(stockade, "--secret", "BOT@bots.example.com", env={"BOT": BOT_TOKEN}) as box:
        own = box.ok("printf $BOT")
        paths = [f"/bot{own}/getMe", "/plain", f"/file/bot{own}/a", f"/bot{own.replace(':', '%3A')}/x/bot{own}"]
        box.curl(" ".join(f"https://bots.example.com{each}" for each in paths))
        echo = box.curl("https://bots.example.com/bot$BOT/echo").stdout
        refusals = box.curl(f"https://bots.example.com/bot{other}/sendDocument http://bots.example.com/bot$BOT/").stdout

        assert re.fullmatch(r"\d{10}:\w{35}", own) and own != BOT_TOKEN
        assert [each.path for each in internet.requests][:-1] == [
            f"/bot{BOT_TOKEN}/getMe",
            "/plain",
            f"/file/bot{BOT_TOKEN}/a",
            f"/bot{BOT_TOKEN}/x/bot{own}",
        ]
        assert (echo, re.findall(r"\((\S+)\)", refusals)) == (
            f"/bot{own}/echo",
            ["foreign-credential", "insecure-credential"],
        )
        assert not any(each.partition(":")[2] in str(box.records(kind="http")) for each in (BOT_TOKEN, other))


def test_a_token_of_another_shape_is_not_swapped_in_a_path(box, internet):
    box.curl("https://api.example.com/bot$TOKEN/getMe")

    assert internet.requests[0].path == f"/bot{box.placeholder}/getMe"


def test_a_key_in_a_subprotocol_is_swapped_where_the_credential_names_that_header(stockade, internet, tmp_path):
    def agree(request, sock):
        chosen = request.header("Sec-WebSocket-Protocol").split(", ")[1]
        fields = f"Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Protocol: {chosen}"
        sock.sendall(f"HTTP/1.1 101 S\r\n{fields}\r\n\r\n".encode())

    internet.route("/chat", agree)
    options = ["--env", "KEY", "--host", "api.example.com", "--header", "Sec-WebSocket-Protocol"]
    stockade.ok("credential", "set", "realtime", *options, input=(real := "real-realtime-key-0123456789"))
    (policy := tmp_path / "policy.yaml").write_text("rules: [{allow: api.example.com, credentials: [realtime]}]")
    with Box(stockade, "--policy", policy) as box:
        own = box.ok("printf $KEY")
        reply = box.send(HANDSHAKE.format(own).encode(), "api.example.com", 443, "api.example.com")
    stockade.ok("credential", "delete", "realtime")

    assert internet.requests[0].header("Sec-WebSocket-Protocol") == f"chat, api-key.{real}"
    assert (reply[:12], f"api-key.{own}\r\n".encode() in reply) == (b"HTTP/1.1 101", True)


def test_a_placeholder_in_a_place_that_is_not_swapped_is_told_the_option(box, internet):
    in_query = box.curl("https://api.example.com/?key=$TOKEN").stdout
    in_subprotocol = box.send(HANDSHAKE.format(box.placeholder).encode(), "api.example.com", 443, "api.example.com")

    assert "stockade credential set --query key" in in_query
    assert (b"credential set --header Sec-WebSocket-Protocol" in in_subprotocol, internet.requests) == (True, [])
    assert box.curl('-H "X-Goog-API-Key: $TOKEN" https://api.example.com/?key=$TOKEN').stdout == "ok\n"


@pytest.mark.parametrize("coding", COMPRESS)
@pytest.mark.parametrize("padding", [0, 1 << 20])
def test_a_coding_that_was_not_asked_for_is_scrubbed_and_delivered(box, internet, real, coding, padding):
    filler = lab.content(padding).hex()
    body = COMPRESS[coding](f"{filler} {real} end".encode())
    internet.route("/packed", lambda _, sock: sock.sendall(lab.response(body, headers=[("Content-Encoding", coding)])))

    urls = f"'https://api.example.com/packed?[0-{limits.LARGE_DECODERS}]'"
    result = box.curl(f"--compressed {urls}")

    assert result.stdout == f"{filler} {box.placeholder} end" * (limits.LARGE_DECODERS + 1)


def test_only_so_many_of_those_are_under_way_at_once(box, internet):
    def begin(_, sock):
        sock.sendall(b"HTTP/1.1 200 OK\r\nContent-Encoding: zstd\r\n\r\n")
        sock.recv(1)

    internet.route("/packed", begin)
    gateway, held = Gateway(box), []
    for _ in range(limits.LARGE_DECODERS + 1):
        tls = gateway.context("http/1.1").wrap_socket(
            gateway.tunnel("api.example.com", 443), server_hostname="api.example.com"
        )
        tls.sendall(b"GET /packed HTTP/1.1\r\nHost: api.example.com\r\n\r\n")
        held.append((tls, tls.recv(12)[9:]))
    for tls, _ in held:
        tls.close()

    assert [status for _, status in held] == [b"200"] * limits.LARGE_DECODERS + [b"502"]
