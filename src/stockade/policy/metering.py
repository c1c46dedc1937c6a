"""What a proxy tells the server about the calls that rates and budgets count. The server keeps the counts, so that they
hold across workers, gateways and restarts."""

from dataclasses import dataclass

from stockade.model.usage import TokenUsage
from stockade.policy.rates import Rate


@dataclass(frozen=True, slots=True)
class Reservation:
    """A model call that is about to leave under a budget, and the most that it could use."""

    id: str
    budget: int
    most: TokenUsage


@dataclass(frozen=True, slots=True)
class Spending:
    """What a call has used. It ends that call's reservation, if there is one."""

    id: str
    usage: TokenUsage


Admission = tuple[Rate, ...] | Reservation
"""The server answers with None if the call may leave. Else, for rates, with the index of the one that refuses it and
the seconds until that has room; and for a reservation, with the tokens that are spent."""
