"""Finds secrets in bytes, in each encoding that an origin may echo them in, and replaces them with
their placeholders.
"""

import base64
import copy
import json
import re
import string
from collections.abc import Callable, Iterable, Iterator
from urllib.parse import quote_from_bytes, quote_plus

from stockade.model import limits
from stockade.wire.scrub.search import Match, search_for

Pair = tuple[bytes, bytes]  # A real value, and what stands in for it.

# Secrets hold no control character, so a line's end never waits.
_TOKEN_BYTES = (string.ascii_letters + string.digits + "._~+/=%-\\").encode()
_ALL_BUT_CONTROLS = bytes(range(0x20, 0x7F)) + bytes(range(0x80, 0x100))
_NEVER_ESCAPED = (string.ascii_letters + string.digits + "._~-").encode()
_ROUNDING = 64
_BASE64_LENGTH = 8


def _lower_escapes(text: str) -> str:
    return re.sub("%..", lambda escape: escape[0].lower(), text)


def _in_json(value: bytes) -> str:
    return json.dumps(value.decode(errors="replace"))[1:-1]


_ESCAPINGS: tuple[Callable[[bytes], str], ...] = (
    lambda value: quote_from_bytes(value, safe=""),
    lambda value: quote_from_bytes(value, safe="/"),
    lambda value: quote_from_bytes(value, safe="!*'()"),  # JavaScript's encodeURIComponent.
    lambda value: _lower_escapes(quote_from_bytes(value, safe="")),
    quote_plus,
    _in_json,
    lambda value: _in_json(value).replace("/", "\\/"),
)


def spellings(real: bytes, placeholder: bytes) -> Iterator[Pair]:
    if len(real) < limits.SCRUBBED_LENGTH:
        return
    yield real, placeholder
    is_unescaped = not real.translate(None, _NEVER_ESCAPED)  # As most tokens are.
    for spell in () if is_unescaped else _ESCAPINGS:
        yield spell(real).encode(), spell(placeholder).encode()
    yield base64.b64encode(real), base64.b64encode(placeholder)
    # Within a longer base64 text, such as a Basic field, its spelling depends on where it starts.
    for offset in range(3):
        if len(core := _base64_core(real, offset)) >= _BASE64_LENGTH:
            yield core, _base64_core(placeholder, offset)
            yield _url_safe(core), _url_safe(_base64_core(placeholder, offset))


def _base64_core(value: bytes, offset: int) -> bytes:
    """The characters that depend on `value` alone."""
    return base64.b64encode(bytes(offset) + value)[(offset * 8 + 5) // 6 : (offset + len(value)) * 8 // 6]


def _url_safe(text: bytes) -> bytes:
    return text.replace(b"+", b"-").replace(b"/", b"_")


def _first_of_each(pairs: Iterable[Pair]) -> dict[bytes, bytes]:
    first: dict[bytes, bytes] = {}
    for real, placeholder in pairs:
        first.setdefault(real, placeholder)
    return first


class SecretEncodings:
    """A set of secrets, each in all its encodings, with the placeholder that replaces each."""

    def __init__(self, pairs: Iterable[Pair]) -> None:
        self._pairs = _first_of_each(pairs)
        self._search = search_for(self._pairs) if self._pairs else None
        self._added: dict[bytes, bytes] = {}
        self.fit, self._reach, self._alphabet = True, _ROUNDING, _TOKEN_BYTES
        self._allow_for(self._pairs)

    def __bool__(self) -> bool:
        return bool(self._pairs or self._added)

    def __repr__(self) -> str:
        return "SecretEncodings(...)"

    def adding(self, pairs: Iterable[Pair]) -> "SecretEncodings":
        """For the few of one request. Looking for each by itself costs less than preparing a new search."""
        more, added = copy.copy(self), _first_of_each(pairs)
        more._added = self._added | added
        more._allow_for(added)
        return more

    def _allow_for(self, pairs: dict[bytes, bytes]) -> None:
        self.fit = self.fit and all(len(placeholder) <= len(real) for real, placeholder in pairs.items())
        self._reach = max(self._reach, (max(map(len, pairs), default=0) // _ROUNDING + 1) * _ROUNDING)
        if b"".join(pairs).translate(None, _TOKEN_BYTES):
            self._alphabet = _ALL_BUT_CONTROLS

    def are_in(self, data: bytes) -> bool:
        if self._added or self._search is None:
            return bool(self._matches(data))
        return self._search.matches(data) != []  # Twice for each response, so one call less counts.

    def _matches(self, data: bytes) -> list[Match]:
        found = self._search.matches(data) if self._search else []
        for real in self._added:
            start = -1
            while (start := data.find(real, start + 1)) >= 0:
                found.append((start, real))
        return found

    def scrub(self, data: bytes) -> bytes:
        return self.scrub_before(data, len(data), same_length=False)[0]

    def settled(self, data: bytes) -> int:
        """Where the end of `data` begins that could be part of any secret.

        It is the last run of characters that tokens are made of. Were it the part that matches this secret's
        start, an agent could have its guesses echoed, and read the secret off the pauses.
        """
        tail = data[-self._reach :]
        return len(data) - len(tail) + len(tail.rstrip(self._alphabet))

    def scrub_before(self, data: bytes, end: int, same_length: bool) -> tuple[bytes, bytes]:
        """Replace each secret that starts before `end`, the longest where several do. Returns that, and the rest."""
        if not (found := self._matches(data)):
            return data[:end], data[end:]
        done, at = [], 0
        for start, real in sorted(found, key=lambda match: (match[0], -len(match[1]))):
            if at <= start < end:
                placeholder = self._added[real] if real in self._added else self._pairs[real]
                done += [data[at:start], placeholder[: len(real)].ljust(len(real)) if same_length else placeholder]
                at = start + len(real)
        return b"".join([*done, data[at:end]]), data[max(at, end) :]


class Scrubber:
    """Replaces secrets in one stream. Its output is the same however the input is cut into pieces."""

    def __init__(self, secrets: SecretEncodings, same_length: bool = False) -> None:
        """With `same_length`, a placeholder is padded with spaces or shortened, so that no length changes."""
        self._secrets, self._same_length = secrets, same_length
        self._held = b""

    def feed(self, data: bytes, last: bool = False) -> bytes:
        data = self._held + data
        end = len(data) if last else self._secrets.settled(data)
        clean, self._held = self._secrets.scrub_before(data, end, self._same_length)
        return clean
