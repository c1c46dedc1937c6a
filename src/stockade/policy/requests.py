"""Judges a request by the rule that allows its host: by its method and path, and by what its body was found to mean."""

from dataclasses import dataclass, replace
from itertools import zip_longest

from stockade.model.bodies import BodyFacts, Language, ModelCall, NotReadYet, Operations
from stockade.model.errors import InvalidInput
from stockade.model.facts import Cause
from stockade.model.model_apis import Endpoint
from stockade.model.push import Push
from stockade.model.record import Reason
from stockade.model.text import quoted
from stockade.policy.calls import Call, Question
from stockade.policy.decision import Decision
from stockade.policy.git import GitRequest, GitRule, Objection, Service
from stockade.policy.hosts import Target
from stockade.policy.index import Index
from stockade.policy.layers import Layer, Match, quiet_if
from stockade.policy.models import ModelRule
from stockade.policy.operations import OperationRules, is_housekeeping
from stockade.policy.paths import RequestPath
from stockade.policy.rules import HttpRule

Reading = Endpoint | Language
"""As what a request's body must be read."""

_FEW_RULES = 12  # Trying this many in turn is quicker than looking them up.
_UNREAD_PUSH = Objection("allows a push only if it can read its refs")
_UNREAD = "allows a request to this path only once its body has been read for this rule"
_NO_RULE_FOR = {Language.GRAPHQL: Cause.NO_GRAPHQL_RULE, Language.MCP: Cause.NO_MCP_RULE}


