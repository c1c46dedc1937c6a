"""Finds the usage in a model's reply, or in one event of it, and keeps nothing else."""

from typing import Annotated, NamedTuple

import msgspec

from stockade.model.usage import TokenUsage

_Count = Annotated[int, msgspec.Meta(ge=0, le=2**40)] | None
_ENDINGS = ("message_delta", "response.completed", "response.incomplete", "response.failed")


class _Details(msgspec.Struct):
    cached_tokens: _Count = None


class _Counts(msgspec.Struct):
    """Anthropic's, and both of OpenAI's."""

    input_tokens: _Count = None
    prompt_tokens: _Count = None
    output_tokens: _Count = None
    completion_tokens: _Count = None
    total_tokens: _Count = None
    cache_creation_input_tokens: _Count = None
    cache_read_input_tokens: _Count = None
    input_tokens_details: _Details | None = None
    prompt_tokens_details: _Details | None = None
    iterations: "list[_Counts] | None" = None  # The counts above leave a compaction out.

    def usage(self) -> TokenUsage:
        details, read = self.input_tokens_details or self.prompt_tokens_details, self.cache_read_input_tokens or 0
        prompt = self.prompt_tokens or (self.input_tokens or 0) + (self.cache_creation_input_tokens or 0) + read
        reply = max(self.output_tokens or self.completion_tokens or 0, (self.total_tokens or 0) - prompt)
        own = TokenUsage(prompt, reply, read or (details and details.cached_tokens) or 0)
        return larger(own, sum((each.usage() for each in self.iterations or ()), TokenUsage()))


class _GeminiCounts(msgspec.Struct, rename="camel"):
    total_token_count: _Count = None
    prompt_token_count: _Count = None
    tool_use_prompt_token_count: _Count = None
    cached_content_token_count: _Count = None

    def usage(self) -> TokenUsage | None:
        """None without the total, which a request can have the server leave out."""
        if self.total_token_count is None:
            return None
        prompt = (self.prompt_token_count or 0) + (self.tool_use_prompt_token_count or 0)
        return TokenUsage(prompt, max(self.total_token_count - prompt, 0), self.cached_content_token_count or 0)


class _Inner(msgspec.Struct):
    usage: _Counts | None = None


class _Event(msgspec.Struct):
    """Only these places are read, so a model cannot forge its usage in what it writes."""

    type: str | None = None
    stream_id: str | None = None
    usage: _Counts | None = None
    gemini: _GeminiCounts | None = msgspec.field(default=None, name="usageMetadata")
    message: _Inner | str | None = None
    response: _Inner | str | None = None
    choices: list[msgspec.Raw] | None = None


_decode = msgspec.json.Decoder(_Event | list[_Event]).decode


class Report(NamedTuple):
    """What one reply or event says about usage."""

    usage: TokenUsage | None = None  # Of the call so far.
    is_final: bool = False
    is_only_usage: bool = False  # The chunk that a chat's stream gets for `include_usage`.
    is_error: bool = False
    lane: str | None = None


def report_in(data: bytes) -> Report:
    if b'"usage' not in data and b'"error"' not in data and b'"response.failed"' not in data:
        return Report()
    try:
        found: _Event | list[_Event] = _decode(data)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return Report()
    usage, last = None, _Event()
    for last in found if isinstance(found, list) else [found]:
        inner = (each.usage for each in (last.message, last.response) if isinstance(each, _Inner))
        for counts in filter(None, (last.usage, last.gemini, *inner)):
            if (each := counts.usage()) is not None:
                usage = larger(usage or each, each)
    is_only_usage = usage is not None and last.choices == []
    return Report(usage, is_only_usage or last.type in _ENDINGS, is_only_usage, last.type == "error", last.stream_id)


def larger(one: TokenUsage, other: TokenUsage) -> TokenUsage:
    """A stream's counts only grow, and a later event may leave some out."""
    return TokenUsage(max(one.input, other.input), max(one.output, other.output), max(one.cached, other.cached))
