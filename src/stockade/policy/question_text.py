"""Formats a pending approval as one line for the approver, with what tells its request from others that are waiting."""

from collections.abc import Sequence

from stockade.policy.calls import Call, RequestSummary

_SHOWN = 160  # Characters of each part.
_BEFORE = 40  # Of those, ahead of a difference.


def describe(call: Call, request: RequestSummary | None, siblings: Sequence[RequestSummary] = ()) -> str:
    if request is None:
        return str(call)
    others = [each for each in siblings if each.identity != request.identity]
    line = f"{request.method} {call.place}{_excerpt(request.path, [each.path for each in others])}"
    if request.query:
        line += f"?{_excerpt(request.query, [each.query or '' for each in others])}"
    if call.operation:
        line += f" [{call.operation}]"
    notes = []
    if request.body is not None:
        line += f" body: {_excerpt(request.body, [each.body or '' for each in others])}"
        notes.append(f"{request.body_size:,} bytes")
    if not request.is_whole:
        notes.append("a stream: more can follow, unseen")
    if twins := [each for each in others if _shown(each) == _shown(request)]:
        own = [each for each in request.headers.split("\n") if any(each not in twin.headers for twin in twins)]
        notes.append("; ".join(own)[:_SHOWN] or "it differs from another in a part that is masked or not shown")
    return f"{line} ({'; '.join(notes)})" if notes else line


def _shown(request: RequestSummary) -> tuple[object, ...]:
    return request.method, request.path, request.query, request.body, request.body_size


def _excerpt(text: str, others: Sequence[str]) -> str:
    """Its start, and the place where it parts from the most similar of the others if that lies further on."""
    shared = max((_shared_length(text, each) for each in others if each != text), default=0)
    start = shared - _BEFORE
    if len(text) <= 2 * _SHOWN:
        return text
    if start <= _SHOWN:
        return f"{text[: 2 * _SHOWN]}..."
    return f"{text[:_SHOWN]}...{text[start : start + _SHOWN]}{'...' * (start + _SHOWN < len(text))}"


def _shared_length(one: str, other: str) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (left, right) in pairs if left != right), min(len(one), len(other)))
