"""Joins a sandbox's own policy with the rules that an agent's preset, `--packages` and `--git-push` add to it.

An added rule bounds what a credential may do on its host, so a plain `allow` of that host must not come before it. A
rule of the policy that says more about the host, by denying it or with rules of its own, is the user's choice and does.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from stockade.policy.patterns import HostPattern
from stockade.policy.rules import Policy, Rule


def joined(own: Policy, added: Sequence[Policy]) -> Policy:
    """`own` has the rules of `--allow` too. An added denial is last: it only names what no rule allows."""
    rules = [rule for policy in added for rule in policy.rules]
    allowing = [rule for rule in rules if rule.allows]
    chosen = (each for rule in allowing for pattern in rule.patterns for each in _choices_about(pattern, own))
    return Policy((*chosen, *allowing, *own.rules, *(rule for rule in rules if not rule.allows)))


def sending(added: Policy, secrets: Sequence[str]) -> Policy:
    """With these secrets as the credentials of its rules. No other rule lists them, so no other sends them."""
    return Policy(tuple(replace(rule, credentials=rule.credentials.union(secrets)) for rule in added.rules))


def _choices_about(added: HostPattern, own: Policy) -> Iterator[Rule]:
    """Each narrowed to what `added` matches. A rule for every name is a default, and no choice about this host."""
    for rule in own.rules:
        for pattern in rule.patterns:
            if pattern.matches_every_name or (both := _overlap(added, pattern)) is None:
                continue
            if rule != Rule(True, rule.patterns, rule.where, from_option=rule.from_option):
                yield replace(rule, patterns=(both,))
            if both == added:
                return


def _overlap(one: HostPattern, other: HostPattern) -> HostPattern | None:
    port = one.port or other.port
    if other.port not in (None, port):
        return None
    one, other = replace(one, port=port), replace(other, port=port)
    return other if one.covers(other) else one if other.covers(one) else None
