"""`arguments` and `fields` under `graphql`, from a request's bytes to the decision."""

import json
from types import SimpleNamespace

import pytest

from stockade.model import limits
from stockade.model.errors import InvalidInput
from stockade.policy.effective import EffectivePolicy
from stockade.policy.hosts import Host, Target
from stockade.policy.loader import load
from stockade.wire.inspect import graphql_requests
from stockade.wire.inspect.strict_json import Effort

POST = SimpleNamespace(method="POST", query=None, headers=[(b"content-type", b"application/json")])
ENTRY = {"allow": "query shop", "arguments": {"where.name": ["our-*"]}, "fields": ["{,items}.*", "owner.name"]}
WITH_DEFAULT = 'query($n: String = "our-a") { shop(where: {name: $n}) { id } }'
OURS = 'shop(where: {name: "our-a"})'


def policy_of(*entries):
    rules = [{"allow": "api.example.com", "graphql": entries}]
    return EffectivePolicy(load(json.dumps({"rules": rules}), "policy.yaml").policy)


def decide(query, policy=None, **rest):
    facts = graphql_requests.read(POST, json.dumps({"query": query, **rest}).encode(), Effort()).facts
    target = Target(Host.parse("api.example.com"), 443)
    return (policy or policy_of(ENTRY)).decide_request(target, "POST", "/graphql", facts)


@pytest.mark.parametrize(
    ("query", "rest"),
    [
        (f"{{ {OURS} {{ id owner {{ name }} items {{ edges {{ node {{ id }} }} pageInfo {{ endCursor }} }} }} }}", {}),
        (WITH_DEFAULT, {}),
        (WITH_DEFAULT, {"variables": {"n": "our-b"}}),
        ("query($w: W) { shop(where: $w) { ...F } } fragment F on S { id }", {"variables": {"w": {"name": "our-a"}}}),
    ],
)
def test_a_field_within_its_bounds_passes(query, rest):
    assert decide(query, **rest).allowed


@pytest.mark.parametrize(
    ("query", "rest"),
    [
        ("{ shop { id } }", {}),
        (f'{{ {OURS} {{ id }} other: shop(where: {{name: "theirs"}}) {{ id }} }}', {}),
        ('{ shop(where: {name: "our-a", name: "theirs"}) { id } }', {}),
        ('{ shop(where: {name: "our-a"}, where: {name: "theirs"}) { id } }', {}),
        ('{ shop(where: {name: ["our-a", "theirs"]}) { id } }', {}),
        (WITH_DEFAULT, {"variables": {"n": "theirs"}}),
        (WITH_DEFAULT, {"variables": {"n": None}}),
        (WITH_DEFAULT, {"variables": {"N": "theirs"}}),
        (WITH_DEFAULT, {"variables": '{"n": "theirs"}'}),
        (WITH_DEFAULT.replace("our-a", "theirs"), {"Variables": {"n": "our-a"}}),
        (WITH_DEFAULT.replace("$n: String", '$n: String = "theirs", $n: String'), {}),
        ("query($w: W) { shop(where: $w) { id } }", {"variables": {"w": {"name": "our-a", "Name": "theirs"}}}),
    ],
)
def test_an_argument_that_is_another_or_could_be_is_denied(query, rest):
    assert decide(query, **rest).detail == "the policy allows query shop only if where.name is our-*"


@pytest.mark.parametrize(
    ("selected", "fragments", "said"),
    [
        ("owner { name: email }", "", "without the field owner.email"),
        ("items { nodes { ... on I { ...F } } }", "fragment F on I { seller { id } }", "field items.seller.id"),
        ("node(id: 1) { id }", "", "without the field node.id"),
        ("...F", "fragment F on S { ...F }", "with fewer fields"),
        ("id " * limits.GRAPHQL_FIELDS, "", "with fewer fields"),
    ],
    ids=range(5),
)
def test_a_field_that_is_not_listed_is_denied_and_a_rule_without_bounds_does_not_mind(selected, fragments, said):
    query = f"{{ {OURS} {{ {selected} }} }} {fragments}"
    assert said in decide(query, policy_of({"allow": "query shop", "fields": ENTRY["fields"]})).detail
    assert decide(query, policy_of(ENTRY, {"allow": "query *"})).allowed


def test_bounds_are_part_of_a_policys_digest():
    assert policy_of(ENTRY).digest != policy_of(ENTRY | {"fields": "id"}).digest


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"deny": "query a", "arguments": {"a": "b"}}, "narrows an `allow`"),
        ({"allow": "query a", "arguments": ["a"]}, "no names with values"),
        ({"allow": "query a", "arguments": {"a b": "c"}}, "not an argument's name"),
        ({"allow": "query a", "fields": "*.id"}, "not a path of fields"),
        ({"allow": "query a", "fields": "{a,b}" * 40}, "too many fields"),
    ],
)
def test_faulty_bounds_are_errors(entry, cause):
    with pytest.raises(InvalidInput, match=cause):
        policy_of(entry)
