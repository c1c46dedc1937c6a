"""The inspector of model APIs, for a rule's `model`."""

from http import HTTPStatus
from typing import Any

from msgspec.structs import replace

from stockade.model.bodies import Api
from stockade.model.model_apis import Endpoint, Purpose
from stockade.model.record import Event
from stockade.policy.decision import Decision
from stockade.policy.hosts import Target
from stockade.proxy.egress.verdicts import Reply, status_of
from stockade.proxy.filters.inspectors import json_body
from stockade.proxy.filters.inspectors.model_socket import ModelSocket
from stockade.proxy.filters.inspectors.model_usage import Tally, UsageStream
from stockade.proxy.filters.inspectors.readers import Reader
from stockade.proxy.http.context import SandboxContext
from stockade.proxy.http.held_body import HeldBody
from stockade.proxy.http.streams import OriginStream
from stockade.wire.events import Request
from stockade.wire.inspect import model_requests
from stockade.wire.inspect.model_requests import ModelRequest
from stockade.wire.inspect.strict_json import Effort

# The error's type for Anthropic and OpenAI, and its status for Gemini.
_ERRORS = {
    HTTPStatus.BAD_REQUEST: ("invalid_request_error", "FAILED_PRECONDITION"),
    HTTPStatus.FORBIDDEN: ("permission_error", "PERMISSION_DENIED"),
    HTTPStatus.TOO_MANY_REQUESTS: ("rate_limit_error", "RESOURCE_EXHAUSTED"),
}


class ModelInspector(json_body.JsonInspector[ModelRequest]):
    """Reads one request's models and tools, counts its tokens, and refuses with the provider's own error."""

    _request: Request

    def __init__(self, reader: Reader, sandbox: SandboxContext, target: Target, endpoint: Endpoint) -> None:
        super().__init__(reader)
        self._sandbox, self._target, self._endpoint = sandbox, target, endpoint
        self._tally: Tally | None = None
        self._stream: UsageStream | ModelSocket | None = None
        self._asks_for_usage = False

    def parse(self, request: Request, data: bytes, effort: Effort) -> ModelRequest:
        return model_requests.read(self._endpoint, request, data, effort)

    async def read(self, request: Request, body: HeldBody | None) -> Request:
        await super().read(request, body)
        if body is not None and self._found is not None:
            if self._found.replacement is not None:
                body.replace(self._found.replacement)
                request = json_body.without_headers(request, b"content-encoding", b"content-md5", b"content-digest")
                self._found, self._asks_for_usage = self._found._replace(replacement=None), True
            request = replace(request, length=body.size, streamed=False)
        self._request = json_body.asking_for_plain(request)
        return self._request

    async def admit(self, decision: Decision) -> None:
        if self._found is not None and self._found.most.calls:
            self._tally = Tally(self._sandbox.egress, self._found)
            await self._tally.admit(self._target)

    def watch(self, origin: OriginStream, event: Event) -> OriginStream:
        sandbox, endpoint = self._sandbox, self._endpoint
        if endpoint.purpose is Purpose.SOCKET:
            self._stream = ModelSocket(
                origin, sandbox, self._target, self._request, event, endpoint, self._reader, self._event_for
            )
        elif self._tally is not None:
            self._stream = UsageStream(origin, self._tally, event, sandbox.body_storage, self._asks_for_usage)
        return self._stream or origin

    def refusal(self, denial: Decision) -> Reply:
        reply = json_body.json_reply(denial, self._error_for(denial))
        if denial.retry_after is None:
            reply[0].headers.append((b"X-Should-Retry", b"false"))  # Anthropic's and OpenAI's SDKs obey it.
        return reply

    def _error_for(self, denial: Decision) -> dict[str, Any]:
        status, message = status_of(denial), json_body.message_of(denial)
        kind, gemini_status = _ERRORS.get(status, _ERRORS[HTTPStatus.FORBIDDEN])
        match self._endpoint.api:
            case Api.ANTHROPIC:
                return {"type": "error", "error": {"type": kind, "message": message}}
            case Api.OPENAI:
                return {"error": {"message": message, "type": kind, "param": None, "code": f"stockade_{denial.reason}"}}
            case Api.GEMINI:
                return {"error": {"code": status.value, "message": message, "status": gemini_status}}

    def _event_for(self, denial: Decision) -> dict[str, Any]:
        """The same error, as a message on a WebSocket."""
        error = self._error_for(denial)["error"]
        headers = {} if denial.retry_after is None else {"headers": {"retry-after": str(denial.retry_after)}}
        return {"type": "error", "status": status_of(denial).value, "error": error | headers}

    def release(self) -> None:
        if self._stream is not None:
            self._stream.release()
        elif self._tally is not None:
            self._tally.close()
