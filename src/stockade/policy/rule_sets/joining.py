"""Makes one rule of all that a policy's includes say about a host, since only the first rule for a host decides."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from stockade.policy.operations import OperationRule
from stockade.policy.rules import HttpRule, Rule


class Included(NamedTuple):
    """One rule of a set, with the entries that the policy has added to it."""

    rule: Rule
    http: tuple[HttpRule, ...] = ()
    graphql: tuple[OperationRule, ...] = ()


def joined(rules: Iterable[Rule | Included]) -> Iterator[Rule]:
    """Each stands where its first part did. Parts with other credentials stay apart, and the later is then hidden."""
    groups: dict[object, list[Included]] = {}
    ordered: list[Rule | list[Included]] = []
    for each in rules:
        if isinstance(each, Rule):
            ordered.append(each)
            continue
        if not (group := groups.setdefault((each.rule.patterns, each.rule.credentials), [])):
            ordered.append(group)
        group.append(each)
    return (each if isinstance(each, Rule) else _one_of(each) for each in ordered)


def _one_of(parts: list[Included]) -> Rule:
    """The policy's own entries come first, so that its `deny` narrows the sets."""
    rules = [each.rule for each in parts]
    listed = [each for rule in rules for each in rule.operations]
    graphql = (*(x for each in parts for x in each.graphql), *(x for each in listed for x in each.rules))
    return replace(
        rules[0],
        http=(*(x for each in parts for x in each.http), *(x for each in rules for x in each.http or ())),
        git=tuple(x for each in rules for x in each.git or ()) or None,
        operations=tuple(replace(each, rules=graphql) for each in listed[:1]),
    )
