"""The service behind `stockade approval`: the proxy asks here, and waits until a person answers."""

import asyncio
import secrets
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from pydantic import TypeAdapter

from stockade.model import clock, limits
from stockade.model.errors import NotFound, Unavailable
from stockade.model.text import quoted
from stockade.policy.calls import Answer, Question, RequestSummary
from stockade.policy.question_text import describe
from stockade.server.audit.trail import Trail
from stockade.server.callers import Caller
from stockade.server.registry import Sandbox, Sandboxes
from stockade.server.sandboxes.exceptions import Exceptions, check_room

Asked = tuple[Question, RequestSummary | None]
"""Calls share a question, and so its answer, only if both parts are equal."""

_ASKED = TypeAdapter[Asked](Asked)


@dataclass(eq=False, slots=True)
class Approval:
    """One open question, and the calls that wait for its answer."""

    sandbox: Sandbox
    question: Question
    request: RequestSummary | None  # None for a connection, and for the plain reads of a host.
    id: str = field(default_factory=lambda: secrets.token_hex(6))
    created: int = field(default_factory=clock.now)
    count: int = 0  # Of the calls that wait.
    outcome: asyncio.Future[tuple[Answer, str | None]] = field(default_factory=asyncio.Future)

    @property
    def expires(self) -> int:
        return self.created + int(min(self.question.seconds, limits.ASK_SECONDS_MOST) * clock.SECOND)


class Approvals:
    """The open questions of this server's sandboxes. They are in memory only, for as long as a call waits."""

    def __init__(self, sandboxes: Sandboxes, exceptions: Exceptions, trail: Trail) -> None:
        self._sandboxes, self._exceptions, self._trail = sandboxes, exceptions, trail
        self._open: dict[Sandbox, dict[Asked, Approval]] = {}
        self._calls: Counter[Sandbox] = Counter()  # That wait for an answer, or for room to be asked about.
        self._changed = asyncio.Event()  # Set, and replaced, when a question opens or closes.

    def visible(self, caller: Caller) -> list[Approval]:
        seen = (asked for sandbox, asked in self._open.items() if caller.sees(sandbox.stored.owner))
        return sorted((each for asked in seen for each in asked.values()), key=lambda each: each.created)

    def describe(self, approval: Approval) -> str:
        """One line, with what tells it from the other questions about the same call."""
        others = self._open.get(approval.sandbox, {}).values()
        siblings = [each.request for each in others if each.question.call == approval.question.call and each.request]
        return describe(approval.question.call, approval.request, siblings)

    async def arriving(self, sandbox: Sandbox) -> AsyncIterator[Approval]:
        """Each question that the sandbox raises from now on."""
        known = set(self._open.get(sandbox, {}).values())
        while True:
            changed, waiting = self._changed, set(self._open.get(sandbox, {}).values())
            for each in waiting - known:
                yield each
            known = waiting
            await changed.wait()

    async def ask(self, sandbox_id: str, fields: object) -> tuple[Answer, str | None]:
        """For one call, from any worker or gateway. It is cancelled if that call goes away."""
        if (sandbox := self._sandboxes.by_id(sandbox_id)) is None:
            raise Unavailable("the sandbox has ended")
        if self._calls[sandbox] >= limits.CALLS_WAITING:
            return Answer.TOO_MANY, None
        asked = _ASKED.validate_python(fields)
        self._calls[sandbox] += 1
        try:
            async with asyncio.timeout(min(asked[0].seconds, limits.ASK_SECONDS_MOST)):
                approval = await self._open_question(sandbox, asked)
            return await self._outcome(approval) if approval else (Answer.TOO_MANY, None)
        except TimeoutError:
            return Answer.NONE, None
        finally:
            self._calls -= Counter([sandbox])

    async def _open_question(self, sandbox: Sandbox, asked: Asked) -> Approval | None:
        """With too many open, a request queues if a lasting answer to one of them would let it pass too."""
        while asked not in (open_now := self._open.get(sandbox, {})):
            if len(open_now) < limits.QUESTIONS:
                self._open.setdefault(sandbox, {})[asked] = Approval(sandbox, *asked)
                self._notify()
            elif any(question == asked[0] for question, _ in open_now):
                await self._changed.wait()
            else:
                return None
        return open_now[asked]

    async def _outcome(self, approval: Approval) -> tuple[Answer, str | None]:
        approval.count += 1
        try:
            await asyncio.wait([approval.outcome], timeout=(approval.expires - clock.now()) / clock.SECOND)
            self._close(approval, Answer.NONE, None)
            return approval.outcome.result()
        finally:
            approval.count -= 1
            if not approval.count:
                self._close(approval, Answer.NONE, None)

    async def answer(self, caller: Caller, approval_id: str, answer: Answer) -> None:
        caller.require_writer("answer a question")
        approval = next((each for each in self.visible(caller) if each.id == approval_id), None)
        if approval is None:
            cause = "it was answered, its time ran out, or its caller gave up"
            raise NotFound(f"no question {quoted(approval_id)} is waiting: {cause}; see `stockade approval list`")
        sandbox, question = approval.sandbox, approval.question
        if question.by_ceiling:
            caller.require_admin("answer a question of the ceiling policy")
        if answer is Answer.SANDBOX:
            check_room(sandbox.stored.policy.approved)
        # The record comes first. While it is written, no further call joins the question and nobody else answers it.
        self._withdraw(approval)
        detail = f"{answer}, for {approval.count} waiting [{question.rule}]: {question.call}"
        if answer is Answer.DENY:
            self._trail.note(caller, "approval.deny", detail, sandbox.subject)
        else:
            try:
                await self._trail.record(caller, "approval.allow", detail, sandbox.subject)
            except BaseException:
                self._close(approval, Answer.NONE, None)
                raise
        self._close(approval, answer, caller.user)
        if answer is Answer.SANDBOX:
            await self._exceptions.approve(sandbox, question)

    def _close(self, approval: Approval, answer: Answer, actor: str | None) -> None:
        """The first answer stands."""
        if not approval.outcome.done():
            approval.outcome.set_result((answer, actor))
            self._withdraw(approval)

    def _withdraw(self, approval: Approval) -> None:
        if self._open.get(approval.sandbox, {}).get(asked := (approval.question, approval.request)) is approval:
            del self._open[approval.sandbox][asked]
            if not self._open[approval.sandbox]:
                del self._open[approval.sandbox]
            self._notify()

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
