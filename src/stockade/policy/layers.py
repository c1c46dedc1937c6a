"""Finds the deciding rule within one policy. `EffectivePolicy` has a layer for the sandbox's policy, and one for the
ceiling.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from stockade.model.facts import Cause, Facts, RuleDenial
from stockade.model.push import Push
from stockade.model.record import Reason
from stockade.policy.calls import Call, Question
from stockade.policy.decision import Decision
from stockade.policy.exceptions import excepting
from stockade.policy.git import GitRequest, GitRule, Objection, Service
from stockade.policy.hosts import Host, Target
from stockade.policy.index import Index
from stockade.policy.paths import RequestPath
from stockade.policy.patterns import HostPattern, anchor_of
from stockade.policy.rules import HttpRule, Policy, Rule

_FEW_RULES = 12  # Trying this many in turn is quicker than looking them up.
_UNREAD_PUSH = Objection("allows a push only if it can read its refs")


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
        return _quiet_if(match.rule, self.denial(Reason.RULE, match.name, f"denies {subject}", cause))


@dataclass(frozen=True, slots=True)
class RequestRules:
    """One layer's HTTP and git rules for a target. The HTTP rules have their decisions made ahead."""

    layer: Layer
    match: Match
    target: Target
    allowed: Decision
    outcomes: tuple[tuple[HttpRule, Decision], ...]
    index: Index[tuple[HttpRule, Decision]] | None  # Of those, if they are many.
    otherwise: Decision
    git: tuple[GitRule, ...] | None

    @classmethod
    def of(cls, layer: Layer, match: Match, target: Target, allowed: Decision) -> "RequestRules":
        def outcome(rule: HttpRule) -> Decision:
            if not rule.allows:
                return _quiet_if(rule, _denial(layer, allowed, rule.name, "denies this request"))
            return allowed if layer.is_ceiling else replace(allowed, rule=rule.name)

        outcomes = tuple((rule, outcome(rule)) for rule in match.rule.http or ())
        otherwise = _denial(layer, allowed, match.name, "has no HTTP rule that allows this request", Cause.NO_HTTP_RULE)
        if match.rule.otherwise:
            otherwise = replace(allowed, rule=match.rule.otherwise, credentials=frozenset())
        index = Index((each[0].path.loose_anchor, each) for each in outcomes) if len(outcomes) > _FEW_RULES else None
        return cls(layer, match, target, allowed, outcomes, index, otherwise, match.rule.git)

    def decide(self, method: str, path: RequestPath, push: Push | None) -> Decision:
        """Its `questions` are those of these rules alone. Raises InvalidInput."""
        decision = self.otherwise
        for rule, outcome in self.outcomes if self.index is None else self.index.candidates(*path.anchors):
            if rule.matches(method, path):
                decision = outcome if rule.ask_seconds is None else self._asking(rule, outcome, method, path)
                break
        if self.git is None or (not decision.allowed and decision is not self.otherwise):
            return decision
        request = GitRequest.of(method, path)
        by_git = self._decide_git(request, push) if request else None
        if by_git is None:
            return decision
        return replace(by_git, questions=decision.questions) if by_git.allowed else by_git

    def _asking(self, rule: HttpRule, outcome: Decision, method: str, path: RequestPath) -> Decision:
        call = Call(self.target.host.text, self.target.port, method, path.raw)
        return replace(outcome, questions=(Question(call, self.layer.is_ceiling, rule.name, rule.ask_seconds or 0),))

    def _decide_git(self, request: GitRequest, push: Push | None) -> Decision | None:
        rule = next((each for each in self.git or () if each.concerns(request.repo)), None)
        name = f"{rule.where} {rule}" if rule else self.match.name
        objection = None
        if rule is None or not rule.names(request.repo):
            if request.service is Service.FILE or self.otherwise.allowed:
                return None
            objection = Objection("has no git rule for this repository", Cause.NO_GIT_RULE)
        elif request.service is Service.PUSH:
            objection = _UNREAD_PUSH if push is None else rule.objection(push)
        if objection:
            return _denial(self.layer, self.allowed, name, *objection)
        return self.allowed if self.layer.is_ceiling else replace(self.allowed, rule=name)


def _denial(
    layer: Layer, allowed: Decision, rule: str, detail: str, cause: Cause | None = None, name: str | None = None
) -> Decision:
    denial = layer.denial(Reason.HTTP_RULE, rule, detail, cause, name)
    return replace(denial, transport=allowed.transport, has_http_rules=True)


def _quiet_if(rule: Rule | HttpRule, denial: Decision) -> Decision:
    if not rule.is_quiet:
        return denial
    said = (denial.facts and denial.facts.denial) or RuleDenial()
    return replace(denial, facts=Facts(denial=RuleDenial(said.by_ceiling, said.cause, quiet=True)))
