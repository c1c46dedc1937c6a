"""Judges, records and counts each message that a client sends on the WebSocket of OpenAI's responses."""

import asyncio
import functools
import logging
from collections import deque
from collections.abc import Callable
from typing import Any

import msgspec
from websockets.frames import CTRL_OPCODES, Frame, Opcode

from stockade.audit.sink import AuditUnavailable
from stockade.model import limits
from stockade.model.bodies import ModelCall
from stockade.model.model_apis import Endpoint
from stockade.model.record import Event, Reason
from stockade.policy.decision import Decision
from stockade.policy.hosts import Target
from stockade.proxy.egress.failures import BrokenOff, OwnFault, Refused, Unreachable
from stockade.proxy.egress.verdicts import event_of
from stockade.proxy.filters.inspectors.json_body import annotated, refusal_for
from stockade.proxy.filters.inspectors.late_usage import AwaitingUsage
from stockade.proxy.filters.inspectors.model_usage import Tally
from stockade.proxy.filters.inspectors.readers import Reader
from stockade.proxy.filters.inspectors.replies import Holding
from stockade.proxy.filters.inspectors.socket_calls import SocketCalls
from stockade.proxy.http.context import SandboxContext
from stockade.proxy.http.streams import OriginStream
from stockade.wire.events import Headers, Request, Response
from stockade.wire.inspect import model_requests
from stockade.wire.inspect.model_requests import ModelRequest
from stockade.wire.inspect.strict_json import Ambiguous
from stockade.wire.websocket_messages import BadFrames, MessageReader, frames_of

log = logging.getLogger(__name__)

_NO_ROOM = f"over {limits.HELD_BODY_BYTES} bytes of bodies and messages are held"


