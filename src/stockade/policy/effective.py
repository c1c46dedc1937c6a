"""Judges lookups, connections and requests, for the proxy and for `stockade policy`.

The effective policy is a sandbox's own policy under the install's ceiling. A call needs both to allow it.
"""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from stockade.model.bodies import BodyFacts
from stockade.model.errors import InvalidInput
from stockade.model.facts import Cause, Facts
from stockade.model.record import Reason, Transport
from stockade.policy.calls import Call, Question
from stockade.policy.decision import Decision
from stockade.policy.guard import reachable_addresses
from stockade.policy.hosts import Address, Host, Target
from stockade.policy.layers import Layer, Match, at_port
from stockade.policy.operations import OperationRule
from stockade.policy.paths import RequestPath
from stockade.policy.requests import Reading, RequestRules
from stockade.policy.rules import HttpRule, Policy, Rule

CACHED_TARGETS = 256  # More than an honest job calls; an agent that invents names only empties it.


class _Route(NamedTuple):
    """What is cached for one host and port: the decision, and the rules that judge its requests."""

    decision: Decision
    rules: tuple[RequestRules, ...] = ()


class EffectivePolicy:
    """A sandbox's policy and the ceiling together. Immutable, so that no cached decision outlives its rules."""

    def __init__(
        self,
        policy: Policy,
        ceiling: Policy | None = None,
        excepted: Sequence[Call] = (),
        approved: Sequence[Question] = (),
    ) -> None:
        """`excepted` calls pass whatever `policy` says. `approved` questions are not asked, and lift no denial."""
        answers = [*map(str, excepted), *([str(each.call), each.by_ceiling] for each in approved)]
        self.digest = _digest([_meaning(policy), None if ceiling is None else _meaning(ceiling), *answers])
        # The ceiling goes first: where both refuse, its denial is the one that the user cannot lift.
        above = [] if ceiling is None else [Layer(ceiling, is_ceiling=True)]
        self._layers = (*above, Layer(policy, excepted, is_ceiling=False))
        self._ceiling = ceiling
        self.has_model_rules = any(rule.models for each in (policy, ceiling or Policy.EMPTY) for rule in each.rules)
        models = (model for each in (policy, ceiling or Policy.EMPTY) for rule in each.rules for model in rule.models)
        self.least_budget = min((each.budget for each in models if each.budget), default=None)
        self._excepted, self._approved = frozenset(excepted), frozenset(approved)
        self._refusal: Decision | None = None
        self._routes: dict[tuple[str, int], _Route] = {}

    @classmethod
    def refusing(cls, reason: Reason, detail: str) -> "EffectivePolicy":
        """Refuses everything: in a halt, or in place of a policy that could not be read."""
        effective = cls(Policy.EMPTY)
        effective.digest = _digest(reason)
        effective._refusal = Decision.refusal(reason, detail)
        return effective

    def ceiling_alone(self) -> "EffectivePolicy | None":
        """To learn which of its rules lets a call through, which a decision does not say."""
        return None if self._ceiling is None else EffectivePolicy(self._ceiling)

    def decide_lookup(self, host: Host) -> Decision:
        """Allowed if some port of the host is. `may_ask`, if each such port may."""
        return min(self._on_each_port(host), key=lambda decision: (not decision.allowed, decision.may_ask))

    def takes_any_bytes(self, host: Host) -> bool:
        """On some port."""
        return any(decision.any_bytes for decision in self._on_each_port(host))

    def _on_each_port(self, host: Host) -> list[Decision]:
        tables = [layer.by_port(host) for layer in self._layers]
        ports = dict.fromkeys([None, *(port for table in tables for port in table)])
        return [self._combine([at_port(table, port) for table in tables], host, port) for port in ports]

    def decide(self, target: Target) -> Decision:
        return self._route(target).decision

    def decide_address(self, address: Address, port: int | None, called: Host | None = None) -> Decision | None:
        """The denial of an address that an allowed name resolved to. Without a port: of all its ports.

        An exception for the address counts only if that is what was `called`.
        """
        if self._refusal is not None:
            return self._refusal
        for host in dict.fromkeys(map(Host.of, reachable_addresses(address))):
            for layer in self._layers:
                table = layer.by_port(host) if host == called else layer.as_written(host)
                if port is None and any(match.rule.allows for match in table.values()):
                    continue
                if (match := at_port(table, port)) is not None and not match.rule.allows:
                    return layer.host_denial(match, f"the address {host}", Cause.ADDRESS)
        return None

    def decide_request(self, target: Target, method: str, path: str, body: BodyFacts | None = None) -> Decision:
        """`path` is as it was sent, without the query. It is read only where rules for requests apply."""
        decision, layers = self._route(target)
        questions = decision.questions
        if layers:
            rates, lookups = decision.rates, decision.lookups
            try:
                parsed = RequestPath.parse(path)
                for rules in layers:
                    decision = rules.decide(method, parsed, body)
                    if not decision.allowed:
                        return decision
                    questions += decision.questions
                    rates += decision.rates
                    lookups += decision.lookups
            except InvalidInput as error:
                return Decision.refusal(Reason.MALFORMED, str(error))
            if rates or lookups:
                decision = replace(decision, rates=rates, lookups=lookups)
        if not questions:
            return decision
        if Call(target.host.text, target.port, method, path) in self._excepted:
            questions = tuple(each for each in questions if each.by_ceiling or each.call.operation)
            decision = replace(decision, has_http_rules=True)  # So no field may name another method or path.
        return self._asking(decision, questions)

    def judges_bodies(self, target: Target) -> bool:
        return any(each.match.rule.judges_bodies for each in self._route(target).rules)

    def reading(self, target: Target, method: str, path: str) -> Reading | None:
        """As what a rule needs this request's body to be read. A layer that needs another reading denies it."""
        try:
            parsed = RequestPath.parse(path)
        except InvalidInput:
            return None
        return next((found[1] for each in self._route(target).rules if (found := each.reading(method, parsed))), None)

    def _asking(self, decision: Decision, questions: Sequence[Question]) -> Decision:
        """The owner's questions come first, so that no admin is asked about what the owner refuses."""
        unanswered = sorted((each for each in questions if each not in self._approved), key=lambda q: q.by_ceiling)
        return replace(decision, reason=Reason.APPROVAL, questions=tuple(unanswered))

    def _route(self, target: Target) -> _Route:
        key = (target.host.text, target.port)
        route = self._routes.get(key)
        if route is None:
            if len(self._routes) >= CACHED_TARGETS:
                self._routes.clear()
            route = self._routes[key] = self._find_route(target)
        return route

    def _find_route(self, target: Target) -> _Route:
        matches = [at_port(layer.by_port(target.host), target.port) for layer in self._layers]
        decision = self._combine(matches, target.host, target.port)
        if not decision.allowed:
            return _Route(decision)
        address = target.host.address
        if address is not None and (denial := self.decide_address(address, target.port, target.host)):
            return _Route(denial)
        rules = (
            RequestRules.of(layer, match, target, replace(decision, questions=(), rates=()))
            for layer, match in zip(self._layers, matches, strict=True)
            if match is not None and match.rule.judges_requests
        )
        return _Route(decision, tuple(rules))

    def _combine(self, matches: list[Match | None], host: Host, port: int | None) -> Decision:
        """One decision from each layer's deciding rule."""
        if self._refusal is not None:
            return self._refusal
        allowing, questions, foreign_denial = [], [], None
        for layer, match in zip(self._layers, matches, strict=True):
            if match is None or not match.rule.allows:
                return layer.host_denial(match, host if port is None else Target(host, port))
            allowing.append(match.rule)
            if not match.rule.allows_foreign_credentials:
                foreign_denial = foreign_denial or layer.foreign_credential_denial(match)
            if match.rule.ask_seconds is not None:
                questions.append(Question(Call(host.text, port), layer.is_ceiling, match.name, match.rule.ask_seconds))
        assert match is not None
        direct = all(rule.transport is Transport.DIRECT for rule in allowing)
        any_bytes = all(rule.any_bytes for rule in allowing)
        decision = Decision(
            allowed=True,
            reason=Reason.RULE,
            rule=match.name,
            transport=Transport.DIRECT if direct else Transport.UPSTREAM,
            credentials=match.rule.credentials,
            detail="protocol: tcp" if any_bytes else None,
            facts=Facts(tcp=True) if any_bytes else None,
            has_http_rules=any(rule.judges_requests for rule in allowing),
            any_bytes=any_bytes,
            may_ask=bool(questions) or any(rule.asks_about_requests for rule in allowing),
            foreign_credential_denial=foreign_denial,
            rates=tuple(rule.rate for rule in allowing if rule.rate),
            budget=min((each.budget for rule in allowing for each in rule.models if each.budget), default=None),
        )
        return self._asking(decision, questions) if questions else decision


