"""Finds what a request would have a model's provider do itself: call out, run code, or use what it keeps.

The shapes are those of each provider's own SDK. All are looked for in every API, since a gateway may translate.
"""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from stockade.model.bodies import Api
from stockade.wire.inspect.strict_json import Effort, Node, Usual, fold

WEB_SEARCH, WEB_FETCH, MCP, CODE, URLS, FILES = "web_search", "web_fetch", "mcp", "code_execution", "urls", "files"

# Beneath these lie the agent's own schemas, arguments and results.
_OWN_DATA = "inputschema inputexamples parameters schema outputschema metadata clientmetadata labels logitbias"
OPAQUE = {
    Api.ANTHROPIC: frozenset(f"{_OWN_DATA} input".split()),
    Api.OPENAI: frozenset(f"{_OWN_DATA} arguments headers env".split()),
    Api.GEMINI: frozenset(
        f"{_OWN_DATA} args response parametersjsonschema responseschema responsejsonschema partmetadata".split()
    ),
}

# Tools by their `type` without its date. The agent runs these, or they only choose among its own.
_AGENTS_OWN = frozenset(
    "function custom namespace bash text_editor memory wait clock computer computer_use_preview computer_toolset "
    "browser_toolset local_shell apply_patch tool_search tool_search_tool_regex tool_search_tool_bm25 "
    "tool_reference".split()
)
_BY_TYPE = {
    **dict.fromkeys(("web_search", "web_search_preview"), WEB_SEARCH),
    **dict.fromkeys(("code_execution", "code_interpreter", "programmatic_tool_calling", "container_upload"), CODE),
    **dict.fromkeys(("mcp", "mcp_toolset"), MCP),
    "web_fetch": WEB_FETCH,
    "file_search": FILES,
}
_DATE = re.compile(r"_20\d\d_?\d\d_?\d\d\Z")
_TOOL_PLACES = ("tools", "definition")

# Fields of a request or of a tool, by folded key. Gemini names its tools in this way.
_BY_FIELD = {
    **dict.fromkeys(("googlesearch", "googlesearchretrieval", "enterprisewebsearch", "websearchoptions"), WEB_SEARCH),
    **dict.fromkeys(("codeexecution", "container"), CODE),
    **dict.fromkeys(("filesearch", "cachedcontent"), FILES),
    **dict.fromkeys(("mcpservers", "serverurl", "connectorid"), MCP),
    "urlcontext": WEB_FETCH,
    "conversation": "conversation",  # Others can read it.
    "background": "background",  # Its reply has no usage, and its end calls the account's webhooks.
}
_GEMINI_AGENTS_OWN = ("functiondeclarations", "computeruse")
# Providers add fields every month, and agents send them at once. One that we do not know is refused if it names a place
# or sounds like a way out.
_SOUNDS_LIKE_A_CALL = re.compile(
    r"search|tool|plugin|mcp|url|uri\b|fetch|web|brows|server|source|base|host|endpoint|hook|callback|ground|container"
    r"|skill|agent|file|connector|exec|retriev|extra"
)
_HARMLESS_FIELDS = frozenset(
    "messages system input instructions contents content requests systeminstruction prediction suffix stop "
    "stopsequences tools toolchoice toolconfig paralleltoolcalls maxtoolcalls functions function custom description "
    "format text responseformat outputconfig outputformat generationconfig generatecontentrequest contextmanagement "
    "compaction include metadata clientmetadata labels user userprofileid servertimeoutminutes execution environment "
    "configs inputschema inputexamples parameters outputschema".split()
)

_LINKS = frozenset(("url", "uri", "imageurl", "fileurl", "audiourl", "videourl", "fileuri", "documenturl"))
_POINTING = _LINKS | {"fileid", "filedata", "serverurl", "connectorid", "model", "tools"}
# What an earlier turn has found or cited. Its `url` and `file_id` are only text.
_HISTORY = frozenset("citations annotations urlcitation tabs statechanges sources action results".split())
_LINKS_OF = {"results": WEB_SEARCH, "outputs": CODE, "mcpservers": MCP, "streamablehttptransport": MCP}  # By parent.
_RESULTS = ("web_search_result", "web_fetch_result", "code_execution_output", "bash_code_execution_output")
_INLINE_SOURCES = ("base64", "text", "content")
_SCHEME = re.compile(r"\s*(?!data:)[a-z][a-z0-9+.-]{0,20}:", re.IGNORECASE)
_BYTES_PER_STEP = 64
_SEARCHING_MODEL = re.compile(r"search|:online|sonar|compound", re.IGNORECASE)


