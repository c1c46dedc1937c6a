"""What the server keeps for one sandbox's questions and exceptions is bounded."""

import asyncio
from unittest import mock

import pytest

from stockade.model import limits
from stockade.model.errors import Conflict
from stockade.policy.calls import Answer, Call, Question, RequestSummary
from stockade.policy.effective import EffectivePolicy
from stockade.policy.rules import Policy
from stockade.policy.trials import Trial
from stockade.server.callers import Caller, Role
from stockade.server.sandboxes.approvals import Approvals
from stockade.server.sandboxes.exceptions import Exceptions
from stockade.server.store.sandboxes import PolicyChoice

ADMIN = Caller("operator", Role.ADMIN)
QUESTION = Question(Call("new.test", 443), False, "p:1 ask *", 60)
MOST = [Call(f"host{each}.test", 443) for each in range(limits.EXCEPTIONS)]


def serving(**kept):
    sandbox, trail = mock.Mock(lock=asyncio.Lock()), mock.Mock(record=mock.AsyncMock())
    sandbox.stored.policy = PolicyChoice(**kept)
    sandboxes, grants = mock.AsyncMock(by_id=lambda _: sandbox), mock.AsyncMock()
    grants.effective = lambda _, choice: (None, EffectivePolicy(Policy.EMPTY, None, choice.excepted))
    exceptions = Exceptions(sandboxes, grants, trail)
    return sandbox, exceptions, Approvals(sandboxes, exceptions, trail)


def test_exceptions_are_bounded():
    sandbox, exceptions, _ = serving(excepted=tuple(MOST[1:]))
    asyncio.run(exceptions.allow(ADMIN, sandbox, MOST[0]))
    sandbox.stored.policy = sandbox.change.call_args.kwargs["policy"]

    with pytest.raises(Conflict, match=f"has {limits.EXCEPTIONS} exceptions"):
        asyncio.run(exceptions.allow(ADMIN, sandbox, QUESTION.call))
    assert sandbox.change.call_count == 1


def test_host_can_be_allowed_after_one_of_its_requests():
    sandbox, exceptions, _ = serving(excepted=(Call("new.test", 443, "GET", "/a"),))

    asyncio.run(exceptions.allow(ADMIN, sandbox, Call("new.test", 443)))

    policy = EffectivePolicy(Policy.EMPTY, None, sandbox.change.call_args.kwargs["policy"].excepted)
    assert Trial.parse("POST new.test/b").decide(policy).allowed


def test_lasting_approvals_are_bounded_and_the_question_can_still_be_answered_once():
    async def run():
        sandbox, _, approvals = serving(approved=tuple(Question(each, False, "", 1) for each in MOST))
        call = asyncio.create_task(approvals.ask("id", (QUESTION, None)))
        await asyncio.sleep(0)
        [asked] = approvals.visible(ADMIN)

        with pytest.raises(Conflict):
            await approvals.answer(ADMIN, asked.id, Answer.SANDBOX)
        await approvals.answer(ADMIN, asked.id, Answer.ONCE)
        assert (await call, sandbox.change.called) == ((Answer.ONCE, "operator"), False)

    asyncio.run(run())


def test_calls_that_wait_are_bounded_over_all_gateways():
    async def run():
        *_, approvals = serving()
        calls = [asyncio.create_task(approvals.ask("id", (QUESTION, None))) for _ in range(limits.CALLS_WAITING + 1)]

        assert await calls.pop() == (Answer.TOO_MANY, None)
        assert [each.count for each in approvals.visible(ADMIN)] == [limits.CALLS_WAITING]
        for each in calls:
            each.cancel()
        await asyncio.wait(calls)
        assert approvals.visible(ADMIN) == []

    asyncio.run(run())


def test_requests_beyond_the_open_questions_wait_their_turn():
    async def run():
        *_, approvals = serving()
        requests = [
            RequestSummary("GET", "/", f"n={n}", "", None, 0, True, str(n)) for n in range(limits.QUESTIONS + 1)
        ]
        calls = [asyncio.create_task(approvals.ask("id", (QUESTION, each))) for each in requests]
        await asyncio.sleep(0)
        assert [each.request for each in approvals.visible(ADMIN)] == requests[:-1]

        await approvals.answer(ADMIN, approvals.visible(ADMIN)[0].id, Answer.ONCE)
        assert await calls[0] == (Answer.ONCE, "operator")
        assert [each.request for each in approvals.visible(ADMIN)] == requests[1:]

    asyncio.run(run())
