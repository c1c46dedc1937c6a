"""Remembers the tokens that a credential's hosts issue to the sandbox, so that they do not count as foreign.

An agent can make a host repeat any text, so a token is taken only from where a protocol has the origin put one.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

from stockade.model import limits
from stockade.policy.hosts import Target
from stockade.proxy.http.filter_protocols import ResponseInspector
from stockade.wire.events import Request, Response, field
from stockade.wire.scrub.compression import inflate

_REALM = re.compile(rb'(?i)\bBearer\b[^"]*?\brealm="(https?://[^"]+)"')
_URL_SIGNATURE = re.compile(rb"(?:Signature|sig)=([\w%+/=~-]{16,})")

Extract = Callable[[bytes], Iterable[bytes]]


class IssuedTokens:
    """The digests of the tokens that origins have most recently issued to one sandbox."""

    def __init__(self) -> None:
        self.room_for_bodies = limits.TOKEN_BODY_BYTES
        self._digests: dict[bytes, None] = {}

    def add(self, token: bytes) -> None:
        digest = hashlib.sha256(token).digest()
        self._digests.pop(digest, None)
        self._digests[digest] = None
        if len(self._digests) > limits.ISSUED_TOKENS:
            del self._digests[next(iter(self._digests))]

    def __contains__(self, token: bytes) -> bool:
        return hashlib.sha256(token).digest() in self._digests


class TokenLearner:
    """Picks issued tokens out of the responses of one credential's host."""

    def __init__(self, issued: IssuedTokens, target: Target) -> None:
        self._issued, self._host = issued, target.host.text

    def inspector_for(self, request: Request, response: Response, used_credential: bool) -> ResponseInspector | None:
        status = response.status
        if status == 401:
            self._learn_realm(field(response.headers, b"www-authenticate") or b"")
        elif status > 200:
            for signature in _url_signatures(field(response.headers, b"location") or b""):
                self._issued.add(signature)
        extract = self._extractor(request, response, used_credential) if 200 <= status < 300 else None
        return extract and _BodyReader(self._issued, field(response.headers, b"content-encoding"), extract)

    def _learn_realm(self, challenge: bytes) -> None:
        """A registry names its token endpoint. No token holds a line feed, so the two cannot be confused."""
        if found := _REALM.search(challenge):
            try:
                url = urlsplit(found[1].decode("latin-1"))
            except ValueError:
                return
            self._issued.add(f"{url.hostname}\n{url.path or '/'}".encode())

    def _extractor(self, request: Request, response: Response, used_credential: bool) -> Extract | None:
        if request.method == "GET":
            may_be_realm = request.query is not None and not request.has_body  # A registry's client names a scope.
            return _tokens if may_be_realm and f"{self._host}\n{request.path}".encode() in self._issued else None
        media_type = field(response.headers, b"content-type") or b""
        if request.path.endswith("/objects/batch") and media_type.startswith(b"application/vnd.git-lfs+json"):
            return _lfs_actions
        return _tokens_and_urls if used_credential and b"json" in media_type else None


class _BodyReader:
    """The `ResponseInspector` that buffers one body, within a bound, and extracts its tokens at the end."""

    def __init__(self, issued: IssuedTokens, coding: bytes | None, extract: Extract) -> None:
        self._issued, self._coding, self._extract = issued, coding, extract
        self._body: bytearray | None = bytearray()  # None once it is too large.

    def feed(self, data: bytes) -> None:
        if self._body is None:
            return
        if len(data) > self._issued.room_for_bodies:
            self._issued.room_for_bodies += len(self._body)
            self._body = None
        else:
            self._issued.room_for_bodies -= len(data)
            self._body += data

    def release(self) -> None:
        if not self._body:
            return
        self._issued.room_for_bodies += len(self._body)
        body = bytes(self._body)
        plain = inflate(self._coding.lower(), body, limits.TOKEN_BODY_BYTES) if self._coding else body
        for token in self._extract(plain or body):
            self._issued.add(token)


def _url_signatures(text: bytes) -> Iterator[bytes]:
    return map(unquote_to_bytes, _URL_SIGNATURE.findall(text))


def _tokens(body: bytes) -> Iterator[bytes]:
    """A token endpoint's answer (RFC 6749 section 5.1). Registries also say `token`."""
    answer = _parsed(body) if b'token"' in body else {}
    return _texts(answer.get(name) for name in ("token", "access_token"))


def _tokens_and_urls(body: bytes) -> Iterable[bytes]:
    return *_tokens(body), *_url_signatures(body)


def _lfs_actions(body: bytes) -> Iterator[bytes]:
    """Git LFS's batch API gives each transfer a URL, and the headers to send to it."""
    objects = _parsed(body).get("objects")
    for each in objects if isinstance(objects, list) else ():
        for action in map(_mapping, _mapping(_mapping(each).get("actions")).values()):
            yield from (value.rpartition(b" ")[2] for value in _texts(_mapping(action.get("header")).values()))
            for url in _texts([action.get("href")]):
                yield from (unquote_to_bytes(pair.partition(b"=")[2]) for pair in url.partition(b"?")[2].split(b"&"))


def _parsed(body: bytes) -> dict[str, Any]:
    try:
        return _mapping(json.loads(body))
    except (ValueError, RecursionError):
        return {}


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _texts(values: Iterable[object]) -> Iterator[bytes]:
    return (each.encode(errors="replace") for each in values if isinstance(each, str) and each.isprintable())
