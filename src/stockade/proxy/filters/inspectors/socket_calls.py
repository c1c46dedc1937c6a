"""Matches the events on a model's WebSocket to the calls that are under way there, so that each is counted once."""

import msgspec

from stockade.model import limits
from stockade.model.record import Event
from stockade.proxy.egress.egress import Egress
from stockade.proxy.filters.inspectors.model_usage import Tally
from stockade.wire.inspect.model_replies import report_in
from stockade.wire.inspect.model_requests import ModelRequest


class _Heading(msgspec.Struct):
    type: str | None = None
    stream_id: str | None = None


_decode = msgspec.json.Decoder(_Heading).decode


class SocketCalls:
    """One socket's. A lane answers its calls in order, and no event names the message that it answers."""

    def __init__(self, egress: Egress) -> None:
        self._egress = egress
        self._queued: list[Tally] = []
        self._running: dict[str | None, Tally] = {}  # By lane.
        self._largest: tuple[ModelRequest, Event] | None = None
        self._has_budget = False
        self._others = 0  # Messages that are no call. An error may be the answer to one of those.

    def __len__(self) -> int:
        return len(self._queued) + len(self._running)

    @property
    def are_budgeted(self) -> bool:
        return any(each.is_budgeted for each in (*self._queued, *self._running.values()))

    def sent(self, data: bytes, request: ModelRequest, tally: Tally | None, event: Event) -> None:
        """The client's message is leaving. A tally that gets no `event` is the caller's to close."""
        if tally is not None:
            self._has_budget = tally.is_budgeted
            if self._largest is None or request.most.total >= self._largest[0].most.total:
                self._largest = request._replace(continues=True), event
        # A steer may lead to a response of its own, or join the next one.
        if tally is None or (len(data) <= limits.READ_AT_ONCE_BYTES and _heading(data).type == "response.steer"):
            self._others += 1
        else:
            tally.event = event
            self._queued.append(tally)

    def received(self, data: bytes) -> None:
        heading = _heading(data)
        lane = heading.stream_id
        match heading.type:
            case "response.created" if lane not in self._running and len(self._running) < limits.MODEL_CALLS:
                if tally := self._next_in(lane):
                    self._running[lane] = tally
            case "response.completed" | "response.incomplete" | "response.failed":
                if tally := self._running.pop(lane, None) or self._next_in(lane):
                    tally.note(report_in(data))
                    tally.close(has_failed=heading.type == "response.failed")
            case "error":
                if tally := self._take_failed(lane):
                    tally.close(has_failed=True)

    def _next_in(self, lane: str | None) -> Tally | None:
        """If none waits, the provider went on by itself, as it may after a steer."""
        if tally := next((each for each in self._queued if each.lane == lane), None):
            self._queued.remove(tally)
        elif self._largest is not None:
            tally = Tally(self._egress, self._largest[0])
            tally.event, tally.is_budgeted = self._largest[1], self._has_budget
        return tally

    def _take_failed(self, lane: str | None) -> Tally | None:
        """An error may overtake, or lack its lane. It ends the call that could have used the least."""
        if self._others:
            self._others -= 1
            return None
        if waiting := [each for each in self._queued if lane in (None, each.lane)]:
            self._queued.remove(tally := min(waiting, key=lambda each: each.most.total))
            return tally
        return self._running.pop(lane, None)

    def close(self) -> None:
        tallies, self._queued, self._running = [*self._running.values(), *self._queued], [], {}
        for tally in tallies:
            tally.close()


def _heading(data: bytes) -> _Heading:
    try:
        return _decode(data)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return _Heading()