def tools_in(node: Node, api: Api, effort: Effort) -> Iterator[str]:
    """Of one object, apart from those within it."""
    parent, fields, _ = node
    kind = fields.get("type")
    if parent in ("", "generatecontentrequest"):
        yield from _in_fields(node, effort)
    elif parent in _TOOL_PLACES:
        yield from _in_tool(node, api, effort)
    elif parent == "source" and kind not in _INLINE_SOURCES:
        yield {"url": URLS, "file": FILES}.get(str(kind), str(kind or "source"))
    elif isinstance(kind, str) and (known := _BY_TYPE.get(_DATE.sub("", kind))):
        yield known
    if not _POINTING.isdisjoint(fields):
        yield from _pointed_at(node, parent in _HISTORY or (parent == "content" and kind in _RESULTS))


def is_plain(node: Node) -> bool:
    """A fast path for most of a conversation's objects: `tools_in` would find nothing, and none names a model."""
    parent, fields, _ = node
    return parent in _TURNS and _POINTING.isdisjoint(fields) and fields.get("type") in _PLAIN_TYPES


_TURNS = frozenset("messages content contents parts input system toolcalls function cachecontrol".split())
_PLAIN_TYPES = (None, "text", "tool_use", "tool_result", "thinking", "message", "input_text", "output_text", "function")
# Such objects as SDKs spell them. Their keys need no folding, which is most of the time that a conversation takes.
_USUAL_KEYS = (
    "role content type text id name input tool_use_id is_error cache_control thinking signature tool_calls "
    "tool_call_id function arguments parts functionCall functionResponse thought thoughtSignature"
)
USUAL = Usual(_TURNS, {each: fold(each) for each in _USUAL_KEYS.split()}, _PLAIN_TYPES)


def tools_of_model(name: str) -> Iterator[str]:
    if _SEARCHING_MODEL.search(name):
        yield WEB_SEARCH


def _in_tool(node: Node, api: Api, effort: Effort) -> Iterator[str]:
    fields = node.fields
    if api is Api.GEMINI:
        for key, value in node.as_sent.items():
            if value is not None and fold(key) not in _GEMINI_AGENTS_OWN:
                yield _BY_FIELD.get(fold(key), _snake_case(key))
        return
    kind = _DATE.sub("", str(fields.get("type") or "function"))
    if kind == "shell":
        environment = fields.get("environment") or {"type": "local"}
        yield from () if isinstance(environment, dict) and environment.get("type") == "local" else (CODE,)
    elif kind in _AGENTS_OWN or (kind == "video_read" and fields.get("execution") == "client"):
        yield from _in_fields(node, effort)
    else:
        yield _BY_TYPE.get(kind, kind)


def _in_fields(node: Node, effort: Effort) -> Iterator[str]:
    for (key, value), as_sent in zip(node.fields.items(), node.as_sent, strict=True):
        if key in _HARMLESS_FIELDS or value is None or value is False or value == []:
            continue
        if key in _BY_FIELD:
            yield _BY_FIELD[key]
        elif key == "prompt":  # A stored one brings its own tools. The older completions have their text here.
            yield from ("prompt",) if isinstance(value, dict) else ()
        elif _SOUNDS_LIKE_A_CALL.search(key) or _holds_a_place(value, effort):
            yield _snake_case(as_sent)


def _holds_a_place(value: Any, effort: Effort) -> bool:
    if isinstance(value, str):
        return "://" in value
    text = msgspec.json.encode(value) if isinstance(value, dict | list) else b""
    effort.spend(len(text) // _BYTES_PER_STEP)  # Tools within tools have the same bytes written again and again.
    return b"://" in text


def _pointed_at(node: Node, is_history: bool) -> Iterator[str]:
    for key in _POINTING.intersection(node.fields):
        value = node.fields[key]
        if key == "tools":  # Some servers take a tool's bare name.
            yield from (str(each) for each in _leaves(value) if each is not None)
        elif value is None or isinstance(value, dict) or key == "model" or (is_history and key in ("url", "fileid")):
            continue
        elif key in _BY_FIELD:
            yield _BY_FIELD[key]
        elif key in _LINKS:
            if not (isinstance(value, str) and value.startswith("data:")):
                yield _LINKS_OF.get(node.parent, URLS)
        elif not isinstance(value, str) or _SCHEME.match(value):
            yield URLS
        elif key == "fileid":
            yield FILES


def _leaves(value: Any) -> Iterator[Any]:
    pending = [value]
    while pending:
        if isinstance(each := pending.pop(), list):
            pending += each
        elif not isinstance(each, dict):
            yield each


def _snake_case(key: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|-", "_", key).lower()
