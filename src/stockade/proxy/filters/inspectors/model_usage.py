"""Follows a model call from its admission to its usage, which it records and charges. It keeps no text."""

import contextlib
import dataclasses
import secrets
import time

from msgspec.structs import replace

from stockade.audit.sink import AuditUnavailable
from stockade.model import limits
from stockade.model.facts import Facts
from stockade.model.record import Event, Kind
from stockade.model.usage import NO_USAGE, TokenUsage
from stockade.policy.hosts import Target
from stockade.policy.metering import Reservation, Spending
from stockade.proxy.egress.egress import Egress
from stockade.proxy.egress.failures import NotBegun, Refused, Unreachable
from stockade.proxy.filters.inspectors.late_usage import AwaitingUsage
from stockade.proxy.filters.inspectors.replies import ReplyParts
from stockade.proxy.http.held_body import BodyStorage
from stockade.proxy.http.streams import OriginListener, OriginStream
from stockade.wire import server_events
from stockade.wire.events import Headers, Request, Response
from stockade.wire.inspect.model_replies import Report, larger, report_in
from stockade.wire.inspect.model_requests import ModelRequest

_CROSSING_SECONDS = 2.0  # A kept connection that ends later than this was not closed as the request set out.


class Tally:
    """The tokens of one call. It is closed once, however the call ends."""

    def __init__(self, egress: Egress, request: ModelRequest) -> None:
        self.event: Event | None = None  # The call's record, from when its provider may be at work.
        self.is_open = True
        self.is_budgeted = False
        self.lane, self.most = request.lane, request.most
        if request.continues:
            earlier = egress.meter.last_input
            self.most += TokenUsage(earlier, estimated=earlier)
        self._egress, self._call, self._id = egress, request.facts, secrets.token_hex(8)
        self._reported: TokenUsage | None = None

    async def admit(self, target: Target) -> None:
        """Raises Refused. If the budget has changed while it waited, it asks again under the new one."""
        while (budget := self._budget_at(target)) is not None:
            self.is_budgeted = True
            try:
                await self._egress.meter.reserve(Reservation(self._id, budget, self.most))
            except Refused:
                self.is_budgeted = False  # Nothing was reserved.
                if self._budget_at(target) == budget:
                    raise
            else:
                if self._budget_at(target) == budget:
                    return
                self._egress.meter.report(Spending(self._id, NO_USAGE))
                self._id, self.is_budgeted = secrets.token_hex(8), False

    def _budget_at(self, target: Target) -> int | None:
        return self._egress.meter.budget_under(self._egress.policy.decide(target))

    def note(self, report: Report) -> None:
        if report.usage is not None:
            self._reported = larger(self._reported or NO_USAGE, report.usage)
            if report.is_final:
                self.close(is_complete=True)

    def close(self, is_complete: bool = False, has_failed: bool = False) -> None:
        """`is_complete`: the provider has said all that it will. `has_failed`: it gave an error, which is free."""
        if not self.is_open:
            return
        self.is_open = False
        if has_failed and self._reported is None:
            self.event = None
        usage = NO_USAGE if self.event is None else self._used(is_complete)
        if self.is_budgeted or usage.calls:
            self._egress.meter.report(Spending(self._id, usage))
        if self.event is not None:
            facts, detail = Facts(model=self._call, usage=usage), f"{usage}; {self._call}"[: limits.RECORD_TEXT]
            with contextlib.suppress(AuditUnavailable):
                self._egress.audit.allow(self.event._replace(kind=Kind.USAGE, detail=detail, facts=facts, status=None))

    def _used(self, is_complete: bool) -> TokenUsage:
        """What was not reported is estimated. Under a budget that is the most, so that leaving early gains nothing."""
        known = self._reported or NO_USAGE
        if known.input:
            self._egress.meter.last_input = known.input
        if is_complete and self._reported is not None:
            return dataclasses.replace(known, calls=1)
        prompt = known.input or self.most.input
        reply = max(known.output, self.most.output) if self.is_budgeted else known.output
        return TokenUsage(prompt, reply, known.cached, prompt + reply - known.total, 1)


class UsageStream(AwaitingUsage):
    """Reads the usage from one HTTP reply as that passes."""

    def __init__(self, origin: OriginStream, tally: Tally, event: Event, storage: BodyStorage, asked: bool) -> None:
        """`asked`: the proxy asked for the usage and the client did not, so that chunk is not passed on."""
        super().__init__(origin)
        self._tally, self._event, self._storage, self._hides = tally, event, storage, asked
        self._unsent, self._sent_at = 0, 0.0
        self._parts: ReplyParts | None = None

    def send_request(self, request: Request, authority: str, listener: OriginListener) -> None:
        self._unsent = request.length or 0
        super().send_request(request, authority, listener)

    def send_data(self, data: bytes) -> None:
        self._unsent -= len(data)
        if self._unsent <= 0:
            self._tally.event, self._sent_at = self._event, time.monotonic()
        super().send_data(data)

    def _is_worth_waiting(self) -> bool:
        return self._tally.is_open and self._tally.is_budgeted and self._tally.event is not None

    def _give_up(self) -> None:
        super()._give_up()
        self._release()
        self._tally.close()

    def release(self) -> None:
        """The exchange has ended."""
        if self._deadline is None:
            self._give_up()

    def _release(self) -> None:
        if self._deadline is not None:
            self._deadline.cancel()
        if self._parts is not None:
            self._parts.rest()

    def response_head(self, response: Response) -> None:
        if response.status >= 300:
            self._tally.close(has_failed=True)
        elif not response.is_interim:
            self._tally.event, self._parts = self._event, ReplyParts(response, self._storage)
            if self._hides and self._parts.has_events:
                response = replace(response, length=None, streamed=True, is_whole=False)
        self._hides = self._hides and (response.is_interim or bool(self._parts and self._parts.has_events))
        super().response_head(response)

    def response_data(self, data: bytes) -> None:
        if self._parts is None:
            return super().response_data(data)
        events, unread = self._parts.feed(data)
        kept = [event for event in events if not self._note(event).is_only_usage]
        super().response_data(b"".join(kept) + unread if self._hides else data)
        if self._deadline is not None and not self._tally.is_open:
            self._give_up()

    def _note(self, event: bytes) -> Report:
        report = report_in(server_events.data_of(event)) if b'"usage' in event else Report()
        name = server_events.name_of(event)
        # Anthropic may send several deltas, each with the counts so far.
        self._tally.note(report._replace(is_final=False) if name == b"message_delta" else report)
        if name in (b"message_stop", b"response.failed"):
            self._tally.close(is_complete=True, has_failed=name == b"response.failed")
        return report

    def response_end(self, trailers: Headers) -> None:
        self._origin = None
        if (parts := self._parts) is not None:
            rest = parts.rest()
            self._tally.note(report_in(server_events.data_of(rest) if parts.has_events else rest))
            self._tally.close(is_complete=not parts.has_given_up)
            super().response_data(rest if self._hides else b"")
        self._release()
        super().response_end(trailers)

    def origin_failed(self, failure: Unreachable, stale: bool) -> None:
        if isinstance(failure, NotBegun) or (stale and time.monotonic() - self._sent_at < _CROSSING_SECONDS):
            self._tally.event = None
        self._release()
        if self._deadline is not None:  # Else the exchange sends it again, or ends.
            self._tally.close()
        super().origin_failed(failure, stale)
