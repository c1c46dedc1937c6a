"""The spellings of a secret that are looked for, and a search that works across the pieces of a stream."""

import base64
import json
import re
import string
from collections.abc import Callable, Iterable, Iterator
from urllib.parse import quote_from_bytes, quote_plus

from stockade.model import limits

Pair = tuple[bytes, bytes]  # A real value, and what stands in for it.

# Secrets hold no control character, so a line's end never waits.
_TOKEN_BYTES = (string.ascii_letters + string.digits + "._~+/=%-").encode()
_ALL_BUT_CONTROLS = bytes(range(0x20, 0x7F)) + bytes(range(0x80, 0x100))
_ROUNDING = 64
_BASE64_LENGTH = 8


def _lower_escapes(text: str) -> str:
    return re.sub("%..", lambda escape: escape[0].lower(), text)


def _in_json(value: bytes) -> str:
    return json.dumps(value.decode(errors="replace"))[1:-1]


_SPELLINGS: tuple[Callable[[bytes], str], ...] = (
    lambda value: quote_from_bytes(value, safe=""),
    lambda value: quote_from_bytes(value, safe="/"),
    lambda value: quote_from_bytes(value, safe="!*'()"),  # JavaScript's encodeURIComponent.
    lambda value: _lower_escapes(quote_from_bytes(value, safe="")),
    quote_plus,
    _in_json,
    lambda value: _in_json(value).replace("/", "\\/"),
    lambda value: base64.b64encode(value).decode(),
)


def spellings(real: bytes, stand_in: bytes) -> Iterator[Pair]:
    if len(real) < limits.SCRUBBED_LENGTH:
        return
    yield real, stand_in
    for spell in _SPELLINGS:
        yield spell(real).encode(), spell(stand_in).encode()
    # Within a longer base64 text, such as a Basic field, its spelling depends on where it starts.
    for offset in range(3):
        if len(core := _base64_core(real, offset)) >= _BASE64_LENGTH:
            yield core, _base64_core(stand_in, offset)
            yield _url_safe(core), _url_safe(_base64_core(stand_in, offset))


def _base64_core(value: bytes, offset: int) -> bytes:
    """The characters that depend on `value` alone."""
    return base64.b64encode(bytes(offset) + value)[(offset * 8 + 5) // 6 : (offset + len(value)) * 8 // 6]


def _url_safe(text: bytes) -> bytes:
    return text.replace(b"+", b"-").replace(b"/", b"_")


class Forms:
    def __init__(self, pairs: Iterable[Pair]) -> None:
        self._pairs: dict[bytes, bytes] = {}
        for real, stand_in in pairs:
            self._pairs.setdefault(real, stand_in)
        # A form that holds another cannot turn up without it.
        self._needles = [
            each for each in self._pairs if not any(other in each for other in self._pairs if other != each)
        ]
        self.fit = all(len(stand_in) <= len(real) for real, stand_in in self._pairs.items())
        self._reach = (max(map(len, self._pairs), default=0) // _ROUNDING + 1) * _ROUNDING
        is_token = not b"".join(self._pairs).translate(None, _TOKEN_BYTES + b"\\")
        self._alphabet = _TOKEN_BYTES + b"\\" if is_token else _ALL_BUT_CONTROLS

    def __bool__(self) -> bool:
        return bool(self._pairs)

    def __repr__(self) -> str:
        return "Forms(...)"

    def adding(self, pairs: Iterable[Pair]) -> "Forms":
        return Forms([*pairs, *self._pairs.items()])

    def are_in(self, data: bytes) -> bool:
        for needle in self._needles:  # noqa: SIM110 (twice for each response, and a generator doubles the cost)
            if data.find(needle) >= 0:
                return True
        return False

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
        """Replace each form that starts before `end`, the longest where several do. Returns that, and the rest."""
        if not self.are_in(data):
            return data[:end], data[end:]
        done, at = [], 0
        found = {real: data.find(real) for real in self._pairs}
        while found := {real: start for real, start in found.items() if 0 <= start < end}:
            real = min(found, key=lambda each: (found[each], -len(each)))
            stand_in = self._pairs[real]
            done += [data[at : found[real]], stand_in[: len(real)].ljust(len(real)) if same_length else stand_in]
            at = found[real] + len(real)
            found = {each: start if start >= at else data.find(each, at) for each, start in found.items()}
        return b"".join([*done, data[at:end]]), data[max(at, end) :]


class Scrubber:
    """For one stream. Its output is the same however the input is cut."""

    def __init__(self, forms: Forms, same_length: bool = False) -> None:
        """With `same_length`, a stand-in is padded with spaces or shortened, so that no length changes."""
        self._forms, self._same_length = forms, same_length
        self._held = b""

    def feed(self, data: bytes, last: bool = False) -> bytes:
        data = self._held + data
        end = len(data) if last else self._forms.settled(data)
        clean, self._held = self._forms.scrub_before(data, end, self._same_length)
        return clean