def _meaning(policy: Policy) -> list[object]:
    """The rules without their places, spellings and the order of lists in which order means nothing."""
    return list(map(_meaning_of_rule, policy.rules))


def _meaning_of_rule(rule: Rule) -> list[object]:
    return [
        rule.allows,
        rule.ask_seconds,
        sorted(set(map(str, rule.patterns))),
        "tcp" if rule.any_bytes else rule.transport,
        sorted(rule.credentials),
        None if rule.http is None else list(map(_meaning_of_entry, rule.http)),
        [[str(each), sorted(each.push), sorted(each.delete), sorted(each.options)] for each in rule.git or ()],
        *["foreign-credentials"] * rule.allows_foreign_credentials,
        *["fallback"] * rule.is_fallback,
        *["quiet"] * rule.is_quiet,
        *["otherwise"] * bool(rule.otherwise),
        *([each.api, each.paths, each.models, each.tools, each.budget] for each in rule.models),
        *([each.language, each.paths, *map(_meaning_of_entry, each.rules)] for each in rule.operations),
        *[str(rule.rate)] * bool(rule.rate),
    ]


def _meaning_of_entry(entry: HttpRule | OperationRule) -> list[object]:
    bounds = entry.bounds.meaning if isinstance(entry, OperationRule) and entry.bounds else []
    return [str(entry), entry.ask_seconds, *["quiet"] * entry.is_quiet, *[str(entry.rate)] * bool(entry.rate), *bounds]


def _digest(meaning: object) -> str:
    return hashlib.sha256(json.dumps(meaning).encode()).hexdigest()[:16]
