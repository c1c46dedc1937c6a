"""Generalises requested paths into a few patterns that match them all, for `policy learn` and for suggested rules."""

import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote, unquote_to_bytes

from stockade.model import limits

NAMES = 12  # With more different names in one place, the place holds identifiers.
PATTERNS = 25  # For one method on one host. Beyond this, nobody would review them.

Segments = tuple[str, ...]

_IDENTIFIER = re.compile(
    r"""[0-9][0-9.:TZ_-]*                                 # A number, a version or a time.
    | v[0-9]+(\.[0-9]+){2}
    | (\w+:)?(?=[a-f-]*[0-9])[0-9a-f][0-9a-f-]{6,}        # A hash or a UUID.
    | ([a-z]+[_-]){0,2}(?=[a-z]*[0-9]+[a-z]+[0-9])[a-z0-9]{12,}  # A random token, perhaps after its kind.
    """,
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_HASH = re.compile(r"[0-9a-f]{28,}")
_SHARD = re.compile(r"[0-9a-f]{2}")
_FILE = re.compile(r"([\w.+-]+?)((?:\.[a-z][a-z0-9]*)+)", re.ASCII)
_RELEASE = re.compile(r"([\w.-]*?[-_])v?[0-9]+\.[0-9][\w.+-]*", re.ASCII)


def fold(paths: Iterable[str]) -> list[str]:
    folded = set(_merged({_segments(path) for path in paths}))
    depth = max(map(len, folded), default=0)
    while len(folded) > PATTERNS:
        depth -= 1
        folded = {each if len(each) <= depth else (*each[:depth], "**") for each in folded}
    return sorted("/" + "/".join(each) for each in folded)


def literal(segment: str) -> str:
    """As a pattern writes it, with nothing in it that YAML or the loader would read."""
    return re.sub(r"\A:|:\Z", "%3A", quote(unquote_to_bytes(segment), safe="@+=:"))


def _segments(path: str) -> Segments:
    sent = path.split("/")[1:]
    is_cut = len(path) >= limits.RECORD_TEXT
    folded = list(map(_segment, sent[:-1] if is_cut else sent))
    for at in reversed(range(len(folded) - 1)):  # Stores of hashed files spread them over folders like /3f/a9/.
        if _SHARD.fullmatch(sent[at]) and any(map(_HASH.fullmatch, sent[at + 1 : at + 4])):
            folded[at] = "*"
    return (*folded, "**") if is_cut else tuple(folded)


def _segment(sent: str) -> str:
    if len(sent) > 255:  # Longer than any name.
        return "*"
    if _IDENTIFIER.fullmatch(sent):
        return "*"
    if file := _FILE.fullmatch(sent):
        if _IDENTIFIER.fullmatch(file[1]):
            return f"*{file[2]}"
        if release := _RELEASE.fullmatch(file[1]):
            return f"{release[1]}*{file[2]}"
    return literal(sent)


def _merged(paths: set[Segments]) -> Iterator[Segments]:
    """Level by level, since a path may be deeper than the stack."""
    pending: list[tuple[Segments, set[Segments]]] = [((), paths)]
    while pending:
        start, rests = pending.pop()
        below: dict[str, set[Segments]] = {}
        is_crowded = len({rest[0] for rest in rests if rest}) > NAMES
        for rest in rests:
            if not rest:
                yield start
            else:
                below.setdefault("*" if is_crowded and rest[0] not in ("", "**") else rest[0], set()).add(rest[1:])
        pending += [((*start, name), each) for name, each in below.items()]
