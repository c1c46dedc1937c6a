"""Git rules, `ask` and exceptions, in the words of a policy's own `tests:`."""

from unittest.mock import Mock

import pytest

from stockade.model.errors import InvalidInput
from stockade.policy.calls import Call
from stockade.policy.effective import EffectivePolicy
from stockade.policy.hosts import Host
from stockade.policy.loader import load
from stockade.policy.tools.explanation import Explanation
from stockade.policy.trials import Outcome, Trial, failures
from stockade.proxy.egress.egress import Egress

TEXT = """\
rules:
  - deny: admin.example.com
  - allow: git.example.com
    git:
      - repo: acme/frozen.git
      - repo: acme/*
        push: agent/*
    http:
      - deny: "* /acme/secret*/**"
      - ask: POST /acme/asked/**
      - allow: "* /**"
  - allow: api.example.com
    credentials: [token]
    http:
      - deny: "* /admin/**"
      - ask: DELETE /**
      - allow: GET /**
  - ask: "*.example.org"
  - allow: [db.example.com:5432, 127.0.0.1:5432]
    protocol: tcp
"""
POLICY = load(TEXT, "p").policy


def outcome(call, policy=None):
    return Outcome.of(Trial.parse(call).decide(policy or EffectivePolicy(POLICY)))


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("https://user:password@API.example.com./a?b#c", "allow"),
        ("post api.example.com/a", "deny"),
        ("DELETE https://api.example.com/a", "ask"),
        ("https://api.example.com/a/../admin", "deny"),
        ("www.example.org", "ask"),
        ("tcp://db.example.com:5432", "allow"),
        ("tcp://api.example.com:443", "deny"),
        ("tcp://127.0.0.1:5432", "deny"),
        ("git fetch https://git.example.com/acme/frozen", "allow"),
        ("git fetch https://git.example.com/other/app", "deny"),
        ("git fetch https://git.example.com/acme/secret.git", "deny"),
        ("git push https://git.example.com/acme/app.git/ agent/a agent/b/c", "allow"),
        ("git push https://git.example.com/acme/app agent/a main", "deny"),
        ("git push https://git.example.com/acme/app :agent/a", "deny"),
        ("git push https://git.example.com/acme/app refs/tags/agent/a", "deny"),
        ("git push https://git.example.com/acme/app agent/a -oci.skip", "deny"),
        ("git push https://git.example.com/acme/asked agent/a", "ask"),
        ("git push https://git.example.com/acme/asked main", "deny"),
        ("GET https://git.example.com/api/commits/HEAD", "allow"),
    ],
)
def test_call_is_decided(call, expected):
    assert outcome(call) == expected


@pytest.mark.parametrize("repo", "frozen frozen/.git frozen.git/.git FROZEN frozen.GIT frozen%2egit frozen;x".split())
def test_no_spelling_of_a_repository_reaches_a_later_rule(repo):
    assert outcome(f"git push https://git.example.com/acme/{repo} agent/a") == "deny"


@pytest.mark.parametrize(
    "end", ["git-receive-pack/", "GIT-RECEIVE-PACK", "git-receive-pac%6b", "git-receive-pack%3f/git-upload-pack"]
)
def test_no_spelling_of_a_push_reaches_the_http_rules(end):
    assert outcome(f"POST https://git.example.com/acme/app/{end}") == "deny"


def test_push_whose_refs_are_unknown_is_denied():
    call = Call("git.example.com", 443, "POST", "/acme/app/git-receive-pack")

    assert not Trial(call).decide(EffectivePolicy(POLICY)).allowed


@pytest.mark.parametrize(
    ("call", "still"),
    [
        ("admin.example.com:443", "admin.example.com:80"),
        ("GET https://admin.example.com/a*", "GET https://admin.example.com/ab"),
        ("POST https://new.example.com/a", "GET https://new.example.com/a"),
        ("GET https://api.example.com/admin/a", "GET https://api.example.com/admin/b"),
        ("DELETE https://api.example.com/a", "DELETE https://api.example.com/b"),
        ("GET https://www.example.org/a", "GET https://www.example.org/b"),
        ("git fetch https://git.example.com/other/app", "git push https://git.example.com/other/app agent/a"),
    ],
)
def test_exception_allows_one_call_and_never_beyond_the_ceiling(call, still):
    excepted = [Trial.parse(call).call]
    policy = EffectivePolicy(POLICY, None, excepted)

    assert (outcome(call), outcome(call, policy)) in [("deny", "allow"), ("ask", "allow")]
    assert Trial(Call(excepted[0].host)).decide(policy).allowed
    assert outcome(still, policy) == outcome(still) != "allow"
    assert outcome(call, EffectivePolicy(POLICY, POLICY, excepted)) == outcome(call)
    assert policy.digest != EffectivePolicy(POLICY).digest


