"""Each stream is judged and bounded by itself."""

import contextlib
import json

import pytest

from lab.box import Box
from lab.through_proxy import Gateway
from lab.waiting import eventually
from stockade.model import limits

NODE = "node.example.com"


@pytest.fixture(scope="module")
def gateway(session_box):
    return Gateway(session_box)


def test_streams_of_one_connection_are_judged_one_by_one_and_share_a_connection_to_the_origin(box, node, gateway):
    with gateway.http2(NODE, 9101) as client:
        paths = [f"/admin/{n}" if n % 3 == 0 else f"/open/{n}" for n in range(60)]
        numbers = [client.request(path) for path in paths]

        assert list(map(client.finish, numbers)) == [403 if "admin" in path else 200 for path in paths]
    assert sorted(each["target"] for each in node.seen()) == sorted(path for path in paths if "open" in path)
    assert len({each["connection"] for each in node.seen()}) == 1


def test_a_stream_for_another_host_is_refused(box, node, gateway):
    with gateway.http2(NODE, 9101) as client:
        assert client.finish(client.request("/", authority="api.example.com:9101")) == 403
        assert client.finish(client.request("/", authority="NODE.example.com:9101")) == 200

    assert (len(node.seen()), box.denials()) == (1, {("name-mismatch", NODE)})


@pytest.mark.parametrize("port", [9100, 9101])
def test_trailers_pass_both_ways(box, node, gateway, port):
    with gateway.http2(NODE, port) as client:
        upload, download = client.request("/upload", "POST", end=False), client.request("/trailers")
        client.state.send_data(upload, b"abc")
        client.state.send_headers(upload, [("x-sum", "1")], end_stream=True)

        assert (client.finish(upload), client.finish(download)) == (200, 200)
    assert json.loads(client.bodies[upload])["trailers"] == {"x-sum": "1"}
    assert client.trailers[download] == {b"x-result": b"done"}


SMUGGLING = {
    "a line break in a value": {"headers": [("x-a", "b\r\n\r\nGET /admin HTTP/1.1")]},
    "a colon in a name": {"headers": [("x-a: b", "c")]},
    "a space in the path": {"path": "/ HTTP/1.1"},
    "a space in the method": {"method": "GET /admin"},
    "a method in lower case": {"method": "delete"},
    "a whole URL as the path": {"path": "https://other.example.com/"},
    "a length with no body": {"headers": [("content-length", "5")]},
    "two lengths": {"headers": [("content-length", "0"), ("content-length", "5")]},
    "transfer-encoding": {"headers": [("transfer-encoding", "chunked")]},
    "a second host": {"headers": [("host", "other.example.com")]},
    "too many fields": {"headers": [(f"x-{n}", "1") for n in range(limits.HEADER_COUNT)]},
}


@pytest.mark.parametrize("fault", SMUGGLING)
def test_what_http1_would_read_differently_never_reaches_an_origin(box, node, gateway, fault):
    with gateway.http2(NODE, 9100) as client:
        assert client.finish(client.request("/first")) == 200
        assert client.finish(client.request(**{"path": "/second", **SMUGGLING[fault]})) in (403, None)

    assert [each["target"] for each in node.seen()] == ["/first"]
    assert {reason for reason, _ in box.denials()} in ({"malformed"}, {"limit"})


def test_a_body_that_is_shorter_than_declared_does_not_swallow_the_next_request(box, node, gateway):
    with gateway.http2(NODE, 9100) as client:
        short = client.request("/upload", "POST", [("content-length", "50")], end=False)
        client.state.send_data(short, b"abc")
        client.state.send_headers(short, [("x-end", "1")], end_stream=True)
        assert client.finish(short) is None

    with gateway.http2(NODE, 9100) as client:
        assert client.finish(client.request("/next")) == 200
    assert (node.seen()[-1]["target"], box.denials()) == ("/next", {("malformed", NODE)})


