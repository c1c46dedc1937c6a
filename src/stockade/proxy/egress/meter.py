"""Asks the server whether a call is within its rates and its budget, and tells it what a model call has used."""

import asyncio
import dataclasses
import logging
import math
import time
from collections.abc import Awaitable, Callable
from typing import Any

from stockade.model.errors import Unavailable
from stockade.model.record import Reason
from stockade.policy.decision import Decision
from stockade.policy.metering import Reservation, Spending
from stockade.policy.rates import Rate
from stockade.proxy.egress.failures import Refused

log = logging.getLogger(__name__)

ServerCall = Callable[[object], Awaitable[Any]]


class Meter:
    """One sandbox's end of the server's `Meters`. Without the server's answer, no counted call leaves."""

    def __init__(self, admit: ServerCall, spend: ServerCall) -> None:
        self.budget: int | None = None  # The sandbox's own, beside those of its rules.
        self.last_input = 0  # Tokens, of the latest call whose provider reported them.
        self._admit, self._spend = admit, spend
        self._full_until: dict[Rate, float] = {}  # So that a flood of refused calls does not reach the server.
        self._reports: set[asyncio.Future[None]] = set()

    def budget_under(self, decision: Decision) -> int | None:
        return min(filter(None, (self.budget, decision.budget)), default=None)

    async def take(self, decision: Decision) -> None:
        """Count the call against each of its rates. Raises Refused."""
        now = time.monotonic()
        self._full_until = {rate: until for rate, until in self._full_until.items() if until > now}
        full = next((each for each in decision.rates if each in self._full_until), None)
        if full is None:
            if (answer := await self._ask([dataclasses.asdict(each) for each in decision.rates])) is None:
                return
            full, wait = decision.rates[answer[0]], answer[1]
            if decision.rates.count(full) == 1:  # Else a call that counts less often may still fit.
                self._full_until[full] = time.monotonic() + wait
        else:
            wait = self._full_until[full] - now
        detail, rule = f"the rule lets {full.count} such calls pass in a {full.span}", f"{full.where} rate {full}"
        raise Refused(Decision(False, Reason.RATE, rule, detail=detail, retry_after=max(math.ceil(wait), 1)))

    async def reserve(self, reservation: Reservation) -> None:
        """It waits while calls that are under way could use up the rest. Raises Refused."""
        if (spent := await self._ask(dataclasses.asdict(reservation))) is not None:
            detail = f"this sandbox has used {spent:,} tokens of its budget of {reservation.budget:,}"
            raise Refused(
                Decision.refusal(Reason.BUDGET, f"{detail}; only its user can raise that, so do not try again")
            )

    def report(self, spending: Spending) -> None:
        self._reports.add(task := asyncio.ensure_future(self._report(spending)))
        task.add_done_callback(self._reports.discard)

    async def _report(self, spending: Spending) -> None:
        try:
            await self._spend(dataclasses.asdict(spending))
        except Unavailable as error:  # The server charges a reservation that is never ended.
            log.info("the usage of a model call did not reach the server: %s", error)

    async def _ask(self, admission: object) -> Any:
        try:
            return await self._admit(admission)
        except Unavailable as error:
            raise Refused(Decision.refusal(Reason.LIMIT, f"the call could not be counted: {error}")) from None
