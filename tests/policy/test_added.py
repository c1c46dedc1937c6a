"""The rules that a preset or an option adds, beside the sandbox's own."""

import pytest

from stockade import InvalidInput
from stockade.policy.added import joined
from stockade.policy.effective import EffectivePolicy
from stockade.policy.loader import load
from stockade.policy.trials import Trial

ADDED = """
rules:
  - allow: llm.example.com:443
    credentials: [key]
    http:
      - allow: POST /v1/messages
      - deny: POST /events
        quiet: true
  - deny: stats.example.com
    quiet: true
"""
TALK, OTHER = "POST https://llm.example.com/v1/messages", "DELETE https://llm.example.com/v1/files"


def decide(rules, call, allow=()):
    own = load(f"rules: {rules}", "own").policy.allowing(allow)
    return Trial.parse(call).decide(EffectivePolicy(joined(own, [load(ADDED, "preset").policy])))


@pytest.mark.parametrize(
    ("rules", "allow", "allowed"),
    [
        ("[]", [], [TALK]),
        ("[]", ["llm.example.com"], [TALK, OTHER]),
        ("[allow: '*']", [], [TALK, OTHER]),
        ("[allow: '*.example.com']", [], [TALK, OTHER]),
        ("[deny: '*']", [], [TALK]),
        ("[deny: '*']", ["llm.example.com"], [TALK]),
        ("[{allow: '*', http: [allow: GET /**]}]", [], [TALK]),
        ("[deny: 'llm.example.com:22']", [], [TALK]),
        ("[allow: llm.example.com, deny: '*.example.com']", [], [TALK, OTHER]),
        ("[deny: llm.example.com]", [], []),
        ("[deny: '*.example.com']", ["llm.example.com"], []),
        ("[{allow: llm.example.com, http: [allow: '* /v1/**']}]", [], [TALK, OTHER]),
        ("[{allow: llm.example.com, http: [allow: DELETE /**]}]", [], [OTHER]),
    ],
)
def test_an_added_rule_decides_unless_the_policy_says_more_about_its_host(rules, allow, allowed):
    decisions = {call: decide(rules, call, allow) for call in (TALK, OTHER)}
    assert [call for call, each in decisions.items() if each.allowed] == allowed
    assert not decisions[OTHER].credentials
    assert bool(decisions[TALK].credentials) == (decisions[TALK].rule or "").startswith("preset")


def test_an_added_denial_is_quiet_and_yields_to_any_allow():
    for call in ("GET https://stats.example.com/", "POST https://llm.example.com/events"):
        assert decide("[]", call).facts.denial.quiet
    assert not decide("[]", OTHER).facts.denial.quiet
    assert decide("[]", "GET https://stats.example.com/", ["stats.example.com"]).allowed


@pytest.mark.parametrize("rule", ["{allow: a.example.com, quiet: true}", "{deny: a.example.com, quiet: very}"])
def test_quiet_is_a_switch_of_a_denial(rule):
    with pytest.raises(InvalidInput, match="own:1: `quiet`"):
        load(f"rules: [{rule}]", "own")