@pytest.mark.parametrize("body", [b"abc", b"abcdeGET /admin HTTP/1.1\r\n\r\n"], ids=["shorter", "longer"])
def test_a_body_of_another_length_than_declared_ends_its_own_stream_alone(box, node, gateway, body):
    with gateway.http2(NODE, 9100) as client:
        wrong = client.request("/upload", "POST", [("content-length", "5")], end=False)
        client.state.send_data(wrong, body, end_stream=True)

        assert (client.finish(wrong), client.finish(client.request("/next"))) == (None, 200)
    assert {each["target"] for each in node.seen()} - {"/upload"} == {"/next"}
    assert box.denials() == {("malformed", NODE)}


def test_a_client_that_has_its_answer_may_cut_its_upload_short(box, node, gateway):
    with gateway.http2(NODE, 9100) as client:
        refused = client.request("/admin/upload", "POST", [("content-length", "50")], end=False)
        assert client.finish(refused) == 403
        client.state.send_data(refused, b"abc", end_stream=True)

        assert client.finish(client.request("/next")) == 200
    assert len(box.records(verdict="deny")) == 1


def test_a_stream_that_is_not_read_holds_up_no_other(box, node, gateway):
    with gateway.http2(NODE, 9101) as client:
        client.state.increment_flow_control_window(1 << 30)
        client.state.acknowledge_received_data = lambda *_: None
        stalled = client.request("/zeros?mib=64")
        client.until(lambda: len(client.bodies.get(stalled, b"")) == 65535)

        assert client.finish(client.request("/other")) == 200
        assert stalled not in client.ends


def test_open_streams_are_bounded_for_the_whole_sandbox_and_given_back(box, node, gateway):
    with contextlib.ExitStack() as stack:
        for _ in range(limits.STREAMS // limits.STREAMS_PER_CONNECTION):
            client = stack.enter_context(gateway.http2(NODE, 9101))
            for _ in range(limits.STREAMS_PER_CONNECTION):
                client.request("/upload", "POST", end=False)
            client.sock.sendall(client.state.data_to_send())
        eventually(lambda: len(node.seen()) == limits.STREAMS)
        extra = stack.enter_context(gateway.http2(NODE, 9101))

        assert (extra.finish(extra.request("/")), extra.ends) == (None, {1: "REFUSED_STREAM"})
    with gateway.http2(NODE, 9101) as client:
        eventually(lambda: client.finish(client.request("/")) == 200)
    assert box.denials() == {("limit", NODE)}


def test_an_origin_that_goes_away_gracefully_loses_no_request(box, nginx):
    statuses = box.ok(
        "curl -sS -Z --parallel-max 8 -w '%{http_code}\n' -o /dev/null 'https://nginx.example.com:9201/[1-300]'"
    )

    assert statuses.split().count("200") == 300
    assert {each["version"] for each in nginx.seen()} == {"HTTP/2.0"}
    assert len({each["connection"] for each in nginx.seen()}) >= 6


def test_a_new_policy_cuts_only_the_streams_that_it_forbids(stockade, node, tmp_path):
    (policy := tmp_path / "policy.yaml").write_text(f"rules: [{{allow: {NODE}, http: [allow: '* /upload']}}]")
    with Box(stockade, "--allow", NODE) as box, Gateway(box).http2(NODE, 9101) as client:
        events, upload = client.request("/events"), client.request("/upload", "POST", end=False)
        client.until(lambda: events in client.bodies)

        stockade.ok("sandbox", "update", box.name, "--policy", policy)
        client.state.send_data(upload, b"abc", end_stream=True)

        assert (client.finish(upload), client.ends[events]) == (200, "INTERNAL_ERROR")


def test_http2_without_tls_is_judged_too_and_gets_no_credential(box, node):
    client = """
        const session = require("http2").connect("http://node.example.com:9102");
        const ask = (headers) => new Promise((ok) => session.request(headers).on("response", (r) => ok(r[":status"])));
        const asked = [{":path": "/open"}, {":path": "/admin/x"}, {":path": "/", authorization: process.env.TOKEN}];
        Promise.all(asked.map(ask)).then((statuses) => { console.log(statuses.join(" ")); process.exit(); });"""

    assert box.exec("node", "-e", client).stdout == "200 403 403\n"
    assert [(each["target"], each["version"]) for each in node.seen()] == [("/open", "HTTP/2.0")]
    assert box.denials() == {("http-rule", NODE), ("insecure-credential", NODE)}
