"""Replaces the secret values in a file of keys and values by placeholders, and puts them back for `apply`."""

import collections
import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from stockade.workspace.secrets import values
from stockade.workspace.secrets.table import Format

MARK = b"stockade_placeholder_"
PLACEHOLDER = re.compile(MARK + rb"[0-9a-f]{16}")
_PASSES = 3  # Sections, keys, values.

_QUOTED = rb"""(?:"(?P<double>(?:\\.|[^"\\])*)"|'(?P<single>[^']*)'|`(?P<back>[^`]*)`)(?=[ \t,;]|\r?$)"""
_FIELDS = {
    Format.ASSIGNMENTS: re.compile(
        rb"(?:^|(?<=\r))[ \t\xef\xbb\xbf\xc2\xa0]*(?:\[(?P<section>[^\]\r\n]*)\]"
        rb"|(?:export[ \t]+|set[ \t]+|-[ \t]+)?(?P<key>[^\s=#;\[][^\s=]*?)[ \t]*(?:=|:(?=\s))[ \t]*"
        rb"(?:" + _QUOTED + rb"|(?P<bare>(?:\\\r?\n|(?![ \t]+#|[ \t]*(?:\r|$))[^\n])*)))",
        re.MULTILINE | re.DOTALL,
    ),
    Format.NETRC: re.compile(
        rb'\bmachine\s+(?P<section>\S+)|\b(?P<key>password|account)\s+(?:"(?P<double>(?:\\.|[^"\\])*)"|(?P<bare>\S+))'
    ),
    Format.JSON: re.compile(rb'(?:"(?P<key>[^"\\\n]*)"\s*:\s*)?"(?P<double>(?:\\.|[^"\\])*)"'),
}
# The value goes on in the lines below, in a way that only the file's own program knows.
_GOES_ON = re.compile(rb"(?:<<.*|[\[{(|>][-+]?|\"\"\".*|'''.*|[\"'`][^\"'`]*)[ \t]*(?:\r?\n|\Z)|\r?\n[ \t]+[^\s#;]")


class Field(NamedTuple):
    """Where one value lies in a file's bytes."""

    key: str  # With its section. Empty for the text between values.
    start: int
    end: int


class Hidden(NamedTuple):
    """A secret value, and what stands for it."""

    key: str
    value: bytes
    placeholder: bytes


class Masked(NamedTuple):
    data: bytes
    hidden: list[Hidden]


def mask(
    path: str, data: bytes, form: Format, bound: Mapping[str, str], public: frozenset[bytes] = frozenset()
) -> Masked | None:
    """None if the file cannot be taken apart safely. `bound` has the working placeholders of credentials, by key.
    Values in `public` stay."""
    if b"\0" in data:  # As in UTF-16.
        return None
    parts, hidden, at, counts = [], [], 0, collections.Counter[str]()
    for field in _fields(data, form):
        text = data[field.start : field.end]
        if form is Format.ASSIGNMENTS and values.is_secret_key(field.key, b"x"):
            is_quoted = data[field.start - 1 : field.start] in b"\"'`"
            if not is_quoted and _GOES_ON.match(data, field.start):
                return None
        for start, end in [(0, len(text))] if text and field.key in bound else values.secret_parts(field.key, text):
            if (value := text[start:end]) not in public or field.key in bound:
                key = field.key or _first_word(data, field.start + start)
                counts[key] += 1
                placeholder = bound.get(field.key, "").encode() or _placeholder(path, key, counts[key], value)
                hidden.append(Hidden(key, value, placeholder))
                parts += [data[at : field.start + start], placeholder]
                at = field.start + end
    return Masked(b"".join([*parts, data[at:]]), hidden)


def restore(data: bytes, form: Format, hidden: list[Hidden]) -> bytes:
    """Each real value goes back only under the key that it came from. A key or a section may have a placeholder in
    its own name, and is known again only once that is back."""
    for _ in range(_PASSES):
        data = _restored(data, form, hidden)
    return data


def _restored(data: bytes, form: Format, hidden: list[Hidden]) -> bytes:
    parts = []
    for field in _fields(data, form):
        text = data[field.start : field.end]
        spans = [
            (match.start(), match.end(), each.value)
            for each in hidden
            for match in re.finditer(re.escape(each.placeholder), text)
            if each.key == (field.key or _first_word(data, field.start + match.start()))
        ]
        for start, end, value in sorted({span[0]: span for span in spans}.values(), reverse=True):
            text = text[:start] + value + text[end:]
        parts.append(text)
    return b"".join(parts)


def value_of(data: bytes, variable: str) -> bytes | None:
    """As a program that loads the `.env` file would read it: the last one counts."""
    found = [each for each in _fields(data, Format.ASSIGNMENTS) if each.key == variable]
    if not found:
        return None
    value = data[found[-1].start : found[-1].end]
    return re.sub(rb'\\([\\"$])', rb"\1", value) if data[found[-1].start - 1] == ord('"') else value


def _fields(data: bytes, form: Format) -> Iterator[Field]:
    """They cover the file, with no gap."""
    at, section = 0, ""
    for match in _FIELDS[form].finditer(data):
        if match.lastgroup == "section":
            section = os.fsdecode(match["section"]) + "/"
            continue
        start, end = match.span(str(match.lastgroup))
        key = os.fsdecode(match["key"] or b"")
        yield Field("", at, start)
        yield Field(section + ("password" if form is Format.NETRC else key), start, end)
        at = end
    yield Field("", at, len(data))


def _first_word(data: bytes, at: int) -> str:
    """Stands in for a key where a secret has none, as in a comment."""
    line = data[data.rfind(b"\n", 0, at) + 1 : at]
    return "#" + os.fsdecode(re.split(rb"[=:]", line, maxsplit=1)[0][:40].strip()) if re.search(rb"[=:]", line) else "#"


def _placeholder(path: str, key: str, number: int, value: bytes) -> bytes:
    """The same in every sandbox. Of the value it keeps only a well-known prefix, for clients that check one."""
    prefix = values.PREFIX.match(value)
    place = hashlib.sha256(os.fsencode(f"{path}\0{key}\0{number}")).hexdigest()
    return (prefix[0] if prefix else b"") + MARK + place[:16].encode()
