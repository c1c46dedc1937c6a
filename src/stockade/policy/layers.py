"""Finds the deciding rule within one policy. `EffectivePolicy` has a layer for the sandbox's policy, and one for the
ceiling.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from stockade.model.facts import Cause, Facts, RuleDenial
from stockade.model.record import Reason
from stockade.policy.calls import Call
from stockade.policy.decision import Decision
from stockade.policy.exceptions import excepting
from stockade.policy.hosts import Host
from stockade.policy.index import Index
from stockade.policy.operations import OperationRule
from stockade.policy.patterns import HostPattern, anchor_of
from stockade.policy.rules import HttpRule, Policy, Rule


class Match(NamedTuple):
    """A rule, and the one of its host patterns that matched."""

    rule: Rule
    pattern: HostPattern

    @property
    def name(self) -> str:
        return self.rule.name(self.pattern)


ByPort = dict[int | None, Match]
"""The deciding rule for each port that a rule names, and under None for all other ports."""


def at_port(table: ByPort, port: int | None) -> Match | None:
    return table.get(port) or table.get(None)


class Layer:
    """One policy, with its exceptions, indexed by host."""

    def __init__(self, policy: Policy, excepted: Iterable[Call] = (), *, is_ceiling: bool) -> None:
        self.is_ceiling = is_ceiling
        self.title = "the ceiling policy" if is_ceiling else "the policy"
        self._index = Index((p.anchor, Match(rule, p)) for rule in policy.rules for p in rule.patterns)
        self._excepted: dict[str, list[Call]] = {}
        # The widest first, so that a request's narrows no port's, and a lookup's neither.
        for call in sorted(excepted, key=lambda each: (each.port is None, each.method is not None)):
            self._excepted.setdefault(call.host, []).append(call)

    def as_written(self, host: Host) -> ByPort:
        found: ByPort = {}
        for match in self._index.candidates(anchor_of(host)):
            if match.rule.is_fallback and any(
                each.rule.allows and not each.rule.is_fallback for each in found.values()
            ):
                continue
            if match.pattern.matches_host(host):
                found.setdefault(match.pattern.port, match)
                if match.pattern.port is None:
                    break
        return found

    def by_port(self, host: Host) -> ByPort:
        """With the exceptions."""
        found = self.as_written(host)
        for call in self._excepted.get(host.text, ()):
            for port in (call.port,) if call.port else {None, *found}:
                before = at_port(found, port)
                rule = excepting(call, before.rule if before else None)
                found[port] = Match(rule, before.pattern if before and before.rule.allows else rule.patterns[0])
        return found

    def denial(
        self, reason: Reason, rule: str | None, detail: str, cause: Cause | None = None, name: str | None = None
    ) -> Decision:
        facts = Facts(denial=RuleDenial(self.is_ceiling, cause, name)) if self.is_ceiling or cause else None
        return Decision(False, reason, rule, detail=f"{self.title} {detail}", by_ceiling=self.is_ceiling, facts=facts)

    def foreign_credential_denial(self, match: Match) -> Decision:
        where = "a rule for this host" if match.rule.from_option else "this rule"
        fix = f"allows that only if {where} says `foreign-credentials: allow`"
        return self.denial(Reason.FOREIGN_CREDENTIAL, match.name, fix)

    def host_denial(self, match: Match | None, subject: object, cause: Cause | None = None) -> Decision:
        if match is None:
            return self.denial(Reason.NO_RULE, None, f"has no rule that allows {subject}")
        return quiet_if(match.rule, self.denial(Reason.RULE, match.name, f"denies {subject}", cause))


def quiet_if(rule: Rule | HttpRule | OperationRule, denial: Decision) -> Decision:
    if not rule.is_quiet:
        return denial
    said = (denial.facts and denial.facts.denial) or RuleDenial()
    return replace(denial, facts=Facts(denial=RuleDenial(said.by_ceiling, said.cause, quiet=True)))
