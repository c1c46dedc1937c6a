"""A filter's changes to a request's headers, kept by position, so that they serve the next request of that shape."""

from stockade.wire.events import Headers

Edits = list[tuple[int, tuple[bytes, bytes] | None]]
"""Each replaces the field at a position, or with None removes it. They are made in order."""


def edited(headers: Headers, edits: Edits) -> Headers:
    result = headers.copy()
    for at, field in edits:
        if field is None:
            del result[at]
        else:
            result[at] = field
    return result
