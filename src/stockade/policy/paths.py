"""Parses request paths, and matches them against the path patterns of HTTP and git rules.

A path is forwarded as it was sent, and servers disagree on what it then means. So an allow is
matched against the literal reading alone, and a deny against every reading that a server may take.

A reading is bytes with NUL before each segment. No path may hold a NUL, so a decoded `%2f` stays
apart from a separator.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import takewhile
from urllib.parse import quote, unquote_to_bytes

from stockade.model.errors import InvalidInput
from stockade.model.text import quoted
from stockade.policy.index import Anchor

PATH_LENGTH = 8192  # The longest request line that common servers take.
DECODINGS = 3  # A proxy, a server and an application may each decode once.
READINGS = 64  # An honest path has a handful; each one costs a match against every deny.

# Nothing in such a path is touched by _REWRITES, so it has one reading.
_PLAIN = re.compile(r"(?:/[\w.~@:+,=-]++(?<!\.))*+/?(?<=.)", re.ASCII)
_PLAIN_SEGMENT = re.compile(rb"[\w.~@:+,=-]+")
_UNSENDABLE = re.compile(r"[^!-~]|[\\#?]|%(?![0-9a-fA-F]{2})")
_CONTROL = re.compile(rb"[\x00-\x1f\x7f]")
_OVERLONG_UTF8 = re.compile(rb"[\xc0\xc1][\x80-\xbf]|\xe0[\x80-\x9f]|\xf0[\x80-\x8f]")
_DOT_SEGMENT = re.compile(rb"[/\\]\.\.? *+(?:[/\\;?#]|\Z)")


def _fold(data: bytes) -> bytes:
    """Erase the differences of letter case and Unicode form that some servers ignore."""
    if data.isascii():
        return data.lower()
    text = unicodedata.normalize("NFKC", data.decode(errors="surrogateescape"))
    return text.upper().casefold().encode(errors="surrogateescape")


def _decode(data: bytes) -> bytes:
    return _fold(unquote_to_bytes(data)) if b"%" in data else data


# What a server may do to a path, in any order and any number of times.
_REWRITES: tuple[Callable[[bytes], bytes], ...] = (
    _decode,
    lambda reading: reading.replace(b"/", b"\0"),
    lambda reading: reading.replace(b"\\", b"\0"),
    partial(re.compile(rb";[^\0]*").sub, b""),  # Java servers drop parameters.
    partial(re.compile(rb"[?#].*").sub, b""),  # A proxy decodes, and the next hop sees a query.
    partial(re.compile(rb"(?<![. ])[. ]++(?![^\0])").sub, b""),  # Windows trims file names.
    partial(re.compile(rb"\0\0+").sub, b"\0"),
)


@dataclass(frozen=True, slots=True)
class RequestPath:
    """A request's path: as sent, as read literally, and in every other reading that a server may take."""

    raw: str
    literal: bytes
    readings: frozenset[bytes]

    @classmethod
    def parse(cls, raw: str) -> "RequestPath":
        if len(raw) <= PATH_LENGTH and _PLAIN.fullmatch(raw):
            sent = raw.encode().replace(b"/", b"\0")
            return cls(raw, sent, frozenset((sent.lower().rstrip(b"\0"),)))
        return cls.parse_thoroughly(raw)

    @property
    def anchors(self) -> set[Anchor]:
        return {tuple(each.split(b"\0")[1:]) for each in (self.literal.lower(), *self.readings)}

    @classmethod
    def parse_thoroughly(cls, raw: str) -> "RequestPath":
        """`parse` without its short cut for plain paths."""
        _refuse_ambiguous(raw)
        sent = raw.encode().replace(b"/", b"\0")
        readings = {sent.lower().rstrip(b"\0")}
        pending = list(readings)
        while pending:
            reading = pending.pop()
            new = {rewrite(reading).rstrip(b"\0") for rewrite in _REWRITES} - readings
            readings |= new
            pending += new
            if len(readings) > READINGS:
                raise _ambiguous(raw, "can be read in too many ways; use fewer kinds of escape")
        return cls(raw, unquote_to_bytes(sent), frozenset(readings))


def _refuse_ambiguous(raw: str) -> None:
    if len(raw) > PATH_LENGTH:
        raise _ambiguous(raw, f"is too long; keep it within {PATH_LENGTH} characters")
    if not raw.startswith("/"):
        raise _ambiguous(raw, "is not absolute; start it with /")
    if found := _UNSENDABLE.search(raw):
        raise _ambiguous(raw, f"holds a bare {quoted(found[0])}; remove or percent-encode it")
    data = raw.encode()
    for _ in range(DECODINGS + 1):
        if _DOT_SEGMENT.search(data):
            raise _ambiguous(raw, "holds a dot segment; write it without . and ..")
        if _CONTROL.search(data) or _OVERLONG_UTF8.search(data):
            raise _ambiguous(raw, "holds an encoded control character or overlong UTF-8; remove it")
        data, before = _decode(data), data
        if data == before:
            return
    raise _ambiguous(raw, "is percent-encoded too many times; encode it once")


