"""The stub judges a name before anyone resolves it (invariant 4)."""

import pytest

import lab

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


def test_other_record_types_are_answered_empty_and_not_forwarded(box, internet):
    answers = box.ok("for type in TXT HTTPS SVCB MX; do dig $type typed.example.com; done")

    assert answers.count("status: NOERROR") == answers.count("ANSWER: 0") == 4
    assert internet.resolver.queries == []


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
