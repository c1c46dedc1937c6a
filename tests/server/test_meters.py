"""The server's count of tokens, with calls that end in an awkward order."""

import asyncio
from dataclasses import asdict
from types import SimpleNamespace

import pytest

from stockade.model import limits
from stockade.model.usage import NO_USAGE, TokenUsage
from stockade.policy.metering import Reservation, Spending
from stockade.server.sandboxes.meters import Meters


class Counted:
    """A sandbox, as far as its meter sees it."""

    is_deleted = True  # So nothing is saved.

    def __init__(self):
        self.stored = SimpleNamespace(tokens=NO_USAGE, reserved_tokens=NO_USAGE)
        self.change = vars(self.stored).update
        self._meters = Meters(SimpleNamespace(by_id=lambda _: self))

    async def reserve(self, call, budget, most):
        return await self._meters.admit("box", asdict(Reservation(call, budget, TokenUsage(most, calls=1))))

    def spend(self, call, tokens):
        self._meters.spend("box", asdict(Spending(call, TokenUsage(tokens, calls=1))))


@pytest.mark.parametrize("turns", range(5))
def test_a_waiting_call_that_is_withdrawn_as_its_turn_comes_gets_no_answer(turns):
    """Its worker has had one already, and would leave a channel that gave a second."""

    async def run():
        box = Counted()
        await box.reserve("first", 100, 100)
        waiting = asyncio.create_task(box.reserve("second", 100, 100))
        await asyncio.sleep(0.001)
        box.spend("first", 1)
        for _ in range(turns):
            await asyncio.sleep(0)
        is_withdrawn = waiting.cancel()
        await asyncio.wait([waiting])
        assert waiting.cancelled() == is_withdrawn
        assert box.stored.reserved_tokens.total == (0 if is_withdrawn else 100)

    asyncio.run(run())


def test_an_overdue_call_that_does_report_is_charged_once(monkeypatch):
    async def run():
        box = Counted()
        await box.reserve("slow", 1000, 100)
        await box.reserve("next", 1000, 100)
        assert box.stored.tokens == TokenUsage(100, calls=1)
        box.spend("slow", 7)
        assert box.stored.tokens == TokenUsage(7, calls=1)

    monkeypatch.setattr(limits, "MODEL_CALL_SECONDS", 0)
    asyncio.run(run())
