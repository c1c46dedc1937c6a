from ipaddress import ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stockade.model.record import Reason, Transport
from stockade.policy.decision import Decision
from stockade.policy.effective import CACHED_TARGETS, EffectivePolicy
from stockade.policy.hosts import Host, Target, parse_authority
from stockade.policy.loader import load
from stockade.policy.rules import Policy

SAMPLE = """\
rules:
  - deny: admin.example.com
  - allow: api.example.com
    credentials: [example-token]
    http:
      - deny: "* /repos/*/*/keys/**"
      - allow: GET /repos/**
      - allow: POST /repos/acme/*/issues
  - allow: ["*.example.com:443", "mirror.example.com:8443"]
    transport: direct
"""


def target(authority):
    host, port = parse_authority(authority)
    return Target(host, port or 443)


def rules(flow, source="policy.yaml"):
    return load(f"rules: [{flow}]", source).policy


API = target("api.example.com")


@pytest.fixture
def sample():
    return EffectivePolicy(load(SAMPLE, "policy.yaml").policy)


def test_the_first_matching_rule_decides_and_is_named(sample):
    assert sample.decide(target("admin.example.com")).describe() == (
        "denied (rule): the policy denies admin.example.com:443 [policy.yaml:2 deny admin.example.com]"
    )
    assert sample.decide(target("www.example.com")) == Decision(
        True, Reason.RULE, "policy.yaml:9 allow *.example.com:443", Transport.DIRECT
    )
    api = sample.decide(API)
    assert (api.transport, api.credentials, api.has_http_rules) == ("upstream", {"example-token"}, True)


def test_no_match_is_a_denial(sample):
    for decision in (sample.decide(target("www.example.com:80")), EffectivePolicy(Policy.EMPTY).decide(API)):
        assert (decision.allowed, decision.reason, decision.rule) == (False, Reason.NO_RULE, None)


@pytest.mark.parametrize(
    ("method", "path", "allowed", "reason", "rule"),
    [
        ("GET", "/repos/a/b", True, "rule", "policy.yaml:7 allow GET /repos/**"),
        ("HEAD", "/repos", True, "rule", "policy.yaml:7 allow GET /repos/**"),
        ("POST", "/repos/acme/b/issues", True, "rule", "policy.yaml:8 allow POST /repos/acme/*/issues"),
        ("POST", "/repos/other/b/issues", False, "http-rule", "policy.yaml:3 allow api.example.com"),
        ("get", "/repos/a/b", False, "http-rule", "policy.yaml:3 allow api.example.com"),
        ("GET", "/repos/a/b%2fkeys", False, "http-rule", "policy.yaml:6 deny * /repos/*/*/keys/**"),
        ("GET", "/repos/../user", False, "malformed", None),
    ],
)
def test_http_rules_judge_method_and_path(sample, method, path, allowed, reason, rule):
    decision = sample.decide_request(API, method, path)
    assert (decision.allowed, decision.reason, decision.rule) == (allowed, reason, rule)
    assert decision.credentials == ({"example-token"} if allowed else set())


def test_without_http_rules_the_host_alone_decides(sample):
    assert sample.decide_request(target("s3.example.com"), "PUT", "//a/../100%").allowed
    assert not sample.decide_request(target("admin.example.com"), "GET", "/").allowed


def test_allow_options_come_after_the_policys_own_rules():
    effective = EffectivePolicy(rules("deny: a.example.com").allowing(["*.example.com"]))
    assert not effective.decide(target("a.example.com")).allowed
    assert effective.decide(target("b.example.com")).rule == "--allow *.example.com"


def test_an_address_deny_applies_wherever_it_stands():
    effective = EffectivePolicy(rules("allow: example.com, allow: '10.0.0.5:443', deny: 10.0.0.0/8"))
    for text in ("10.0.0.1", "::ffff:10.0.0.1", "64:ff9b::10.0.0.1"):
        assert effective.decide_address(ip_address(text), 443).rule == "policy.yaml:1 deny 10.0.0.0/8"
    assert effective.decide_address(ip_address("10.0.0.5"), 443) is None
    assert effective.decide_address(ip_address("10.0.0.5"), 80).reason is Reason.RULE
    assert effective.decide_address(ip_address("198.18.0.1"), 443) is None


def test_without_a_port_only_a_denial_of_every_port_counts():
    effective = EffectivePolicy(rules("deny: '198.18.0.1:22', allow: '10.0.0.5:443', deny: 10.0.0.0/8"))
    assert effective.decide_address(ip_address("198.18.0.1"), None) is None
    assert effective.decide_address(ip_address("10.0.0.5"), None) is None
    assert not effective.decide_address(ip_address("10.0.0.6"), None).allowed


def test_a_wrapped_address_does_not_get_around_a_deny():
    effective = EffectivePolicy(rules("deny: 10.0.0.0/8, allow: ['::/0', 0.0.0.0/0]"))
    for wrapper in ("::ffff:", "64:ff9b::"):
        assert not effective.decide(target(f"[{wrapper}10.0.0.1]")).allowed
        assert effective.decide(target(f"[{wrapper}198.18.0.1]")).allowed


