"""Counts each sandbox's calls against the rates of its rules, and its tokens against its budget, for every proxy."""

import asyncio
import contextlib
import time
from collections import Counter, deque
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from pydantic import TypeAdapter

from stockade.model import limits
from stockade.model.errors import Unavailable
from stockade.model.usage import NO_USAGE, TokenUsage
from stockade.policy.metering import Admission, Reservation, Spending
from stockade.policy.rates import Rate
from stockade.server.registry import Sandbox, Sandboxes

_ADMISSION, _SPENDING = TypeAdapter[Admission](Admission), TypeAdapter(Spending)
_SAVE_PAUSE_SECONDS = 0.05  # Calls in quick succession share a save, which costs more than judging one.


@dataclass(slots=True)
class _Account:
    """What is counted of one sandbox in memory. Its usage is in its stored row."""

    passed: dict[tuple[str, int], deque[float]] = field(default_factory=dict)  # When, by a rate's calls and span.
    reserved: dict[str, tuple[TokenUsage, float]] = field(
        default_factory=dict
    )  # By the call's id, with when it expires.
    overdue: dict[str, TokenUsage] = field(default_factory=dict)  # Charged at their most, until they do report.
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    is_unsaved: bool = False
    saving: asyncio.Task[None] | None = None


class Meters:
    """The counts of this server's sandboxes."""

    def __init__(self, sandboxes: Sandboxes) -> None:
        self._sandboxes = sandboxes
        self._accounts: WeakKeyDictionary[Sandbox, _Account] = WeakKeyDictionary()

    async def admit(self, sandbox_id: str, fields: object) -> tuple[int, float] | int | None:
        """See `Admission`. It is cancelled if the call goes away."""
        sandbox, account = self._account(sandbox_id)
        admission = _ADMISSION.validate_python(fields)
        if isinstance(admission, Reservation):
            return await self._reserve(sandbox, account, admission)
        return _take(account, admission)

    def spend(self, sandbox_id: str, fields: object) -> None:
        sandbox, account = self._account(sandbox_id)
        spending = _SPENDING.validate_python(fields)
        account.reserved.pop(spending.id, None)
        self._charge(sandbox, account, spending.usage - account.overdue.pop(spending.id, NO_USAGE))

    async def saved(self) -> None:
        await asyncio.gather(*(each.saving for each in self._accounts.values() if each.saving))

    def _account(self, sandbox_id: str) -> tuple[Sandbox, _Account]:
        if (sandbox := self._sandboxes.by_id(sandbox_id)) is None:
            raise Unavailable("the sandbox has ended")
        if (account := self._accounts.get(sandbox)) is None:
            account = self._accounts[sandbox] = _Account()
            if sandbox.stored.reserved_tokens != NO_USAGE:  # Those calls were under way when another server ended.
                self._charge(sandbox, account, sandbox.stored.reserved_tokens)
        return sandbox, account

    async def _reserve(self, sandbox: Sandbox, account: _Account, call: Reservation) -> int | None:
        """So however many calls run at once, the budget is passed by the last one alone."""
        while True:
            self._charge_overdue(sandbox, account)
            spent = sandbox.stored.tokens.total
            if spent >= call.budget:
                return spent
            if (
                spent + sandbox.stored.reserved_tokens.total < call.budget
                and len(account.reserved) < limits.MODEL_CALLS
            ):
                account.reserved[call.id] = call.most, time.monotonic() + limits.MODEL_CALL_SECONDS
                self._charge(sandbox, account, NO_USAGE)
                return None
            _, first = next(iter(account.reserved.values()))
            with contextlib.suppress(TimeoutError):  # `wait_for` would lose a cancellation that comes with the event.
                async with asyncio.timeout(first - time.monotonic()):
                    await account.changed.wait()

    def _charge_overdue(self, sandbox: Sandbox, account: _Account) -> None:
        """Reservations expire in the order in which they were made."""
        while account.reserved:
            call_id, (most, expires) = next(iter(account.reserved.items()))
            if expires > time.monotonic():
                return
            del account.reserved[call_id]
            account.overdue[call_id] = most
            if len(account.overdue) > limits.MODEL_CALLS:
                del account.overdue[next(iter(account.overdue))]
            self._charge(sandbox, account, most)

    def _charge(self, sandbox: Sandbox, account: _Account, usage: TokenUsage) -> None:
        reserved = sum((most for most, _ in account.reserved.values()), NO_USAGE)
        sandbox.change(tokens=sandbox.stored.tokens + usage, reserved_tokens=reserved)
        account.changed.set()
        account.changed, account.is_unsaved = asyncio.Event(), True
        account.saving = account.saving or asyncio.create_task(self._save(sandbox, account))

    async def _save(self, sandbox: Sandbox, account: _Account) -> None:
        """Beside the call, which does not wait for the disk."""
        try:
            while account.is_unsaved and not sandbox.is_deleted:
                account.is_unsaved = False
                await self._sandboxes.save_if_possible(sandbox)
                await asyncio.sleep(_SAVE_PAUSE_SECONDS)
        finally:
            account.saving = None


def _take(account: _Account, rates: tuple[Rate, ...]) -> tuple[int, float] | None:
    """All or none. A rule and the ceiling may count the same calls in the same span, and then share their times."""
    now, needed = time.monotonic(), dict[tuple[str, int], int]()
    account.passed = {key: times for key, times in account.passed.items() if times and times[-1] > now - key[1]}
    for (rate, _), count in Counter((each, each.where) for each in rates).items():
        times = account.passed.setdefault(key := (rate.counted, rate.seconds), deque(maxlen=limits.RATE_MOST))
        while times and times[0] <= now - rate.seconds:
            times.popleft()
        if (excess := len(times) + count - rate.count) > 0:
            return rates.index(rate), (times[excess - 1] - now if excess <= len(times) else 0) + rate.seconds
        needed[key] = max(needed.get(key, 0), count)
    for key, count in needed.items():
        account.passed[key].extend([now] * count)
    return None
