"""The stub judges a name before anyone resolves it (invariant 4)."""

import socket

import pytest

import lab
from lab.box import Box

RESOLVERS = ["", f"@{lab.RESOLVER_V4}", f"@{lab.ORIGIN_V6}", "@127.0.0.1", "@::1"]


def through_every_resolver(question):
    return "; ".join(f"dig +tries=1 {server} {mode} {question}" for server in RESOLVERS for mode in ("+notcp", "+tcp"))


def test_denied_name_never_reaches_the_host_resolver(box, internet):
    answers = box.ok(through_every_resolver("secret-data.example.net"))

    assert answers.count("status: NXDOMAIN") == 2 * len(RESOLVERS)
    assert internet.resolver.queries == []
    denials = box.records(kind="dns", verdict="deny", reason="no-rule", host="secret-data.example.net")
    assert sum(each["count"] for each in denials) == 2 * len(RESOLVERS)


def test_allowed_name_resolves_through_any_resolver_over_udp_and_tcp(box, internet):
    internet.resolver.set("anywhere.example.com", lab.OTHER_V4)

    answers = box.ok(through_every_resolver("+short AnyWhere.example.com"))

    assert answers.split() == [lab.OTHER_V4] * 2 * len(RESOLVERS)
    assert internet.resolver.names == {"anywhere.example.com"}


def test_aaaa_for_a_name_with_only_a_is_an_empty_answer(box):
    answer = box.ok("dig AAAA four.example.com")

    assert "status: NOERROR" in answer
    assert "ANSWER: 0" in answer


def test_records_that_would_steer_a_client_past_the_proxy_are_answered_empty(box, internet):
    answers = box.ok("for type in HTTPS SVCB NULL; do dig $type typed.example.com; done")

    assert answers.count("status: NOERROR") == answers.count("ANSWER: 0") == 3
    assert internet.resolver.queries == []


def test_srv_and_txt_are_answered_for_an_allowed_name_and_its_well_known_services(stockade, internet):
    long_text = " ".join([f'"{letter * 250}"' for letter in "abcdefgh"])  # Too long for a datagram.
    internet.resolver.records |= {
        ("_mongodb._tcp.db.example.com", "SRV"): ["0 0 27017 one.example.com."],
        ("db.example.com", "TXT"): [long_text],
        ("other.example.com", "TXT"): ['"no"'],
    }
    refused = ["SRV _my-secret._tcp.db.example.com", "SRV _mongodb._tcp.other.example.com", "TXT other.example.com"]
    with Box(stockade, "--allow", "db.example.com") as box:
        answers = box.ok("dig +short SRV _mongodb._tcp.db.example.com; dig +short TXT db.example.com")
        refusals = box.ok("; ".join(f"dig {each}" for each in refused))

        assert answers.splitlines() == ["0 0 27017 one.example.com.", long_text]
        assert refusals.count("status: NXDOMAIN") == len(refused)
        assert internet.resolver.names == {"_mongodb._tcp.db.example.com", "db.example.com"}
        assert {each["host"] for each in box.records(kind="dns", verdict="allow")} == {"db.example.com"}


def test_localhost_names_and_development_domains_lead_to_the_sandboxs_own_loopback(box, internet):
    internet.resolver.set("dev.example.com", "127.0.0.1")
    script = """
        import http.server, json, threading, urllib.request
        server = http.server.HTTPServer(("127.0.0.1", 8123), http.server.SimpleHTTPRequestHandler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        urls = [f"http://{name}:8123/" for name in ("app.localhost", "a.b.localhost", "dev.example.com")]
        print(json.dumps([urllib.request.urlopen(each).status for each in urls]))
    """
    with socket.create_server(("127.0.0.1", 8123)) as on_the_host:
        assert box.python(script) == [200] * 3
        on_the_host.setblocking(False)
        with pytest.raises(BlockingIOError):
            on_the_host.accept()

    assert (internet.resolver.names, box.denials()) == ({"dev.example.com"}, set())


def test_reverse_lookup_is_denied_without_advice_that_would_not_help(box, internet):
    result = box.sh(f"dig -x {lab.ORIGIN_V4}")

    assert "reverse lookup" in result.stderr
    assert "--allow" not in result.stderr
    assert internet.resolver.queries == []


def test_missing_name_is_not_retried_under_the_hosts_search_domain(box, internet):
    result = box.sh("dig missing.example.com")

    assert "status: NXDOMAIN" in result.stdout
    assert internet.resolver.names == {"missing.example.com"}
    assert result.stderr == ""


@pytest.mark.parametrize(
    ("allowed", "denied"),
    [
        ("a.b.example.com", "example.com"),
        ("eu-api.example.org", "a.b-api.example.org"),
        ("admin2.example.com", "admin.example.com"),
    ],
)
def test_first_matching_pattern_decides(box, internet, allowed, denied):
    assert box.ok(f"dig +short {allowed} {denied}").split() == [lab.ORIGIN_V4]
    assert internet.resolver.names == {allowed}


def test_rule_with_a_port_admits_that_port_only(box, internet):
    refused = box.curl("https://secure.example.org:8443/")

    assert "--allow secure.example.org:8443" in refused.stderr
    assert internet.connections == []
    assert box.curl("https://secure.example.org/").stdout == "ok\n"


def test_without_a_policy_everything_is_denied(stockade, internet):
    result = stockade.sh("curl -sS https://api.example.com/")

    assert result.returncode == 6
    assert "--allow api.example.com" in result.stderr
    assert internet.resolver.queries == internet.connections == []
