"""Parses a request's JSON so that no origin can read it differently, or refuses it."""

import functools
import re
import zlib
from collections.abc import Container, Iterator, Mapping
from typing import Any, NamedTuple

import jiter

from stockade.model import limits
from stockade.model.text import quoted
from stockade.wire.events import Request, field
from stockade.wire.scrub.compression import ERRORS, zstd

_JSON = re.compile(rb'application/json(?:[ \t]*;[ \t]*charset=(?:utf-?8|"utf-8"))?[ \t]*;?', re.IGNORECASE)
_PLAIN_KEY = re.compile(rf"[ -~]{{0,{limits.INSPECTED_NAME}}}")
# JavaScript leaves half a surrogate pair where it cuts a text short. No key or name that is judged may hold U+FFFD.
_HALF_PAIR = re.compile(rb"(\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w)|\\u[dD][89a-fA-F][0-9a-fA-F]{2}")
_LOOKALIKE_FIELDS = (b"content_type", b"content_encoding", b"mcp_method", b"mcp_name")  # To CGI and its heirs.
_MEMO_KEYS = 16  # Objects with more are rare, and would make the memo large.


class Ambiguous(Exception):
    """The body cannot be read, or not in one way alone. The text says why, for the client."""


class TooLarge(Ambiguous):
    """The body is over a bound."""


class TakesLong(Exception):
    """The reading has used up its steps. The caller begins it again where it delays nobody."""


class Effort:
    """The steps that are left for one reading. None is no limit."""

    def __init__(self, steps: int | None = None) -> None:
        self._left = steps

    def spend(self, steps: int) -> None:
        if self._left is not None:
            self._left -= steps
            if self._left < 0:
                raise TakesLong


class Node(NamedTuple):
    """One object of a body."""

    parent: str  # The folded key above it, through any lists. Empty at the top.
    fields: dict[str, Any]  # By folded key.
    as_sent: dict[str, Any]


class Usual(NamedTuple):
    """Objects that a reader has no need to see: with one of these parents, these keys alone, and one of these types."""

    parents: Container[str] = ()
    keys: Mapping[str, str] = {}  # As sent, each with its folded form. No two fold alike.
    types: Container[object] = ()


_NONE_USUAL = Usual()


def body_of(request: Request, data: bytes, effort: Effort) -> Any:
    """Raises Ambiguous."""
    return parse(text_of(request, data, effort), effort)


def text_of(request: Request, data: bytes, effort: Effort) -> bytes:
    """The body's JSON, inflated. Raises Ambiguous."""
    for name, _ in request.headers:
        if name.lower() in _LOOKALIKE_FIELDS:
            raise Ambiguous(f"some servers take the header {name.decode()} for the one with a `-`; remove it")
    if not _JSON.fullmatch(field(request.headers, b"content-type") or b""):
        raise Ambiguous("the body must be JSON in UTF-8; send it with one `Content-Type: application/json`")
    coding = (field(request.headers, b"content-encoding") or b"identity").lower()
    if coding != b"identity":
        effort.spend(limits.INSPECTED_BYTES)  # However little it is now.
        data = _inflated(coding, data)
    return data


def parse(data: bytes, effort: Effort) -> Any:
    """Raises Ambiguous for a repeated key, trailing data, a BOM, NaN, and bytes that are not UTF-8."""
    if len(data) > limits.READ_AT_ONCE_BYTES:
        effort.spend(len(data))
        if sum(map(data.count, (b",", b"[", b"{"))) > limits.INSPECTED_VALUES:
            raise TooLarge(f"the body has over {limits.INSPECTED_VALUES:,} commas and brackets")
    try:
        return _parse(data)
    except ValueError:
        effort.spend(len(data))
    try:
        return _parse(_HALF_PAIR.sub(lambda found: found[1] or rb"\ufffd", data))
    except ValueError as error:
        raise Ambiguous(f"the body is not JSON that can be read in one way alone: {str(error)[:200]!a}") from None


_parse = functools.partial(jiter.from_json, allow_inf_nan=False, catch_duplicate_keys=True, cache_mode="none")


def _inflated(coding: bytes, data: bytes) -> bytes:
    """One member or frame, since a server may stop after the first. Both begin with bytes that JSON cannot."""
    if coding not in (b"gzip", b"zstd"):
        raise Ambiguous("the body's Content-Encoding is neither gzip nor zstd; send it uncompressed")
    decoder = zlib.decompressobj(zlib.MAX_WBITS + 16) if coding == b"gzip" else zstd.ZstdDecompressor()
    try:
        plain = decoder.decompress(data, limits.INSPECTED_BYTES + 1)
    except ERRORS:
        raise Ambiguous(f"the body is not valid {coding.decode()}") from None
    if len(plain) > limits.INSPECTED_BYTES:
        raise TooLarge(f"the body inflates to over {limits.INSPECTED_BYTES} bytes")
    if not decoder.eof or decoder.unused_data:
        raise Ambiguous(f"the body's {coding.decode()} stream is cut short, or more follows its end")
    return plain


def nodes(root: Any, opaque: Container[str], effort: Effort, usual: Usual = _NONE_USUAL) -> Iterator[Node]:
    """Every object, the top one first. Those beneath an `opaque` key are the agent's own data, which no rule reads."""
    pending, (parents, folded_keys, types) = [("", root)], usual
    has_only = frozenset(folded_keys).issuperset
    while pending:
        parent, value = pending.pop()
        if type(value) is dict:
            effort.spend(len(value) + 1)
            if parent in parents and has_only(value) and value.get("type") in types:
                for key, each in value.items():
                    if type(each) is not str and folded_keys[key] not in opaque:
                        pending.append((folded_keys[key], each))
                continue
            yield Node(parent, fields := folded(value), value)
            for key, each in fields.items():
                if (type(each) is dict or type(each) is list) and key not in opaque:
                    pending.append((key, each))
        elif type(value) is list:
            effort.spend(len(value) + 1)
            for each in value:
                pending.append((parent, each))


def folded(value: dict[str, Any]) -> dict[str, Any]:
    """Go finds a key in any case, and Protocol Buffers with or without underscores. So do we. Raises Ambiguous."""
    keys = (_remembered if len(value) <= _MEMO_KEYS else _folded_keys)(tuple(value))
    return dict(zip(keys, value.values(), strict=False))


def fold(key: str) -> str:
    return key.lower().replace("_", "").replace("-", "").strip()


def _folded_keys(keys: tuple[str, ...]) -> tuple[str, ...]:
    found: dict[str, str] = {}
    for key in keys:
        if not _PLAIN_KEY.fullmatch(key):
            raise Ambiguous(f"the body's key {quoted(key)} is too long, or not plain ASCII")
        if (first := found.setdefault(fold(key), key)) != key:
            raise Ambiguous(f"the body has both {quoted(first)} and {quoted(key)}, which a server may take for one key")
    return tuple(found)


_remembered = functools.lru_cache(maxsize=1024)(_folded_keys)
