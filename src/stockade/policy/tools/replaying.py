"""`stockade policy replay`: finds the recorded calls that another policy would decide differently."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, replace

from stockade.model.bodies import NOT_READ_YET
from stockade.model.facts import Cause
from stockade.model.record import Reason
from stockade.policy.decision import Decision
from stockade.policy.effective import EffectivePolicy
from stockade.policy.hosts import Host, Target
from stockade.policy.tools.recorded import Recorded
from stockade.policy.trials import Outcome, Trial

_BY_RULES = (Reason.RULE, Reason.NO_RULE, Reason.HTTP_RULE, Reason.APPROVAL)


@dataclass(frozen=True, slots=True)
class Difference:
    """A call whose verdict would change."""

    call: str
    was: Outcome
    now: Outcome
    rule: str | None
    detail: str | None
    count: int


def differences(calls: Iterable[Recorded], policy: EffectivePolicy, stored: Container[str]) -> list[Difference]:
    """`stored` are the credentials that only a rule can grant."""
    counts: dict[Difference, int] = {}
    for each in filter(_depends_on_rules, calls):
        decision = replace(each.trial, body=each.trial.body or NOT_READ_YET).decide(policy)
        was, now = Outcome.ALLOW if each.allowed else Outcome.DENY, Outcome.of(decision)
        if each.reason is Reason.APPROVAL and now is Outcome.ASK:
            continue
        change = _change(each, decision, stored) if each.allowed and decision.allowed else None
        if decision.allowed and _lacks_its_body(each.trial, policy):
            change = "the record does not say what its body held, which these rules would judge"
        if was is not now or change:
            rule = decision.questions[0].rule if decision.questions else decision.rule
            key = Difference(str(each.trial), was, now, rule, change or decision.detail, 0)
            counts[key] = counts.get(key, 0) + each.count
    return [replace(each, count=count) for each, count in counts.items()]


def _depends_on_rules(recorded: Recorded) -> bool:
    """A record keeps neither a name's addresses nor GraphQL's arguments, so such a denial cannot be judged again."""
    cause = recorded.facts.denial and recorded.facts.denial.cause
    by_address = cause is Cause.ADDRESS and Host.parse(recorded.trial.call.host).address is None
    return recorded.reason in _BY_RULES and not by_address and cause is not Cause.GRAPHQL_BOUNDS


def _lacks_its_body(trial: Trial, policy: EffectivePolicy) -> bool:
    call = trial.call
    if trial.body is not None or call.method != "POST" or call.port is None or call.path is None:
        return False
    return policy.reading(Target(Host.parse(call.host), call.port), call.method, call.path) is not None


def _change(recorded: Recorded, decision: Decision, stored: Container[str]) -> str | None:
    if recorded.transport not in (None, decision.transport):
        return f"its transport becomes {decision.transport}"
    lost = sorted(name for name in recorded.credentials - decision.credentials if name in stored)
    return f"it goes without {', '.join(lost)}" if lost else None
