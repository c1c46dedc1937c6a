"""The effective policy: a sandbox's own policy under the ceiling. A call needs both to allow it."""

import hashlib
import json
from dataclasses import dataclass, replace
from typing import NamedTuple

from stockade.model.errors import InvalidInput
from stockade.model.record import Reason, Transport
from stockade.policy.decision import Decision
from stockade.policy.guard import forms_of
from stockade.policy.hosts import Address, Host, Target
from stockade.policy.index import Index
from stockade.policy.paths import RequestPath
from stockade.policy.patterns import HostPattern, anchor_of
from stockade.policy.rules import HttpRule, Policy, Rule

CACHED_TARGETS = 256  # More than an honest job calls; an agent that invents names only empties it.


class _Match(NamedTuple):
    rule: Rule
    pattern: HostPattern


_ByPort = dict[int | None, _Match]
"""The deciding rule for each port that a rule names, and under None for all other ports."""


class _Layer:
    """One policy, indexed by host."""

    def __init__(self, policy: Policy, *, is_ceiling: bool) -> None:
        self.is_ceiling = is_ceiling
        self.title = "the ceiling policy" if is_ceiling else "the policy"
        self._index = Index((p.anchor, _Match(rule, p)) for rule in policy.rules for p in rule.patterns)

    def by_port(self, host: Host) -> _ByPort:
        found: _ByPort = {}
        for match in self._index.candidates(anchor_of(host)):
            if match.pattern.matches_host(host):
                found.setdefault(match.pattern.port, match)
                if match.pattern.port is None:
                    break
        return found

    def denial(self, reason: Reason, rule: str | None, detail: str) -> Decision:
        return Decision(False, reason, rule, detail=f"{self.title} {detail}", by_ceiling=self.is_ceiling)

    def host_denial(self, match: _Match | None, subject: object) -> Decision:
        if match is None:
            return self.denial(Reason.NO_RULE, None, f"has no rule that allows {subject}")
        return self.denial(Reason.RULE, match.rule.name(match.pattern), f"denies {subject}")


@dataclass(frozen=True, slots=True)
class _HttpRules:
    """One layer's HTTP rules for a target, each with its decision made ahead."""

    outcomes: tuple[tuple[HttpRule, Decision], ...]
    otherwise: Decision

    @classmethod
    def of(cls, layer: _Layer, match: _Match, allowed: Decision) -> "_HttpRules":
        def outcome(rule: HttpRule) -> Decision:
            name = f"{rule.where} {rule}"
            if not rule.allows:
                return denial(name, "denies this request")
            return allowed if layer.is_ceiling else replace(allowed, rule=name)

        def denial(name: str, detail: str) -> Decision:
            refused = layer.denial(Reason.HTTP_RULE, name, detail)
            return replace(refused, transport=allowed.transport, has_http_rules=True)

        otherwise = denial(match.rule.name(match.pattern), "has no HTTP rule that allows this request")
        return cls(tuple((rule, outcome(rule)) for rule in match.rule.http or ()), otherwise)

    def decide(self, method: str, path: RequestPath) -> Decision:
        for rule, decision in self.outcomes:
            if rule.matches(method, path):
                return decision
        return self.otherwise


class _Route(NamedTuple):
    decision: Decision
    http: tuple[_HttpRules, ...] = ()


