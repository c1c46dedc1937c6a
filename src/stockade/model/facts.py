"""What a record holds for programs to read. Its `detail` is for people, and nothing parses that.

A new kind of fact is one more field of `Facts`. All of them are stored as one JSON object, so it needs no migration.
A fact is made of text, whole numbers, booleans, tuples and frozen values of those.
"""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any

import msgspec

from stockade.model import limits
from stockade.model.bodies import ModelCall, Operations
from stockade.model.push import Push
from stockade.model.usage import TokenUsage


class Cause(StrEnum):
    """What a policy's rules objected to, where the record's reason does not say it all."""

    ADDRESS = "address"  # One that the host resolved to, or is.
    NO_HTTP_RULE = "no-http-rule"
    NO_GIT_RULE = "no-git-rule"
    GIT_PUSH = "git-push"
    GIT_DELETE = "git-delete"
    GIT_OPTION = "git-option"
    NO_GRAPHQL_RULE = "no-graphql-rule"
    GRAPHQL_BOUNDS = "graphql-bounds"  # An entry allows the root field, with other `arguments` or `fields`.
    NO_MCP_RULE = "no-mcp-rule"
    NO_MODEL_ENDPOINT = "no-model-endpoint"  # In place of NO_HTTP_RULE: an exception would let it pass unjudged.
    MODEL = "model"
    MODEL_TOOL = "model-tool"


class RuleDenial(msgspec.Struct, frozen=True, omit_defaults=True):
    """How a policy's rules came to deny a call."""

    by_ceiling: bool = False
    cause: Cause | None = None
    name: str | None = None  # The ref, push option, operation, model or tool that was refused.
    quiet: bool = False  # By a rule with `quiet: true`, so nobody is told of it.


class WorkspaceChange(msgspec.Struct, frozen=True, omit_defaults=True):
    """What was written back to a host folder, held, applied, discarded or undone."""

    folder: str
    count: int  # Of paths. The list may be cut.
    paths: tuple[str, ...]
    reason: str | None = None  # For holding them.


class Facts(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """The typed fields of one record. The proxy sets them, and `policy learn`, hints and exports read them."""

    push: Push | None = None
    operations: Operations | None = None  # Of GraphQL or MCP, without repeats.
    model: ModelCall | None = None
    usage: TokenUsage | None = None
    failure: str | None = None  # Why an allowed call did not get through: the word in `Stockade-Error`.
    denial: RuleDenial | None = None
    path_rest: str | None = None  # Of a request that rules denied: what `path` had no room for. An exception needs it.
    tcp: bool = False  # Allowed by `protocol: tcp`, so nothing of it was read.
    workspace: WorkspaceChange | None = None
    truncated: bool = False  # Lists or texts were cut, to fit the bound.


NO_FACTS = Facts()


def facts_of(record: Mapping[str, Any]) -> Facts:
    """Of a record as the store or the API gives it. Kinds that only a later version knows are passed over."""
    try:
        return msgspec.convert(record.get("facts") or {}, Facts)
    except msgspec.ValidationError:  # It was edited, which `audit verify` reports.
        return NO_FACTS


def bounded(facts: Facts) -> Facts:
    """As a record can hold them: valid Unicode, and at most RECORD_FACTS bytes of JSON."""
    try:
        if len(msgspec.json.encode(facts)) <= limits.RECORD_FACTS:
            return facts
    except UnicodeEncodeError:  # Half a surrogate pair, as in the name of a file that is not UTF-8.
        pass
    whole, items, characters = msgspec.to_builtins(facts), limits.RECORD_FACTS // 4, limits.RECORD_FACTS
    kept = _cut(whole, None, None)
    while len(msgspec.json.encode(kept)) > limits.RECORD_FACTS and characters:
        # Whole items go first, since a name that is cut short is another name.
        items, characters = (items * 3 // 4, characters) if items else (0, characters // 2)
        kept = _cut(whole, items, characters) | {"truncated": True}
    return msgspec.convert(kept, type(facts))


def _cut(value: Any, items: int | None, characters: int | None) -> Any:
    if isinstance(value, dict):
        return {name: _cut(each, items, characters) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_cut(each, items, characters) for each in value[:items]]
    return value[:characters].encode(errors="backslashreplace").decode() if isinstance(value, str) else value
