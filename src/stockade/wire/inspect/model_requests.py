"""Reads a request to a model API: its models, what its provider would do, and the most that it could use."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote

import msgspec

from stockade.model import limits
from stockade.model.bodies import Api, ModelCall
from stockade.model.model_apis import CHAT_PATHS, Endpoint, Purpose
from stockade.model.text import quoted
from stockade.model.usage import NO_USAGE, TokenUsage
from stockade.wire.events import WEBSOCKET, Request
from stockade.wire.inspect import provider_tools, strict_json
from stockade.wire.inspect.strict_json import Ambiguous, Effort, Node, TooLarge

UNNAMED = "unnamed"  # Stands for the server's default model.

_NAME = re.compile(rf"[\w.:/@+-]{{1,{limits.INSPECTED_NAME}}}", re.ASCII)
_NAMES = 64  # Of models and of tools in one request, so that its record holds them all.
# Google's servers take any field, and even the method, from the URL.
_PARAMETER = re.compile(
    r"(?:beta|api-version|key|alt|limit|(?:after|before)(?:_id)?|order|page(?:Size|Token|_size|_token)?|client_version"
    r"|filter|lifecycle(?:%5B%5D|\[\])?)=[\w.%=+/~-]*|",
    re.ASCII,
)
_NAMING_MODELS = ("", "generatecontentrequest", "requests", "fallbacks", "tools", "definition", "svg")
_BYTES_PER_TOKEN, _BLOB_BYTES_PER_TOKEN = 4, 256  # Of text, and of an image or a document in base64.
_BLOBS = ("data", "filedata", "imageurl", "url")
_OUTPUT_MOST = 1_000_000  # No model writes more, whatever the request says.


class ModelRequest(NamedTuple):
    """What was read of one HTTP request, or of one message on a WebSocket."""

    facts: ModelCall
    most: TokenUsage = NO_USAGE  # An estimate of its input, and its limit of output. Nothing if it uses no tokens.
    continues: bool = False  # Its provider keeps the earlier turns, so its size says little about its input.
    replacement: bytes | None = None  # The body to send in its place, which asks for the usage.
    lane: str | None = None  # On a WebSocket, its `stream_id`.


def read(endpoint: Endpoint, request: Request, data: bytes, effort: Effort) -> ModelRequest:
    """Raises Ambiguous."""
    for parameter in (request.query or "").split("&"):
        if not _PARAMETER.fullmatch(parameter):
            name = quoted(parameter.partition("=")[0])
            raise Ambiguous(f"the URL's {name} could change what the request means; remove it")
    if (request.upgrade == WEBSOCKET) != (endpoint.purpose is Purpose.SOCKET):
        raise Ambiguous(
            f"this endpoint takes {'no WebSocket' if request.upgrade == WEBSOCKET else 'a WebSocket alone'}"
        )
    if endpoint.method == "GET":
        if data:
            raise Ambiguous("a GET with a body can be read in two ways; send none")
        return ModelRequest(ModelCall(endpoint.api))
    body = strict_json.parse(data := strict_json.text_of(request, data, effort), effort)
    in_path = unquote(request.path.rpartition("/")[2]).rpartition(":")[0] if endpoint.api is Api.GEMINI else None
    found = _read_body(endpoint, body, len(data), in_path, effort)
    if endpoint.path in CHAT_PATHS and body.get("stream") is True:
        options = body.get("stream_options") or {}
        if isinstance(options, dict) and options.get("include_usage") is not True:
            asking = body | {"stream_options": options | {"include_usage": True}}
            return found._replace(replacement=msgspec.json.encode(asking))
    return found


def read_message(endpoint: Endpoint, data: bytes, effort: Effort) -> ModelRequest:
    """One of the client's on the WebSocket of OpenAI's responses. Raises Ambiguous."""
    body = strict_json.parse(data, effort)
    kind = body.get("type") if isinstance(body, dict) else None
    found = _read_body(endpoint, body, len(data), None, effort, needs_model=kind == "response.create")
    found = found._replace(lane=str(body["stream_id"])[: limits.INSPECTED_NAME] if body.get("stream_id") else None)
    if kind in ("response.create", "response.steer"):
        return found
    tools = () if kind == "response.cancel" else (_name(str(kind)),)
    return found._replace(facts=ModelCall(endpoint.api, found.facts.models, found.facts.tools + tools), most=NO_USAGE)


def _read_body(
    endpoint: Endpoint, body: Any, size: int, in_path: str | None, effort: Effort, needs_model: bool = True
) -> ModelRequest:
    if not isinstance(body, dict):
        raise Ambiguous("the body is not a JSON object")
    api, blobs = endpoint.api, 0
    models, tools = set() if in_path is None else {_name(in_path)}, set[str]()
    nodes: Iterable[Node] = strict_json.nodes(body, provider_tools.OPAQUE[api], effort, provider_tools.USUAL)
    if size <= limits.READ_AT_ONCE_BYTES:  # An object's lists are paid for after it, and are looked into below.
        nodes = list(nodes)
    for node in nodes:
        if provider_tools.is_plain(node):
            continue
        tools.update(map(_name, provider_tools.tools_in(node, api, effort)))
        models.update(_models_in(node, api))
        if node.fields.get("type") != "text":  # A document of plain text has that in `data`.
            blobs += sum(len(value) for key in _BLOBS if isinstance(value := node.fields.get(key), str))
        if max(len(models), len(tools)) > _NAMES:
            raise TooLarge(f"the request names over {_NAMES} models or kinds of tool")
    if needs_model and in_path is None and body.get("model") is None:
        models.add(UNNAMED)
    tools.update(tool for name in models for tool in provider_tools.tools_of_model(name))
    facts = ModelCall(api, tuple(sorted(models)), tuple(sorted(tools)))
    if endpoint.purpose is Purpose.COUNT:
        return ModelRequest(facts)
    prompt = max(size - blobs, 0) // _BYTES_PER_TOKEN + blobs // _BLOB_BYTES_PER_TOKEN
    only_warms_up = endpoint.purpose is Purpose.SOCKET and body.get("generate") is False
    reply = 0 if endpoint.purpose is Purpose.EMBED or only_warms_up else _output_limit(endpoint, body)
    continues = bool(body.get("previous_response_id") or body.get("thread") or body.get("conversation"))
    return ModelRequest(facts, TokenUsage(prompt, reply, estimated=prompt + reply, calls=1), continues)


def _models_in(node: Node, api: Api) -> Iterator[str]:
    if node.parent not in _NAMING_MODELS:
        return
    for key in ("model", "models", "fallbacks"):
        value = node.fields.get(key)
        for each in value if isinstance(value, list) else [value]:
            if each is not None and not (key != "model" and isinstance(each, dict)):
                yield _name(str(each).removeprefix("models/") if api is Api.GEMINI else str(each))


def _name(text: str) -> str:
    if not _NAME.fullmatch(text):
        raise Ambiguous(f"{quoted(text)} is not the plain name of a model or a tool")
    return text


def _output_limit(endpoint: Endpoint, body: dict[str, Any]) -> int:
    """By the exact keys of this endpoint, since its provider would pass over any other."""
    if endpoint.api is Api.GEMINI:
        settings = body.get("generationConfig")
        settings = settings if isinstance(settings, dict) else {}
        each, choices = [settings.get("maxOutputTokens")], [strict_json.folded(settings).get("candidatecount")]
    elif endpoint.api is Api.ANTHROPIC or endpoint.path in CHAT_PATHS:
        each, choices = (
            [body.get("max_tokens"), body.get("max_completion_tokens")],
            [body.get("n"), body.get("best_of")],
        )
        if isinstance(fallbacks := body.get("fallbacks"), list) and any(each):
            each += [other.get("max_tokens") for other in fallbacks if isinstance(other, dict)]
    else:
        each, choices = [body.get("max_output_tokens")], []
    prompts = body.get("prompt")  # The older completions answer each of a list, unless that is one prompt's tokens.
    answers = sum(type(one) is not int for one in prompts) if isinstance(prompts, list) else 1
    return min(_largest(each, limits.OUTPUT_TOKENS) * _largest(choices, 1) * max(answers, 1), _OUTPUT_MOST)


def _largest(values: list[Any], default: int) -> int:
    """A server may also take 8.0 or "8" for a number. What is no count at all stands for the default."""

    def count(value: Any) -> int:
        with contextlib.suppress(TypeError, ValueError):
            if (number := float(value) if isinstance(value, str) else value) >= 1:
                return int(min(number, _OUTPUT_MOST))
        return default

    return max((count(each) for each in values if each is not None), default=default)