class EffectivePolicy:
    """Never changes: a new policy is a new object, so no cached decision outlives its rules."""

    def __init__(self, policy: Policy, ceiling: Policy | None = None) -> None:
        self.digest = _digest([_meaning(policy), None if ceiling is None else _meaning(ceiling)])
        # The ceiling goes first: where both refuse, its denial is the one that the user cannot lift.
        above = [] if ceiling is None else [_Layer(ceiling, is_ceiling=True)]
        self._layers = (*above, _Layer(policy, is_ceiling=False))
        self._refusal: Decision | None = None
        self._routes: dict[tuple[str, int], _Route] = {}

    @classmethod
    def refusing(cls, reason: Reason, detail: str) -> "EffectivePolicy":
        """Refuses everything: in a halt, or in place of a policy that could not be read."""
        effective = cls(Policy.EMPTY)
        effective.digest = _digest(reason)
        effective._refusal = Decision.refusal(reason, detail)
        return effective

    def decide_lookup(self, host: Host) -> Decision:
        """Allowed if some port of the host is."""
        decisions = self._on_each_port(host)
        return next((decision for decision in decisions if decision.allowed), decisions[0])

    def takes_any_bytes(self, host: Host) -> bool:
        """On some port."""
        return any(decision.any_bytes for decision in self._on_each_port(host))

    def _on_each_port(self, host: Host) -> list[Decision]:
        tables = [layer.by_port(host) for layer in self._layers]
        ports = dict.fromkeys([None, *(port for table in tables for port in table)])
        return [self._combine([_at(table, port) for table in tables], host) for port in ports]

    def decide(self, target: Target) -> Decision:
        return self._route(target).decision

    def decide_address(self, address: Address, port: int | None) -> Decision | None:
        """The denial of an address that an allowed name resolved to. Without a port: of all its ports."""
        if self._refusal is not None:
            return self._refusal
        for host in dict.fromkeys(map(Host.of, forms_of(address))):
            for layer in self._layers:
                table = layer.by_port(host)
                if port is None and any(match.rule.allows for match in table.values()):
                    continue
                if (match := _at(table, port)) is not None and not match.rule.allows:
                    return layer.host_denial(match, f"the address {host}")
        return None

    def decide_request(self, target: Target, method: str, path: str) -> Decision:
        """`path` is as it was sent, without the query. It is read only where HTTP rules apply."""
        decision, layers = self._route(target)
        if not layers:
            return decision
        try:
            parsed = RequestPath.parse(path)
        except InvalidInput as error:
            return Decision.refusal(Reason.MALFORMED, str(error))
        for http in layers:
            decision = http.decide(method, parsed)
            if not decision.allowed:
                break
        return decision

    def _route(self, target: Target) -> _Route:
        key = (target.host.text, target.port)
        route = self._routes.get(key)
        if route is None:
            if len(self._routes) >= CACHED_TARGETS:
                self._routes.clear()
            route = self._routes[key] = self._find_route(target)
        return route

    def _find_route(self, target: Target) -> _Route:
        matches = [_at(layer.by_port(target.host), target.port) for layer in self._layers]
        decision = self._combine(matches, target)
        if not decision.allowed:
            return _Route(decision)
        address = target.host.address
        if address is not None and (denial := self.decide_address(address, target.port)):
            return _Route(denial)
        http = (
            _HttpRules.of(layer, match, decision)
            for layer, match in zip(self._layers, matches, strict=True)
            if match is not None and match.rule.http is not None
        )
        return _Route(decision, tuple(http))

    def _combine(self, matches: list[_Match | None], subject: Host | Target) -> Decision:
        """One decision from each layer's deciding rule."""
        if self._refusal is not None:
            return self._refusal
        allowing = []
        for layer, match in zip(self._layers, matches, strict=True):
            if match is None or not match.rule.allows:
                return layer.host_denial(match, subject)
            allowing.append(match)
        own = allowing[-1]
        direct = all(match.rule.transport is Transport.DIRECT for match in allowing)
        return Decision(
            allowed=True,
            reason=Reason.RULE,
            rule=own.rule.name(own.pattern),
            transport=Transport.DIRECT if direct else Transport.UPSTREAM,
            credentials=own.rule.credentials,
            has_http_rules=any(match.rule.http is not None for match in allowing),
            any_bytes=all(match.rule.any_bytes for match in allowing),
        )


def _at(table: _ByPort, port: int | None) -> _Match | None:
    return table.get(port) or table.get(None)


def _meaning(policy: Policy) -> list[object]:
    """The rules without their places, spellings and the order of lists in which order means nothing."""
    return [
        [
            rule.allows,
            sorted(set(map(str, rule.patterns))),
            "tcp" if rule.any_bytes else rule.transport,
            sorted(rule.credentials),
            None if rule.http is None else list(map(str, rule.http)),
        ]
        for rule in policy.rules
    ]


def _digest(meaning: object) -> str:
    return hashlib.sha256(json.dumps(meaning).encode()).hexdigest()[:16]
