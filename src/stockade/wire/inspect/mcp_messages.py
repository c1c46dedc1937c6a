"""Reads the JSON-RPC messages of MCP's streamable HTTP transport, and takes tools out of a server's list."""

import base64
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from stockade.model import limits
from stockade.model.bodies import METHOD, TOOL, Language, Operation, Operations
from stockade.wire.events import Request, field
from stockade.wire.inspect import strict_json
from stockade.wire.inspect.strict_json import Ambiguous, Effort, TooLarge

_CALL = "tools/call"
_OWN_DATA = ("arguments", "result", "error", "inputresponses", "capabilities", "meta")


class McpRequest(NamedTuple):
    """What was read of one HTTP request."""

    facts: Operations
    ids: tuple[int | str, ...] = ()  # Of the messages that expect an answer.
    is_batch: bool = False


def read(request: Request, data: bytes, effort: Effort) -> McpRequest:
    """Raises Ambiguous."""
    if request.method != "POST":
        if data:
            raise Ambiguous(f"a {request.method} with a body is no part of MCP; use POST")
        return McpRequest(Operations(Language.MCP))
    body = strict_json.body_of(request, data, effort)
    batch = body if isinstance(body, list) else [body]
    if not 0 < len(batch) <= limits.OPERATIONS:
        raise TooLarge(f"a batch holds from 1 to {limits.OPERATIONS} messages")
    found, ids = [], []
    for message in batch:
        if not isinstance(message, dict):
            raise Ambiguous("the body is not a JSON-RPC message")
        top, *_ = strict_json.nodes(message, _OWN_DATA, effort)
        _require_same(request, b"mcp-method", top.fields.get("method"))
        if "method" not in top.fields:  # An answer to the server's own request.
            continue
        found.append(_operation(request, top.fields))
        if type(number := top.fields.get("id")) in (int, str) and len(str(number)) <= limits.INSPECTED_NAME:
            ids.append(top.fields["id"])
    return McpRequest(Operations(Language.MCP, tuple(found)), tuple(ids), batch is body)


def _operation(request: Request, message: dict[str, Any]) -> Operation:
    method = _name(message["method"], "`method`")
    if not method.isascii():  # Some fold to `tools/call` for a server that ignores case.
        raise Ambiguous("`method` is not plain ASCII")
    if strict_json.fold(method) != _CALL:
        return Operation(METHOD, method)
    parameters = message.get("params")
    name = _name(
        strict_json.folded(parameters).get("name") if isinstance(parameters, dict) else None, "the tool's name"
    )
    _require_same(request, b"mcp-name", name)
    return Operation(TOOL, name)


def _name(value: Any, what: str) -> str:
    is_text = isinstance(value, str) and 0 < len(value) <= limits.INSPECTED_NAME
    if not (is_text and value.isprintable() and value == value.strip() and "\ufffd" not in value):
        raise Ambiguous(f"{what} is missing, too long, or not plain text")
    return str(value)


def _require_same(request: Request, header: bytes, value: Any) -> None:
    """A gateway may route by these, and never read the body."""
    plain = str(value).encode()
    if field(request.headers, header) not in (None, plain, b"=?base64?%b?=" % base64.b64encode(plain)):
        raise Ambiguous(f"the header {header.decode().title()} does not say what the body says")


def without_tools(data: bytes, is_hidden: Callable[[str], bool]) -> bytes | None:
    """A server's message or batch, if it lists a tool that `is_hidden`. Else None."""
    if len(data) > limits.TOOL_LIST_BYTES or b'"tools"' not in data:
        return None
    try:
        body = msgspec.json.decode(data)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return None
    has_changed = False
    for message in body if isinstance(body, list) else [body]:
        match message:
            case {"result": {"tools": list(tools)} as result}:
                names = [each.get("name") if isinstance(each, dict) else None for each in tools]
                hidden = {each for each in names if isinstance(each, str) and is_hidden(each)}
                result["tools"] = [x for x, name in zip(tools, names, strict=True) if str(name) not in hidden]
                has_changed = has_changed or bool(hidden)
    return msgspec.json.encode(body) if has_changed else None