@dataclass(frozen=True, slots=True)
class RequestRules:
    """One layer's rules for the requests to a target. The HTTP rules have their decisions made ahead."""

    layer: Layer
    match: Match
    target: Target
    allowed: Decision
    outcomes: tuple[tuple[HttpRule, Decision], ...]
    index: Index[tuple[HttpRule, Decision]] | None  # Of those, if they are many.
    otherwise: Decision
    git: tuple[GitRule, ...] | None
    looks_further: bool  # Than the HTTP rules.

    @classmethod
    def of(cls, layer: Layer, match: Match, target: Target, allowed: Decision) -> "RequestRules":
        def outcome(rule: HttpRule) -> Decision:
            if not rule.allows:
                return quiet_if(rule, _denial(layer, allowed, rule.name, "denies this request"))
            rated = allowed if rule.rate is None else replace(allowed, rates=(rule.rate,))
            return rated if layer.is_ceiling else replace(rated, rule=rule.name)

        outcomes = tuple((rule, outcome(rule)) for rule in match.rule.http or ())
        cause = Cause.NO_MODEL_ENDPOINT if match.rule.models else Cause.NO_HTTP_RULE
        otherwise = _denial(layer, allowed, match.name, "has no HTTP rule that allows this request", cause)
        if match.rule.otherwise:
            otherwise = replace(allowed, rule=match.rule.otherwise, credentials=frozenset())
        index = Index((each[0].path.loose_anchor, each) for each in outcomes) if len(outcomes) > _FEW_RULES else None
        looks_further = match.rule.git is not None or match.rule.judges_bodies
        return cls(layer, match, target, allowed, outcomes, index, otherwise, match.rule.git, looks_further)

    def decide(self, method: str, path: RequestPath, body: BodyFacts | None) -> Decision:
        """Its `questions`, `rates` and `lookups` are those of these rules alone. Raises InvalidInput."""
        decision = self.otherwise
        for rule, outcome in self.outcomes if self.index is None else self.index.candidates(*path.anchors):
            if rule.matches(method, path):
                decision = outcome if rule.ask_seconds is None else self._asking(rule, outcome, method, path)
                break
        if not self.looks_further or (not decision.allowed and decision is not self.otherwise):
            return decision
        further = self._decide_body(method, path, body)
        if further is None and self.git is not None and (request := GitRequest.of(method, path)):
            further = self._decide_git(request, body)
        if further is None or not further.allowed:
            return further or decision
        return replace(further, questions=decision.questions + further.questions, rates=decision.rates + further.rates)

    def reading(self, method: str, path: RequestPath) -> tuple[ModelRule | OperationRules, Reading] | None:
        for model in self.match.rule.models:
            if endpoint := model.endpoint_at(method, path):
                return model, endpoint
        return next(((each, each.language) for each in self.match.rule.operations if each.names(method, path)), None)

    def _decide_body(self, method: str, path: RequestPath, body: BodyFacts | None) -> Decision | None:
        """None if the request is for none of the endpoints whose bodies are judged."""
        if (found := self.reading(method, path)) is None:
            rule = self.match.rule
            if any(each.concerns(path) for each in rule.models) or any(each.concerns(path) for each in rule.operations):
                cause = "could reach an endpoint whose bodies are judged, in another spelling or with another method"
                raise InvalidInput(f"{method} {quoted(path.raw)} {cause}")
            return None
        match found[0], body:
            case _, NotReadYet():
                return self._allowed_by(self.match.name)
            case ModelRule() as model, ModelCall() as call:
                name = f"{model.where} {model}"
                if call.api is not model.api and call.models:  # Two APIs on one host list their models at one path.
                    return _denial(self.layer, self.allowed, name, _UNREAD)
                objection = model.objection(call)
                return _denial(self.layer, self.allowed, name, *objection) if objection else self._allowed_by(name)
            case OperationRules() as rules, Operations() as operations if rules.language is operations.language:
                return self._decide_operations(
                    rules, operations, Call(self.target.host.text, self.target.port, method, path.raw)
                )
        return _denial(self.layer, self.allowed, self.match.name, _UNREAD)

    def _decide_operations(self, rules: OperationRules, operations: Operations, call: Call) -> Decision:
        """One that is denied refuses the whole request, since a part of a body cannot be sent."""
        name, questions, rates = self.match.name, {}, []
        items = list(zip_longest(operations.items, operations.selections or ()))
        deciding = {each: rules.first_for(*each) for each in dict.fromkeys(items)}
        for operation, selection in items:
            if (rule := deciding[operation, selection]) is None:
                if is_housekeeping(operation):
                    continue
                if bounded := rules.first_for(operation):
                    words = f"allows {operation} {bounded.objection(selection)}"
                    return _denial(self.layer, self.allowed, bounded.name, words, Cause.GRAPHQL_BOUNDS, str(operation))
                words = f"has no `{rules.language}` rule that allows {operation}"
                return _denial(
                    self.layer, self.allowed, self.match.name, words, _NO_RULE_FOR[rules.language], str(operation)
                )
            if not rule.allows:
                return quiet_if(rule, _denial(self.layer, self.allowed, rule.name, f"denies {operation}"))
            if rule.ask_seconds is not None:
                asked = replace(call, operation=str(operation))
                questions[operation] = Question(asked, self.layer.is_ceiling, rule.name, rule.ask_seconds)
            name = rule.name
            rates += [rule.rate] if rule.rate else []
        lookups = tuple(
            filter(None, (rules.lookup_for(*each) for each, rule in deciding.items() if rule and rule.bounds))
        )
        return replace(self._allowed_by(name), questions=tuple(questions.values()), rates=tuple(rates), lookups=lookups)

    def _allowed_by(self, name: str) -> Decision:
        return self.allowed if self.layer.is_ceiling else replace(self.allowed, rule=name)

    def _asking(self, rule: HttpRule, outcome: Decision, method: str, path: RequestPath) -> Decision:
        call = Call(self.target.host.text, self.target.port, method, path.raw)
        return replace(outcome, questions=(Question(call, self.layer.is_ceiling, rule.name, rule.ask_seconds or 0),))

    def _decide_git(self, request: GitRequest, body: BodyFacts | None) -> Decision | None:
        rule = next((each for each in self.git or () if each.concerns(request.repo)), None)
        name = f"{rule.where} {rule}" if rule else self.match.name
        objection = None
        if rule is None or not rule.names(request.repo):
            if request.service is Service.FILE or self.otherwise.allowed:
                return None
            objection = Objection("has no git rule for this repository", Cause.NO_GIT_RULE)
        elif request.service is Service.PUSH and not isinstance(body, NotReadYet):
            objection = rule.objection(body) if isinstance(body, Push) else _UNREAD_PUSH
        if objection:
            return _denial(self.layer, self.allowed, name, *objection)
        return self._allowed_by(name)


def _denial(
    layer: Layer, allowed: Decision, rule: str, detail: str, cause: Cause | None = None, name: str | None = None
) -> Decision:
    denial = layer.denial(Reason.HTTP_RULE, rule, detail, cause, name)
    return replace(denial, transport=allowed.transport, has_http_rules=True)
