from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stockade.model.errors import InvalidInput
from stockade.policy.hosts import Host, Target, parse_authority
from stockade.policy.patterns import HostPattern, anchor_of


def matches(pattern, authority):
    host, port = parse_authority(authority)
    return HostPattern.parse(pattern).matches(Target(host, port or 443))


@pytest.mark.parametrize(
    ("pattern", "inside", "outside"),
    [
        ("Example.com.", "example.com:22", "a.example.com"),
        ("example.com:443", "example.com:443", "example.com:80"),
        ("*.example.com", "a.b.example.com", "example.com"),
        ("*.example.com", "a.example.com", "aexample.com"),
        ("*-api.example.com", "eu-api.example.com", "a.b-api.example.com"),
        ("api.*.example.com", "api.eu.example.com", "api.a.b.example.com"),
        ("*.bücher.example", "a.xn--bcher-kva.example", "a.bucher.example"),
        ("*", "example.com", "10.0.0.1"),
        ("*:443", "intranet", "[2001:db8::1]"),
        ("*.internal", "db.internal", "db.tunnel.internal"),
        ("db.tunnel.internal", "db.tunnel.internal", "other.tunnel.internal"),
        ("10.0.0.0/8", "[::ffff:10.1.2.3]", "11.0.0.1"),
        ("::ffff:10.0.0.0/104", "10.1.2.3", "11.0.0.1"),
        ("0.0.0.0/0", "10.0.0.1", "example.com"),
        ("::/0", "[2001:db8::1]", "10.0.0.1"),
        ("[2001:db8::1]:8443", "[2001:db8::1]:8443", "[2001:db8::1]:443"),
        ("[2001:db8::/32]:443", "[2001:db8::5]", "[2001:db9::5]"),
    ],
)
def test_a_pattern_matches_what_it_says_and_no_more(pattern, inside, outside):
    assert matches(pattern, inside)
    assert not matches(pattern, outside)
    assert HostPattern.parse(str(HostPattern.parse(pattern))) == HostPattern.parse(pattern)


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("https://example.com", "is a URL"),
        ("example.com/v1", "under `http:`"),
        ("a.example.com,b.example.com", "each host by itself"),
        (".example.com", "write *.example.com"),
        ("**.example.com", "single leading"),
        ("example.com:*", "leave the port out"),
        ("10.0.*", "10.0.0.0/8"),
        ("*.*.*.*", "10.0.0.0/8"),
        ("10.0.0.1-9", "10.0.0.0/8"),
        ("10.0.0.1/8", "write 10.0.0.0/8 or 10.0.0.1"),
        ("10.0.0.0/33", "is not a range"),
        ("*.tunnel.internal", "in full"),
    ],
)
def test_a_pattern_that_cannot_work_names_its_fix(text, fix):
    with pytest.raises(InvalidInput) as caught:
        HostPattern.parse(text)
    assert fix in str(caught.value)


def test_only_a_lone_star_matches_every_name():
    texts = ("*", "*:443", "*.com", "0.0.0.0/0")
    assert [HostPattern.parse(text).matches_every_name for text in texts] == [True, True, False, False]


@pytest.mark.parametrize(
    ("wide", "narrow"),
    [
        ("*", "*.example.com"),
        ("*.example.com", "*.a.example.com"),
        ("*.example.com", "*-api.example.com"),
        ("example.com", "example.com:443"),
        ("10.0.0.0/8", "10.0.0.0/9"),
    ],
)
def test_a_wider_pattern_covers_a_narrower_and_not_the_reverse(wide, narrow):
    assert HostPattern.parse(wide).covers(HostPattern.parse(narrow))
    assert not HostPattern.parse(narrow).covers(HostPattern.parse(wide))


@pytest.mark.timeout(5)
def test_many_stars_do_not_backtrack():
    assert not matches("*a" * 30 + "*b.example.com", "a" * 63 + ".example.com")


NAMES = [Host.parse(".".join(parts)) for n in (1, 2, 3, 4) for parts in product(("a", "b", "ab"), repeat=n)]
patterns = st.lists(st.sampled_from(["a", "b", "*", "a*", "*b"]), min_size=1, max_size=3).map(
    lambda labels: HostPattern.parse(".".join(labels))
)


@given(patterns, patterns)
def test_covers_and_anchors_never_claim_too_much(one, other):
    for host in filter(other.matches_host, NAMES):
        assert anchor_of(host)[: len(other.anchor)] == other.anchor
        assert one.matches_host(host) or not one.covers(other)