def _ambiguous(raw: str, problem: str) -> InvalidInput:
    return InvalidInput(f"the path {quoted(raw)} {problem}")


Segment = tuple[bytes, ...]
"""A segment of a pattern: the decoded text around its stars."""

_EMPTY: Segment = (b"",)
_ONE: Segment = (b"", b"")
_MANY: Segment = (b"", b"", b"")

_MISTAKES = (
    (r"\A(?!/)", "is not absolute; start it with /"),
    (r"[?#]", "holds a query or a fragment, which rules never see; remove it"),
    (r"[^/]\*\*|\*\*[^/]", "has ** inside a segment; give ** a segment of its own, as in /a/**/*.txt"),
    (r"[{}<>]|/:", "holds a named placeholder; write * for one segment, or percent-encode the character"),
    (r",/|,\Z", "looks like a list; give each path a rule of its own"),
)


@dataclass(frozen=True)
class PathPattern:
    """A path with wildcards, as a rule has it."""

    segments: tuple[Segment, ...]

    @classmethod
    def parse(cls, text: str) -> "PathPattern":
        for mistake, message in _MISTAKES:
            if re.search(mistake, text):
                raise _ambiguous(text, message)
        if not text.isprintable():
            raise _ambiguous(text, "holds an invisible character; retype it")
        _refuse_ambiguous(quote(text, safe="/%*\\"))
        segments = text.split("/")[1:]
        return cls(tuple(tuple(map(unquote_to_bytes, segment.split("*"))) for segment in segments))

    @classmethod
    def exactly(cls, raw: str) -> "PathPattern":
        """For one request's path, in which a star is only a star."""
        return cls(tuple((unquote_to_bytes(segment),) for segment in raw.split("/")[1:]))

    def matches_literally(self, path: RequestPath) -> bool:
        return self._strict.fullmatch(path.literal) is not None

    def matches_any_reading(self, path: RequestPath) -> bool:
        return any(map(self._loose.fullmatch, path.readings)) or self.matches_literally(path)

    def covers(self, other: "PathPattern") -> bool:
        """True only if this matches every literal reading that `other` matches."""
        own, theirs = self.segments, other.segments
        if own[-1] == _MANY and own != theirs:
            own, theirs = own[:-1], theirs[: len(own) - 1]
        return len(own) == len(theirs) and all(
            mine == its or (mine == _ONE and its not in (_EMPTY, _MANY)) for mine, its in zip(own, theirs, strict=True)
        )

    @property
    def anchor(self) -> Anchor:
        return tuple(segment[0] for segment in takewhile(lambda segment: len(segment) == 1, self.segments))

    @property
    def loose_anchor(self) -> Anchor:
        """Begins one of the `anchors` of each path that this matches, in any reading."""
        plain = takewhile(lambda segment: len(segment) == 1 and _PLAIN_SEGMENT.fullmatch(segment[0]), self.segments)
        return tuple(segment[0].lower() for segment in plain)

    @cached_property
    def _strict(self) -> re.Pattern[bytes]:
        return re.compile(_expression(self.segments, strict=True))

    @cached_property
    def _loose(self) -> re.Pattern[bytes]:
        """Folded as readings are, with an encoded slash both as text and as a separator."""
        folded = [tuple(map(_fold, segment)) for segment in self.segments if segment != _EMPTY]
        split = [tuple(part.split(b"\0")) for segment in folded for part in b"\0".join(segment).split(b"/")]
        expressions = {_expression((s for s in form if s != _EMPTY), strict=False) for form in (folded, split)}
        return re.compile(b"|".join(expressions))

    def __str__(self) -> str:
        encode = partial(quote, safe="!$&'()+,;=:@")
        return "".join("/" + "*".join(map(encode, segment)) for segment in self.segments)


def _expression(segments: Iterable[Segment], *, strict: bool) -> bytes:
    runs = [b""]
    for segment in segments:
        if segment == _MANY:
            runs.append(b"")
        elif strict and segment == _ONE:
            runs[-1] += rb"\x00[^\x00]++"
        else:
            # An allow of *.txt must not admit `key.pem;.txt`, which a server may read as `key.pem`.
            character = rb"[^\x00;?#]" if strict else rb"[^\x00]"
            runs[-1] += rb"\x00(?>%b(?![^\x00]))" % _with_gaps(list(map(re.escape, segment)), character)
    return _with_gaps(runs, rb"(?:\x00[^\x00]*+)")


def _with_gaps(parts: list[bytes], gap: bytes) -> bytes:
    """Allow any number of `gap` between parts. Inner parts keep their first fit, so time stays linear."""
    if len(parts) == 1:
        return parts[0]
    inner = b"".join(b"(?>%b*?%b)" % (gap, part) for part in parts[1:-1])
    return b"%b%b%b*%b" % (parts[0], inner, gap, parts[-1])
