"""With --explain-denials a client reads why it was denied, and still nothing leaves."""

import ipaddress
import shlex
import subprocess

import pytest

from lab.box import Box

pytestmark = pytest.mark.slow

POLICY = """rules:
  - deny: paste.example.com
  - allow: www.example.com
    http: [deny: DELETE /**, allow: GET /**]
"""
# It keeps its connection, and the address for a second one.
PATIENT_CLIENT = """
import http.client, socket, ssl
address = socket.gethostbyname("api.example.com")
kept = http.client.HTTPSConnection("api.example.com")
def status(connection):
    connection.request("GET", "/")
    (reply := connection.getresponse()).read()
    return reply.status
for _ in range(2):
    print(status(kept), flush=True)
    first, kept.auto_open = kept.sock, False
    input()
cached = http.client.HTTPConnection("api.example.com", 443)
cached.default_port = 443
plain = socket.create_connection((address, 443))
cached.sock = ssl.create_default_context().wrap_socket(plain, server_hostname=kept.host)
print(status(kept), status(cached), kept.sock is first)
"""


@pytest.fixture(scope="module")
def explaining(stockade, tmp_path_factory):
    (policy := tmp_path_factory.mktemp("policy") / "policy.yaml").write_text(POLICY)
    with Box(stockade, "--explain-denials", "--policy", policy) as box:
        yield box


@pytest.fixture
def box(explaining, internet):
    explaining.forget()
    return explaining


def test_each_client_reads_what_to_ask_for_and_leaves_one_record(box, internet):
    calls = "--http1.1 https://one.example.com/a", "--http2 https://two.example.com/a", "http://three.example.com/a"
    bodies = box.ok("; ".join(f"curl -sS {each}" for each in calls))

    hosts = [f"{each}.example.com" for each in ("one", "two", "three")]
    assert all(f"try again: stockade allow {each} --sandbox {box.name}\n" in bodies for each in hosts)
    records = [(each["kind"], each["host"], each["status"]) for each in box.records(verdict="deny")]
    assert records == [("http", each, 403) for each in hosts]
    assert (internet.resolver.queries, internet.requests) == ([], [])


def test_the_summary_has_one_line_for_a_host_however_many_paths_were_tried(box):
    summary = box.sh("curl -s 'https://many.example.com/[1-30]' https://last.example.com/").stderr

    assert [line.split()[3] for line in summary.splitlines()] == ["many.example.com:443/1", "last.example.com:443/"]


def test_a_lookup_alone_is_recorded_and_an_explicit_denial_gets_no_address(box, internet):
    answer, refusal = box.ok("dig +noall +answer alone.example.com; echo @; dig paste.example.com").split("@")

    _, ttl, _, _, address = answer.split()
    assert ttl == "0"
    assert ipaddress.ip_address(address).is_reserved
    assert "NXDOMAIN" in refusal
    assert box.denials() == {("no-rule", "alone.example.com"), ("rule", "paste.example.com")}
    assert internet.resolver.queries == []


def test_a_request_is_suggested_only_if_no_rule_denies_it(box):
    unlisted, denied = box.ok("for m in POST DELETE; do curl -sS -X $m https://www.example.com/a; echo @; done").split(
        "@"
    )[:2]

    assert "stockade allow 'POST https://www.example.com/a' --sandbox" in unlisted
    assert "Stockade denied" in denied
    assert "stockade allow" not in denied


@pytest.mark.parametrize("call", ["-X PUT https://www.example.com/b", "https://other.example.com/"])
def test_the_command_that_is_named_allows_the_call(stockade, box, call):
    program, *words = shlex.split(box.ok(f"curl -sS {call}").rpartition("try again: ")[2])

    assert program == "stockade"
    stockade.ok(*words)
    assert box.ok(f"curl -sS -o /dev/null -w '%{{http_code}}' {call}") == "200"


def test_a_retry_passes_at_once_on_a_kept_connection_and_at_a_cached_address(stockade, box):
    with box.popen("python3", "-c", PATIENT_CLIENT, stdin=subprocess.PIPE) as client:
        for host in ("unrelated.example.com", "api.example.com"):
            assert client.stdout.readline() == "403\n"
            stockade.ok("sandbox", "update", box.name, "--allow", host)
            print(file=client.stdin, flush=True)

        assert client.stdout.read() == "200 200 True\n", client.stderr.read()
