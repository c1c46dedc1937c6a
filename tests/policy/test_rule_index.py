"""The index of a long list of HTTP rules never leaves out one that matches."""

import contextlib

from hypothesis import given
from hypothesis import strategies as st

from stockade.model.errors import InvalidInput
from stockade.policy.effective import EffectivePolicy
from stockade.policy.hosts import Host, Target
from stockade.policy.index import Index
from stockade.policy.paths import PathPattern, RequestPath
from stockade.policy.patterns import HostPattern
from stockade.policy.rules import HttpRule, Policy, Rule

SPELLINGS = ["a", "A", "%61", "%2561", "a.", "a;x", "a%2fb", "a%5Cb", "b", "", "k", "%E2%84%AA"]


def paths(*more):
    return st.lists(st.sampled_from([*SPELLINGS, *more]), min_size=1, max_size=3).map(lambda each: "/" + "/".join(each))


@given(st.lists(paths("*", "**", "a*"), min_size=20, max_size=20), paths())
def test_each_pattern_that_matches_is_a_candidate(texts, raw):
    with contextlib.suppress(InvalidInput):
        patterns, path = list(map(PathPattern.parse, texts)), RequestPath.parse(raw)
        candidates = Index((each.loose_anchor, each) for each in patterns).candidates(*path.anchors)

        assert list(filter(lambda each: each.matches_any_reading(path), candidates)) == [
            each for each in patterns if each.matches_any_reading(path)
        ]


def test_the_first_match_still_wins_among_many():
    texts = [(False, "* /v7/Admin/**"), *((True, f"GET /v{number}/**") for number in range(50)), (False, "* /v8/**")]
    http = tuple(HttpRule.parse(text, allows=allows, where="policy") for allows, text in texts)
    policy = EffectivePolicy(Policy((Rule(True, (HostPattern.parse("example.com"),), "policy", http=http),)))
    expected = {"/v7/x": True, "/v8/x": True, "/v7/admin": False, "/v7/%61dmin;x/y": False, "/v50": False}

    target = Target(Host.parse("example.com"), 443)
    assert {path: policy.decide_request(target, "GET", path).allowed for path in expected} == expected
