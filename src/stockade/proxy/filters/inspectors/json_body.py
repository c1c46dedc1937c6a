"""What the inspectors of JSON bodies share: the bounded reading of a whole body, and a refusal as JSON."""

from abc import ABC, abstractmethod
from http import HTTPStatus
from typing import Any, Generic, Protocol, TypeVar

import msgspec
from msgspec.structs import replace

from stockade.model import limits
from stockade.model.bodies import NOT_READ_YET, BodyFacts, ModelCall, Operations
from stockade.model.record import Event, Reason
from stockade.policy.decision import Decision
from stockade.proxy.egress.failures import Refused
from stockade.proxy.egress.verdicts import Reply, denial_reply
from stockade.proxy.filters.inspectors.readers import Reader
from stockade.proxy.http.held_body import HeldBody
from stockade.proxy.http.streams import OriginStream
from stockade.wire.events import Request
from stockade.wire.inspect.strict_json import Ambiguous, Effort, TooLarge


class Found(Protocol):
    """What a parser gives."""

    @property
    def facts(self) -> Operations | ModelCall: ...


F = TypeVar("F", bound=Found)


class JsonInspector(ABC, Generic[F]):
    """The base of an `Inspector` that needs all of a body. Nothing leaves that it could not read."""

    summary = None

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._found: F | None = None
        self._fault: Ambiguous | None = None

    @abstractmethod
    def parse(self, request: Request, data: bytes, effort: Effort) -> F:
        """Raises Ambiguous. It may run in another process."""

    @property
    def facts(self) -> BodyFacts:
        return NOT_READ_YET if self._found is None else self._found.facts

    async def read(self, request: Request, body: HeldBody | None) -> Request:
        try:
            if (request.length or 0) > limits.INSPECTED_BYTES:
                raise _too_large()
            if (data := b"" if body is None else await body.read_whole(limits.INSPECTED_BYTES)) is None:
                raise _too_large()
            if body is not None and (body.trailers or request.upgrade):
                raise Ambiguous("a body with trailers or an Upgrade can be read in two ways; send it without")
            self._found = await self._reader.read(lambda whole, effort: self.parse(request, whole, effort), data)
        except Ambiguous as fault:
            self._fault = fault
            raise Refused(refusal_for(fault)) from None
        return request

    def explain(self, denial: Decision) -> Decision:
        return denial

    async def admit(self, decision: Decision) -> None:
        return

    def annotate(self, event: Event) -> Event:
        return event if self._found is None else annotated(event, self._found.facts)

    def watch(self, origin: OriginStream, event: Event) -> OriginStream:
        return origin

    def release(self) -> None:
        return


def _too_large() -> TooLarge:
    return TooLarge(f"the body is over {limits.INSPECTED_BYTES} bytes, the most that can be judged")


def refusal_for(fault: Ambiguous) -> Decision:
    return Decision.refusal(Reason.LIMIT if isinstance(fault, TooLarge) else Reason.MALFORMED, str(fault))


def annotated(event: Event, facts: Operations | ModelCall) -> Event:
    event = event._replace(detail=(f"{event.detail}; {facts}" if event.detail else str(facts))[: limits.RECORD_TEXT])
    if isinstance(facts, ModelCall):
        return event.with_facts(model=facts)
    return event.with_facts(operations=Operations(facts.language, tuple(dict.fromkeys(facts.items))))


def require_no_upgrade(request: Request) -> None:
    if request.upgrade:
        raise Ambiguous("the messages after an Upgrade could not be judged; send each request over HTTP")


def without_headers(request: Request, *lower_names: bytes) -> Request:
    return replace(request, headers=[each for each in request.headers if each[0].lower() not in lower_names])


def asking_for_plain(request: Request) -> Request:
    """So that the response can be read as it passes."""
    kept = without_headers(request, b"accept-encoding", b"sec-websocket-extensions")
    return replace(kept, headers=[*kept.headers, (b"Accept-Encoding", b"identity")])


def message_of(denial: Decision) -> str:
    return f"Stockade denied this request: {denial.describe()}"


def json_reply(denial: Decision, body: Any, status: HTTPStatus | None = None) -> Reply:
    """With the status and the headers of any denial."""
    response, _ = denial_reply(denial, status)
    data = msgspec.json.encode(body)
    headers = [(name, b"application/json" if name == b"Content-Type" else value) for name, value in response.headers]
    return replace(response, headers=headers, length=len(data)), data
