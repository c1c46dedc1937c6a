import json
import re
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families
from websockets.sync.client import connect

from lab.sdk import output


@pytest.fixture
def exec_socket(alice, alices_box):
    url = f"wss://localhost:{alice.port}/v1/sandboxes/{alices_box.name}/exec"
    with connect(url, ssl=alice.tls, additional_headers={"Authorization": f"Bearer {alice.token}"}) as socket:
        yield socket


def test_openapi_describes_versioned_routes_and_each_needs_a_token(remote, alice):
    document = alice.request("GET", "/openapi.json")[1]
    assert {path for path in document["paths"] if not path.startswith("/v1/")} == {"/health", "/metrics"}
    assert "image" in document["components"]["schemas"]["CreateRequest"]["properties"]
    assert document["components"]["securitySchemes"]["token"]["scheme"] == "bearer"
    for path, methods in document["paths"].items():
        for method in methods:
            status, _ = remote.request(method.upper(), re.sub(r"{\w+}", "any", path))
            assert status == {"/health": 200, "/v1/login": 404, "/v1/login/token": 400}.get(path, 401), path


def test_metrics_count_sandboxes_and_records(auditor, alice, alices_box):
    def read():
        families = text_string_to_metric_families(auditor.request("GET", "/metrics")[1].decode())
        return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}

    denied, before = ("stockade_records_total", "dns", "deny"), read()
    output(alices_box, "dig +short denied.example.com")
    after = read()
    assert after[denied] == before.get(denied, 0) + 1
    assert after["stockade_sandboxes", "running"] == len(auditor.request("GET", "/v1/sandboxes")[1])
    assert (after["stockade_halted",], after["stockade_audit_failing",]) == (0, 0)
    assert alice.request("GET", "/metrics")[0] == 403


@pytest.mark.parametrize(
    "body",
    [
        b"{",
        b"[]",
        b"\xff",
        b"[" * 100_000,
        b'{"env": {"A": ' + b"[" * 600 + b"]" * 600 + b"}}",
        {"nmae": "typo"},
        {"name": "../up"},
        {"name": "a\0b"},
        {"memory": "lots"},
        {"ports": ["8080:80"]},
        {"auto_stop": "-1"},
        {"secrets": {"TOKEN@api.example.com": ["a-secret-value"]}},
    ],
    ids=lambda body: repr(body)[:30],
)
def test_a_misshapen_request_gets_a_plain_error(alice, body):
    status, failure = alice.request("POST", "/v1/sandboxes", body)
    assert (status, failure["code"]) == (400, "invalid-input")
    assert "a-secret-value" not in failure["message"]


FLOODS = {
    "unknown keys": (lambda: {f"k{n}": 0 for n in range(250_000)}, "at most 200000 values"),
    "fewer unknown keys": (lambda: {f"k{n}": "" for n in range(99_000)}, "there is no field"),
    "bad items": (lambda: {"command": [None] * 190_000}, "other than text"),
    "bad values": (lambda: {"env": {f"k{n}": None for n in range(99_000)}}, "other than text"),
    "empty lists": (lambda: {"command": [[]] * 1_000_000}, "other than text"),
}


def server_peak(remote):
    status = Path(f"/proc/{remote.json('server', 'status')['pid']}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) << 10


@pytest.mark.parametrize("flood", FLOODS)
def test_a_body_with_very_many_faults_costs_little_memory(remote, alice, exec_socket, flood):
    (make, cause), before = FLOODS[flood], server_peak(remote)
    body = json.dumps(make(), separators=(",", ":"))
    status, failure = alice.request("POST", "/v1/sandboxes", body.encode())
    assert (status, cause in failure["message"]) == (400, True)
    exec_socket.send(body)
    assert cause in json.loads(exec_socket.recv(30))["message"]
    assert server_peak(remote) - before < 64 << 20


def test_a_command_may_have_very_many_arguments_that_look_like_json(alices_box):
    assert output(alices_box, ["sh", "-c", "echo $#", "sh", *['\\"[{,:\\'] * 20_000]) == "20000"


def test_only_a_file_may_have_a_large_body(alice, alices_box):
    body = bytes(5 << 20)
    assert alice.request("PUT", f"/v1/sandboxes/{alices_box.name}/file?path=large", body)[0] == 204
    assert alice.request("GET", f"/v1/sandboxes/{alices_box.name}/file?path=large") == (200, body)
    for target in ("/v1/sandboxes", "/v1/sandboxes/file"):
        status, failure = alice.request("POST" if target == "/v1/sandboxes" else "PATCH", target, body)
        assert (status, "Content-Length of at most" in failure["message"]) == (400, True)


def test_exec_speaks_the_documented_messages_to_another_client(exec_socket):
    exec_socket.send(json.dumps({"command": ["sh", "-c", "cat; echo err >&2; exit 3"]}))
    assert json.loads(exec_socket.recv(30)) == {"type": "started", "warnings": []}
    exec_socket.send(b"input")
    exec_socket.send(json.dumps({"type": "eof"}))
    *messages, last = exec_socket
    assert {each for each in messages if isinstance(each, bytes)} == {b"\x01input", b"\x02err\n"}
    assert [json.loads(each) for each in messages if isinstance(each, str)] == [{"type": "read", "bytes": 5}]
    ending = {"type": "exit", "exit_code": 3, "timed_out": False, "oom_killed": False, "denials": [], "notices": []}
    assert json.loads(last) == ending | {"sandbox_ended": False}


@pytest.mark.parametrize("message", ["not JSON", "{}", '{"command": ["true"], "timeout": -1}'])
def test_a_misshapen_exec_gets_an_error_message(exec_socket, message):
    exec_socket.send(message)
    assert json.loads(exec_socket.recv(30))["code"] == "invalid-input"
