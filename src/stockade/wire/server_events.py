"""Splits a stream of server-sent events (HTML, section 9.2), without changing a byte of it."""

import re

_END = re.compile(rb"\n\r?\n|\r\r")
_NAME = re.compile(rb"[\r\n]?event: ?([^\r\n]*)")
_DATA = re.compile(rb"(?:\A|(?<=[\r\n]))data: ?([^\r\n]*)(?:\r\n|\r|\n|\Z)")


class EventSplitter:
    """Gives each event as soon as its blank line has come."""

    def __init__(self) -> None:
        self.rest = bytearray()  # Of an event that has not ended.

    def feed(self, data: bytes) -> list[bytes]:
        searched, start, events = max(len(self.rest) - 2, 0), 0, []
        self.rest += data
        for end in [each.end() for each in _END.finditer(self.rest, searched)]:
            events.append(bytes(self.rest[start:end]))
            start = end
        del self.rest[:start]
        return events


def name_of(event: bytes) -> bytes:
    """If its first line gives one."""
    return found[1] if (found := _NAME.match(event)) else b""


def data_of(event: bytes) -> bytes:
    return b"\n".join(_DATA.findall(event))


def with_data(event: bytes, data: bytes) -> bytes:
    """`data` has no line break. The event keeps its name and its id."""
    return b"data: %b\n%b" % (data, _DATA.sub(b"", event))