def test_a_call_needs_both_layers_and_gets_the_stricter_transport():
    own = rules("{allow: '*', transport: direct}")
    ceiling = rules(
        "{allow: api.example.com, credentials: [other], http: [allow: GET /**]},"
        "{allow: cdn.example.com, transport: direct}, deny: 10.0.0.0/8",
        "ceiling",
    )
    effective = EffectivePolicy(own, ceiling)
    assert effective.decide_request(API, "GET", "/") == Decision(
        True, Reason.RULE, "policy.yaml:1 allow *", Transport.UPSTREAM, has_http_rules=True
    )
    assert effective.decide(target("cdn.example.com")).transport is Transport.DIRECT
    for denial in (
        effective.decide_request(API, "POST", "/"),
        effective.decide(target("example.org")),
        effective.decide_address(ip_address("10.0.0.1"), 443),
    ):
        assert (denial.allowed, denial.by_ceiling) == (False, True)


def test_the_http_rules_of_both_layers_apply():
    own, ceiling = rules("{allow: '*', http: [allow: '* /a']}"), rules("{allow: '*', http: [allow: GET /*]}")
    effective = EffectivePolicy(own, ceiling)
    calls = (("GET", "/a"), ("GET", "/b"), ("PUT", "/a"))
    assert [effective.decide_request(API, *call).allowed for call in calls] == [True, False, False]


def test_an_unresolved_policy_refuses_everything():
    effective = EffectivePolicy.refusing(Reason.POLICY_UNRESOLVED, "the policy ci was deleted")
    assert {
        effective.decide_lookup(API.host),
        effective.decide(API),
        effective.decide_request(API, "GET", "/"),
        effective.decide_address(ip_address("198.18.0.1"), None),
    } == {Decision.refusal(Reason.POLICY_UNRESOLVED, "the policy ci was deleted")}


def test_the_digest_changes_with_the_meaning_alone():
    flows = (
        *("", "allow: a", "deny: a", "allow: 'a:1'", "allow: a, deny: a", "deny: a, allow: a"),
        *("{allow: a, transport: direct}", "{allow: a, credentials: t}"),
        *("{allow: a, http: [allow: GET /*]}", "{allow: a, http: [allow: GET /%2a]}"),
        *("{allow: a, http: [allow: HEAD /*]}", "{allow: a, http: [deny: GET /*]}"),
    )
    digests = {EffectivePolicy(rules(flow)).digest for flow in flows}
    digests.add(EffectivePolicy(Policy.EMPTY, Policy.EMPTY).digest)
    assert [len(digest) for digest in digests] == [16] * (len(flows) + 1)
    assert EffectivePolicy(rules("allow: [b, A.]", "x")).digest == EffectivePolicy(rules("allow: [a, b]")).digest


def test_invented_names_do_not_grow_the_cache(sample):
    for number in range(3 * CACHED_TARGETS):
        assert sample.decide(target(f"n{number}.example.com")).allowed
    assert len(sample._routes) <= CACHED_TARGETS


policies = st.lists(
    st.builds(
        "{}: '{}{}'".format,
        st.sampled_from(["allow", "deny"]),
        st.sampled_from(["*", "*.com", "a*.com", "a.com", "b.com", "10.0.0.0/7", "10.0.0.0/24", "10.0.0.1"]),
        st.sampled_from(["", ":1", ":2"]),
    ),
    max_size=6,
).map(lambda flows: rules(", ".join(flows)))


def plainly_allows(policy, call):
    return next((rule.allows for rule in policy.rules if any(p.matches(call) for p in rule.patterns)), False)


@given(policies, st.none() | policies)
def test_decisions_equal_a_plain_walk_through_the_rules(own, ceiling):
    effective = EffectivePolicy(own, ceiling)
    for host in map(Host.parse, ("a.com", "b.com", "a.org", "10.0.0.1", "11.0.0.1")):
        calls = [Target(host, port) for port in (1, 2, 3)]
        expected = [plainly_allows(own, call) and plainly_allows(ceiling or own, call) for call in calls]
        assert [effective.decide(call).allowed for call in calls * 2] == expected * 2
        assert effective.decide_lookup(host).allowed == any(expected)


@pytest.mark.parametrize(
    ("ceiling", "transport", "any_bytes"),
    [
        ("protocol: tcp", "direct", True),
        ("transport: direct", "direct", False),
        ("transport: upstream", "upstream", False),
    ],
)
def test_a_tcp_rule_gets_the_ceilings_stricter_transport(ceiling, transport, any_bytes):
    own, above = (load(f"rules: [{{allow: '*:22', {key}}}]", "p").policy for key in ("protocol: tcp", ceiling))

    decision = EffectivePolicy(own, above).decide(Target(Host.parse("git.example.com"), 22))

    assert (decision.transport, decision.any_bytes) == (transport, any_bytes)


@pytest.mark.parametrize(("own", "ceiling"), [(False, True), (True, False), (True, True)])
def test_foreign_credentials_need_both_layers_to_allow_them(own, ceiling):
    layers = [rules(f"{{allow: '*', foreign-credentials: {'allow' if each else 'deny'}}}") for each in (own, ceiling)]

    denial = EffectivePolicy(*layers).decide_request(API, "GET", "/").foreign_credential_denial

    assert (denial and denial.by_ceiling) == (None if own and ceiling else not ceiling)


def test_rule_of_a_secret_counts_only_for_the_hosts_that_have_no_other():
    own = rules("deny: '*:25', {allow: 'api.example.com:443', http: [allow: GET /]}")
    policy = EffectivePolicy(own.allowing(["*.example.com"], "--secret", as_fallback=True))

    places = ["api.example.com:443", "api.example.com:8443", "www.example.com:8443", "www.example.com:25"]
    assert [policy.decide(target(each)).allowed for each in places] == [True, False, True, False]
