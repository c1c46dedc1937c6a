"""Builds the output of `stockade policy explain`, for the command and the API."""

import re
from dataclasses import dataclass
from typing import Literal

from stockade.model.record import Reason, Transport
from stockade.policy.effective import EffectivePolicy
from stockade.policy.hosts import Host, Target
from stockade.policy.trials import Outcome, Trial

_LINE = re.compile(r":([0-9]+) (?:[a-z]+:[0-9]+ )?(?:allow|deny|ask|repo|model) ")  # Of an included rule: the include.


@dataclass(frozen=True, slots=True)
class Explanation:
    """The decision about one call, with the rule and the layer that made it."""

    call: str
    verdict: Outcome
    reason: Reason
    rule: str | None
    line: int | None
    layer: Literal["policy", "ceiling"] | None  # None if the call is refused under any rules.
    detail: str | None
    transport: Transport | None
    credentials: list[str]
    ceiling_rule: str | None  # The one that lets it through.
    rates: list[str]  # Those that it counts against.
    budget: int | None
    judges_bodies: bool  # The host has `model`, `graphql` or `mcp` rules.

    @classmethod
    def of(cls, trial: Trial, policy: EffectivePolicy) -> "Explanation":
        decision, ceiling = trial.decide(policy), policy.ceiling_alone()
        deciding = decision.questions[0] if decision.questions else decision
        line = _LINE.search(deciding.rule or "")
        port = trial.call.port
        is_by_rules = deciding.rule is not None or decision.reason is Reason.NO_RULE
        return cls(
            str(trial),
            Outcome.of(decision),
            decision.reason,
            deciding.rule,
            int(line[1]) if line else None,
            None if not is_by_rules else "ceiling" if deciding.by_ceiling else "policy",
            decision.detail,
            decision.transport if decision.allowed else None,
            sorted(decision.credentials),
            trial.decide(ceiling).rule if ceiling and decision.allowed and not deciding.by_ceiling else None,
            [f"{each} [{each.where}]" for each in dict.fromkeys(decision.rates)],
            decision.budget,
            port is not None and policy.judges_bodies(Target(Host.parse(trial.call.host), port)),
        )
