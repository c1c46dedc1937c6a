"""The inspector of MCP over streamable HTTP, for a rule's `mcp`. It also keeps denied tools out of `tools/list`."""

from collections.abc import Callable
from http import HTTPStatus

from msgspec.structs import replace

from stockade.model.bodies import METHOD, TOOL, Language, Operation, Operations
from stockade.model.record import Event, Reason
from stockade.policy.decision import Decision
from stockade.policy.hosts import Target
from stockade.proxy.egress.verdicts import Reply
from stockade.proxy.filters.inspectors import json_body
from stockade.proxy.filters.inspectors.readers import Reader
from stockade.proxy.filters.inspectors.replies import ReplyParts
from stockade.proxy.http.context import SandboxContext
from stockade.proxy.http.held_body import BodyStorage, HeldBody
from stockade.proxy.http.streams import OriginStream
from stockade.proxy.http.wrapped_stream import WrappedStream
from stockade.wire import server_events
from stockade.wire.events import Headers, Request, Response
from stockade.wire.inspect import mcp_messages
from stockade.wire.inspect.mcp_messages import McpRequest
from stockade.wire.inspect.strict_json import Effort

_LISTING = Operation(METHOD, "tools/list")
_DENIED = -31403  # Outside the range that JSON-RPC reserves, and that MCP takes its own codes from.


class McpInspector(json_body.JsonInspector[McpRequest]):
    """Reads one request's tools and methods, and refuses with a JSON-RPC error."""

    def __init__(self, reader: Reader, sandbox: SandboxContext, target: Target) -> None:
        super().__init__(reader)
        self._sandbox, self._target = sandbox, target
        self._listed_at: str | None = None  # The request's path, if its response may list tools.
        self._filter: _ToolFilter | None = None

    def parse(self, request: Request, data: bytes, effort: Effort) -> McpRequest:
        json_body.require_no_upgrade(request)
        return mcp_messages.read(request, data, effort)

    async def read(self, request: Request, body: HeldBody | None) -> Request:
        await super().read(request, body)
        # A GET may resume the answer to an earlier request.
        if request.method != "GET" and not (self._found and _LISTING in self._found.facts.items):
            return request
        self._listed_at = request.path
        return json_body.asking_for_plain(request)

    def watch(self, origin: OriginStream, event: Event) -> OriginStream:
        if self._listed_at is None:
            return origin
        self._filter = _ToolFilter(origin, self._sandbox.body_storage, self._is_denied)
        return self._filter

    def _is_denied(self, tool: str) -> bool:
        call = Operations(Language.MCP, (Operation(TOOL, tool),))
        return not self._sandbox.egress.policy.decide_request(
            self._target, "POST", self._listed_at or "/", call
        ).allowed

    def refusal(self, denial: Decision) -> Reply:
        """With 200, since clients take a 403 for a failed login and show the model nothing."""
        error = {"code": _DENIED, "message": json_body.message_of(denial), "data": {"reason": denial.reason}}
        ids, is_batch = (self._found.ids, self._found.is_batch) if self._found else ((), False)
        answers = [{"jsonrpc": "2.0", "id": each, "error": error} for each in ids or [None]]
        status = HTTPStatus.OK if ids and denial.reason is not Reason.RATE else None
        return json_body.json_reply(denial, answers if is_batch and ids else answers[0], status)

    def release(self) -> None:
        if self._filter is not None:
            self._filter.release()


class _ToolFilter(WrappedStream):
    """Takes denied tools out of the lists in one response, which is JSON or a stream of events."""

    def __init__(self, origin: OriginStream, storage: BodyStorage, is_denied: Callable[[str], bool]) -> None:
        super().__init__(origin)
        self._storage, self._is_denied = storage, is_denied
        self._parts: ReplyParts | None = None

    def response_head(self, response: Response) -> None:
        if response.status == HTTPStatus.OK:
            self._parts = ReplyParts(response, self._storage)
            response = replace(response, length=None, streamed=True, is_whole=False)
        super().response_head(response)

    def response_data(self, data: bytes) -> None:
        if self._parts is not None:
            events, unread = self._parts.feed(data)
            data = b"".join(map(self._filtered, events)) + unread
        super().response_data(data)

    def response_end(self, trailers: Headers) -> None:
        self._origin = None
        if self._parts is not None:
            rest = self._parts.rest()
            super().response_data(mcp_messages.without_tools(rest, self._is_denied) or rest)
        super().response_end(trailers)

    def _filtered(self, event: bytes) -> bytes:
        data = mcp_messages.without_tools(server_events.data_of(event), self._is_denied)
        return event if data is None else server_events.with_data(event, data)

    def release(self) -> None:
        if self._parts is not None:
            self._parts.rest()