class ModelSocket(AwaitingUsage):
    """One WebSocket. A refused message gets an `error` event, and the socket stays open."""

    def __init__(
        self,
        origin: OriginStream,
        sandbox: SandboxContext,
        target: Target,
        upgrade: Request,
        event: Event,
        endpoint: Endpoint,
        reader: Reader,
        error_of: Callable[[Decision], dict[str, Any]],
    ) -> None:
        super().__init__(origin)
        self._egress, self._target, self._upgrade, self._event = sandbox.egress, target, upgrade, event
        self._endpoint, self._reader, self._error_of = endpoint, reader, error_of
        self._from_client, self._from_origin = MessageReader(from_client=True), MessageReader(from_client=False)
        self._holding = Holding(sandbox.body_storage)
        self._is_switched = False
        self._waiting: deque[Frame] = deque()  # The first is being judged or sent.
        self._waiting_bytes = 0
        self._sending: asyncio.Task[None] | None = None
        self._origin_has_room, self._client_has_room = asyncio.Event(), asyncio.Event()
        self._origin_has_room.set()
        self._client_has_room.set()
        self._calls = SocketCalls(sandbox.egress)

    # From the client.

    def send_data(self, data: bytes) -> None:
        try:
            self._waiting += (messages := self._from_client.feed(data))
            self._waiting_bytes += sum(len(each.data) for each in messages)
            if not self._is_switched or not self._hold():
                raise BadFrames(_NO_ROOM if self._is_switched else "a WebSocket's frames came before its handshake")
        except BadFrames as error:
            self._egress.audit.deny(self._record(Decision.refusal(Reason.MALFORMED, str(error))))
            return self._fail(BrokenOff(str(error)))
        if self._waiting and self._sending is None and self._listener is not None:
            self._sending = asyncio.create_task(self._send_waiting())
            self._listener.origin_writable(False)

    async def _send_waiting(self) -> None:
        try:
            while self._waiting:
                await self._client_has_room.wait()  # A refusal is written to it.
                if self._waiting[0].opcode in CTRL_OPCODES or await self._admit(self._waiting[0]):
                    for at, frame in enumerate(frames_of(self._waiting[0], from_client=True)):
                        if at:
                            await asyncio.sleep(0)
                        await self._origin_has_room.wait()
                        super().send_data(frame)
                self._waiting_bytes -= len(self._waiting.popleft().data)
                self._hold()
                await asyncio.sleep(self._egress.audit.backoff())
        except AuditUnavailable:
            return self._fail(OwnFault("the audit trail cannot be written"))
        except Exception:  # The socket's outer edge.
            log.exception("a message on a model's WebSocket failed")
            return self._fail(OwnFault("an internal error; see the server's log"))
        self._sending = None
        super().origin_writable(True)

    async def _admit(self, message: Frame) -> bool:
        """Invariant 6: it is judged after the last wait, and recorded before it leaves."""
        found = tally = None
        try:
            parser = functools.partial(model_requests.read_message, self._endpoint)
            found = await self._reader.read(parser, data := bytes(message.data))
            decision = self._judge(found.facts)
            if len(self._calls) >= limits.MODEL_CALLS:
                raise Refused(Decision.refusal(Reason.LIMIT, f"over {limits.MODEL_CALLS} calls are under way"))
            if decision.rates:
                await self._egress.meter.take(decision)
            if found.most.calls:
                await (tally := Tally(self._egress, found)).admit(self._target)
            await self._origin_has_room.wait()
            self._egress.audit.allow(event := self._record(self._judge(found.facts), found))
            self._calls.sent(data, found, tally, event)
            return True
        except (Ambiguous, Refused) as error:
            denial = error.decision if isinstance(error, Refused) else refusal_for(error)
            self._egress.audit.deny(self._record(denial, found))
            refusal = self._error_of(denial) | ({"stream_id": found.lane} if found and found.lane else {})
            self._to_client(Frame(Opcode.TEXT, msgspec.json.encode(refusal)))
            return False
        finally:
            if tally is not None and tally.event is None:
                tally.close()

    def _judge(self, facts: ModelCall) -> Decision:
        """Its questions were answered for the socket. If a new policy raises another, the socket is cut."""
        decision = self._egress.policy.decide_request(self._target, self._upgrade.method, self._upgrade.path, facts)
        if not decision.allowed:
            raise Refused(decision)
        return decision

    def _record(self, decision: Decision, found: ModelRequest | None = None) -> Event:
        event = event_of(decision, self._target, self._upgrade, self._event.credentials if decision.allowed else ())
        if decision.allowed:
            event = event._replace(status=101, actor=self._event.actor)
        return event if found is None else annotated(event, found.facts)

    def origin_writable(self, room: bool) -> None:
        (self._origin_has_room.set if room else self._origin_has_room.clear)()

    def reading(self, wanted: bool) -> None:
        (self._client_has_room.set if wanted else self._client_has_room.clear)()
        super().reading(wanted)

    # From the origin.

    def response_head(self, response: Response) -> None:
        self._is_switched = response.status == 101
        super().response_head(response)

    def response_data(self, data: bytes) -> None:
        if not self._is_switched:
            return super().response_data(data)
        try:
            messages = self._from_origin.feed(data)
            if not self._hold():
                raise BadFrames(_NO_ROOM)
        except BadFrames as error:
            self._fail(BrokenOff(str(error)))
            return self._give_up()
        for message in messages:
            if message.opcode not in CTRL_OPCODES:
                self._calls.received(bytes(message.data))
            self._to_client(message)
        if self._deadline is not None and not self._calls:
            self._give_up()

    def response_end(self, trailers: Headers) -> None:
        super().response_end(trailers)
        self._give_up()

    def origin_failed(self, failure: Unreachable, stale: bool) -> None:
        super().origin_failed(failure, stale)
        self._give_up()

    def _to_client(self, message: Frame) -> None:
        super().response_data(b"".join(frames_of(message, from_client=False)))

    def _hold(self) -> bool:
        if self._origin is None:  # Nothing would release it.
            return True
        return self._holding.resize(self._from_client.held + self._from_origin.held + self._waiting_bytes)

    # The end.

    def cut(self) -> None:
        if self._sending is not None:
            self._sending.cancel()
        super().cut()

    release = cut

    def _is_worth_waiting(self) -> bool:
        return self._calls.are_budgeted

    def _give_up(self) -> None:
        super()._give_up()
        self._holding.resize(0)
        self._calls.close()
