"""The result of judging one call against a policy, on which the proxy acts."""

from dataclasses import dataclass, field

from stockade.model.facts import Facts
from stockade.model.record import Reason, Transport
from stockade.policy.calls import Question
from stockade.policy.field_bounds import Lookup
from stockade.policy.rates import Rate


@dataclass(frozen=True, slots=True)
class Decision:
    """A verdict with its reason and rule. The 403 body and the audit record are both made from it."""

    allowed: bool
    reason: Reason
    rule: str | None = None
    transport: Transport | None = None
    credentials: frozenset[str] = frozenset()
    detail: str | None = None
    has_http_rules: bool = False
    any_bytes: bool = False  # `protocol: tcp`: nothing is read, not even the opening.
    by_ceiling: bool = False  # The ceiling refused, so no change to the sandbox's own policy would help.
    questions: tuple[Question, ...] = ()  # It is allowed, but nothing leaves until a person has said yes to each.
    may_ask: bool = False  # About the host or some of its requests, so its name is not looked up ahead.
    actor: str | None = None  # Who answered.
    facts: Facts | None = None  # For its record.
    rates: tuple[Rate, ...] = ()  # Those that the call counts against, each as often as it does.
    lookups: tuple[Lookup, ...] = ()  # What its GraphQL server must confirm before it leaves.
    budget: int | None = None  # The tokens past which the sandbox gets no more from this host's models.
    retry_after: int | None = None  # Seconds, in a denial by a rate.
    # What a request gets for a key that is not the sandbox's, on a credential's host. None where the rules allow one.
    foreign_credential_denial: "Decision | None" = field(default=None, compare=False, repr=False)

    @classmethod
    def refusal(cls, reason: Reason, detail: str) -> "Decision":
        return cls(False, reason, detail=detail)

    def describe(self) -> str:
        if self.questions:
            return "held for an answer " + " and ".join(f"[{each.rule}]" for each in self.questions)
        line = f"{'allowed' if self.allowed else 'denied'} ({self.reason})"
        if self.detail:
            line += f": {self.detail}"
        if self.rule:
            line += f" [{self.rule}]"
        return " ".join(line.split())
