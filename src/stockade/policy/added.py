"""Joins a sandbox's own policy with the rules that an agent's preset, `--packages` and `--git-push` add to it.

An added rule bounds what its credential may do. So a plain `allow` of its host does not come before it: that lets the
host's other requests pass, without the credential. A rule that says more about the host, by denying it or with rules of
its own, is the user's choice and does come first.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from stockade.policy.patterns import HostPattern
from stockade.policy.rules import Policy, Rule


def joined(own: Policy, added: Sequence[Policy]) -> Policy:
    """`own` has those of `--allow` and `--secret` too. An added denial is last: it only names what no rule allows."""
    rules = [rule for policy in added for rule in policy.rules]
    allowing = [each for rule in rules if rule.allows for each in _with_otherwise(rule, own)]
    chosen = (each for rule in allowing for pattern in rule.patterns for each in _choices_about(pattern, own))
    return Policy((*chosen, *allowing, *own.rules, *(rule for rule in rules if not rule.allows)))


def sending(added: Policy, secrets: Sequence[str]) -> Policy:
    """With these secrets as the credentials of its rules. No other rule lists them, so no other sends them."""
    return Policy(tuple(replace(rule, credentials=rule.credentials.union(secrets)) for rule in added.rules))


def _with_otherwise(added: Rule, own: Policy) -> Iterator[Rule]:
    for pattern in added.patterns:
        yield replace(added, patterns=(pattern,), otherwise=_plain_allow_of(pattern, own))


def _plain_allow_of(added: HostPattern, own: Policy) -> str | None:
    """The rule's name, if no other kind of rule comes before it."""
    for rule in own.rules:
        for pattern in rule.patterns:
            if _overlap(added, pattern) and not _is_plain(rule):
                return None
            if pattern.covers(added):
                return rule.name(pattern)
    return None


def _is_plain(rule: Rule) -> bool:
    return rule == Rule(True, rule.patterns, rule.where, from_option=rule.from_option, is_fallback=rule.is_fallback)


def _choices_about(added: HostPattern, own: Policy) -> Iterator[Rule]:
    """Each narrowed to what `added` matches. A rule for every name is a default, and no choice about this host."""
    for rule in own.rules:
        for pattern in rule.patterns:
            if pattern.matches_every_name or (both := _overlap(added, pattern)) is None:
                continue
            if not _is_plain(rule):
                yield replace(rule, patterns=(both,))
            if both == added:
                return


def _overlap(one: HostPattern, other: HostPattern) -> HostPattern | None:
    port = one.port or other.port
    if other.port not in (None, port):
        return None
    one, other = replace(one, port=port), replace(other, port=port)
    return other if one.covers(other) else one if other.covers(one) else None
