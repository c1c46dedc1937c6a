"""Finds shadowed rules, which never decide because an earlier one matches all that they do. The
loader warns of them.
"""

import re
from collections.abc import Iterator
from itertools import islice

from stockade.policy.git import GitRule
from stockade.policy.index import Index
from stockade.policy.operations import OperationRule
from stockade.policy.rules import HttpRule, Policy

RULES_COMPARED = 200  # For each rule. Only a contrived file has more candidates, and would take minutes.
_IN_A_SET = re.compile(r":\d+ [a-z]+:\d+\Z")  # An included entry is there to be overridden, and cannot be removed.


def hidden_rules(policy: Policy) -> Iterator[str]:
    index = Index((p.anchor, (rule, p)) for rule in policy.rules for p in rule.patterns)
    for rule in policy.rules:
        for pattern in rule.patterns:
            for earlier, wider in islice(index.candidates(pattern.anchor), RULES_COMPARED):
                if earlier is rule:
                    break
                if wider.covers(pattern):
                    yield _warning(rule.where, str(pattern), earlier.name(wider))
                    break
        yield from _hidden_http_rules(tuple(each for each in rule.http or () if not _IN_A_SET.search(each.where)))
        yield from _hidden_git_rules(rule.git or ())
        for listed in rule.operations:
            yield from _hidden_operation_rules(tuple(each for each in listed.rules if not _IN_A_SET.search(each.where)))


def _hidden_http_rules(rules: tuple[HttpRule, ...]) -> Iterator[str]:
    index = Index((rule.path.anchor, rule) for rule in rules)
    for rule in rules:
        for earlier in islice(index.candidates(rule.path.anchor), RULES_COMPARED):
            if earlier is rule:
                break
            if earlier.covers(rule):
                yield _warning(rule.where, f"`{rule}`", earlier.name)
                break


def _hidden_git_rules(rules: tuple[GitRule, ...]) -> Iterator[str]:
    for at, rule in enumerate(rules):
        if earlier := next((each for each in rules[: min(at, RULES_COMPARED)] if each.repo.covers(rule.repo)), None):
            yield _warning(rule.where, f"`{rule}`", f"{earlier.where} {earlier}")


def _hidden_operation_rules(rules: tuple[OperationRule, ...]) -> Iterator[str]:
    for at, rule in enumerate(rules):
        unbounded = (each for each in rules[: min(at, RULES_COMPARED)] if each.bounds is None)
        if earlier := next((each for each in unbounded if each.matches(rule.pattern)), None):
            yield _warning(rule.where, f"`{rule}`", earlier.name)


def _warning(where: str, hidden: str, earlier: str) -> str:
    return f"{where}: {hidden} is hidden by an earlier rule ({earlier}); move it above that one, or remove it"
