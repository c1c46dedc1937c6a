"""Holds a call that an `ask` rule matches until a person has approved it. Anything but a yes is a denial."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace

from stockade.model import limits
from stockade.model.errors import Unavailable
from stockade.model.record import Reason
from stockade.policy.calls import Answer, Question, RequestSummary
from stockade.policy.decision import Decision
from stockade.proxy.egress.failures import Refused

Ask = Callable[[Question, RequestSummary | None], Awaitable[tuple[str, str | None]]]
"""Returns an Answer and who gave it. Raises Unavailable. Cancelling it withdraws the call from its question."""

Approvals = dict[Question, str | None]
"""The questions that one call has had a yes to, and from whom."""

_GAVE_UP = Decision.refusal(Reason.APPROVAL, "the client gave up before there was an answer")

_TOO_MANY = Decision.refusal(
    Reason.LIMIT, f"over {limits.QUESTIONS} questions, or {limits.CALLS_WAITING} calls, are waiting for an answer"
)


@dataclass(slots=True)
class _Waiting:
    """One call that waits."""

    news: asyncio.Event = field(default_factory=asyncio.Event)
    asked: tuple[Question, RequestSummary | None] | None = None
    denial: Decision | None = None  # A person's, to this call or to another that shares its question.


class Questions:
    """One sandbox's calls that wait for approval. The server merges equal questions, and bounds their number."""

    def __init__(self, ask: Ask) -> None:
        self._ask = ask
        self._waiting: dict[asyncio.Task[None] | None, _Waiting] = {}  # By the task that runs `settle`.

    async def settle(
        self,
        judge: Callable[[], Decision],
        approvals: Approvals,
        summarize: Callable[[], Awaitable[RequestSummary]] | None = None,
    ) -> None:
        """Until `approvals` covers what `judge` asks, under the policy of that moment. Raises Refused for a no.

        `summarize` is for a request, as opposed to a connection.
        """
        if len(self._waiting) >= limits.CALLS_WAITING:
            raise Refused(_TOO_MANY)
        task = asyncio.current_task()
        call = self._waiting[task] = _Waiting()
        try:
            request = await summarize() if summarize else None
            while question := next((each for each in judge().questions if each not in approvals), None):
                call.asked = question, _shown(question, request)
                asking = asyncio.ensure_future(self._put(*call.asked))
                asking.add_done_callback(lambda _: call.news.set())
                try:
                    while not (asking.done() or call.denial) and question in judge().questions:
                        call.news.clear()
                        await call.news.wait()
                    if call.denial:
                        raise Refused(call.denial)
                    if asking.done():
                        approvals[question] = _approver(question, *asking.result())
                finally:
                    asking.cancel()
        finally:
            del self._waiting[task]

    def on_leaving(self, settling: asyncio.Task[None] | None) -> Decision:
        """The denial to record for a call whose client has left. Ask before its task is cancelled."""
        call = self._waiting.get(settling)
        return (call and call.denial) or _GAVE_UP

    def judge_again(self) -> None:
        for call in self._waiting.values():
            call.news.set()

    async def _put(self, question: Question, request: RequestSummary | None) -> tuple[str | None, str | None]:
        try:
            answer, actor = await self._ask(question, request)
        except Unavailable:
            return None, None
        if answer == Answer.DENY:
            # The answers come one by one, and a client that is told the first no may drop its other calls at once.
            for call in self._waiting.values():
                if call.asked == (question, request):
                    call.denial = _denial(question, "a person said no", actor)
                    call.news.set()
        return answer, actor


def _shown(question: Question, request: RequestSummary | None) -> RequestSummary | None:
    """A question about a host stands for all plain reads of it. Any other request is asked about by itself."""
    return None if request is not None and request.only_reads and question.call.method is None else request


def approved(decision: Decision, approvals: Approvals) -> Decision:
    """The decision for one call: a denial, unless that call has had a yes to each question.

    A yes that the policy no longer needs is dropped from `approvals`. So the call that a lasting approval was given
    for rests on that approval alone, and ends if it is taken back.
    """
    for question in approvals.keys() - decision.questions:
        del approvals[question]
    for question in decision.questions:
        if question not in approvals:
            return _denial(question, "the call now needs an approval that it does not have")
    if not decision.questions:
        return decision
    return replace(decision, questions=(), actor=approvals[decision.questions[-1]])


def _approver(question: Question, answer: str | None, actor: str | None) -> str | None:
    match answer:
        case Answer.ONCE | Answer.SANDBOX:
            return actor
        case Answer.TOO_MANY:
            raise Refused(_TOO_MANY)
        case Answer.NONE:
            raise Refused(_denial(question, f"nobody answered in {question.seconds:g} seconds"))
    raise Refused(_denial(question, "nobody could be asked"))


def _denial(question: Question, detail: str, actor: str | None = None) -> Decision:
    return Decision(False, Reason.APPROVAL, question.rule, detail=detail, by_ceiling=question.by_ceiling, actor=actor)