def test_exception_for_an_address_does_not_open_it_to_the_names_that_lead_there():
    rules = load("rules: [deny: 10.0.0.0/8, allow: '*']", "p").policy
    policy = EffectivePolicy(rules, None, [Trial.parse("http://10.0.0.5/a").call])
    egress, address = Egress(policy, *[Mock()] * 6), Host.parse("10.0.0.5")

    assert outcome("http://10.0.0.5/a", policy) == "allow"
    assert egress.decide(address, 80, [address.address]).allowed
    assert not egress.decide(Host.parse("inner.example.com"), 80, [address.address]).allowed


def test_approval_answers_one_layer_and_lifts_no_denial():
    trial = Trial.parse("www.example.org")
    own, above = trial.decide(EffectivePolicy(POLICY, POLICY)).questions

    assert trial.decide(EffectivePolicy(POLICY, POLICY, approved=[own])).questions == (above,)
    assert outcome("www.example.org", EffectivePolicy(POLICY, POLICY, approved=[own, above])) == "allow"
    assert outcome("www.example.org", EffectivePolicy(POLICY, POLICY.EMPTY, approved=[own, above])) == "deny"


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("GET https://api.example.com/a", ("allow", "policy", 17, "ceiling:3 allow *")),
        ("GET https://api.example.com/admin", ("deny", "policy", 15, None)),
        ("git push https://git.example.com/acme/app main", ("deny", "policy", 6, None)),
        ("db.example.com:5432", ("ask", "ceiling", 2, None)),
        ("127.0.0.1:5432", ("deny", "ceiling", None, None)),
    ],
)
def test_explanation_names_layer_and_line(call, expected):
    ceiling = load("rules:\n- ask: db.example.com\n- allow: '*'", "ceiling").policy

    found = Explanation.of(Trial.parse(call), EffectivePolicy(POLICY, ceiling))

    assert (found.verdict, found.layer, found.line, found.ceiling_rule) == expected


def test_failing_test_has_its_line_and_the_deciding_rule():
    loaded = load(TEXT + "tests:\n  - ask: a.example.org\n  - allow: [api.example.com, admin.example.com]\n", "p")

    [failure] = failures(loaded.tests, loaded.policy)

    assert failure.startswith("p:23: admin.example.com:443 should be allowed, but is denied")
    assert failure.endswith("[p:2 deny admin.example.com]")


@pytest.mark.parametrize(
    ("rest", "words"),
    [
        ("  git: [repo: 'https://a/b']", "is a URL"),
        ("  git: [{repo: a, push: true}]", "no special meaning"),
        ("  git: [{repo: a, push: 'a, b'}]", "cannot name a ref"),
        ("  git: [{repo: a, branches: b}]", "`push`"),
        ("  git: [acme/app]", "- repo: acme/app"),
        ("  push: main", "under `git:`"),
        ("  timeout: 1m", "an `ask`"),
        ("  http: [{ask: GET /, timeout: 2h}]", "from 1s to 1h"),
        ("  tests: []", "top level"),
        ("tests: [allow: FETCH a]", "[METHOD] URL"),
        ("tests: [deny: GET]", "[METHOD] URL"),
        ("tests: [deny: git fetch git@a:b]", "git over HTTP"),
        ("tests: [allow: 'ssh://a']", "not a scheme"),
    ],
)
def test_mistake_has_its_line_and_fix(rest, words):
    with pytest.raises(InvalidInput, match=r"^p:3: ") as caught:
        load(f"rules:\n- allow: a\n{rest}\n", "p")

    assert words in str(caught.value)


def test_hidden_git_rule_is_a_warning():
    [warning] = load("rules:\n- allow: a\n  git:\n  - repo: a/*\n  - {repo: a/b, push: c}", "p").warnings

    assert warning.startswith("p:5: `repo a/b` is hidden")
