"""Swap placeholders for real values. Invariant 6: only a whole token, Basic field or parameter value."""

import base64
import binascii
from collections.abc import Sequence
from urllib.parse import quote_from_bytes, unquote

from stockade.policy.grant import Credential
from stockade.wire.events import Request


def inject(request: Request, credentials: Sequence[Credential]) -> tuple[Request, tuple[str, ...]]:
    """The request to send, and the names of the credentials that it now holds."""
    used: list[str] = []
    headers, query = list(request.headers), request.query
    for credential in credentials:
        found = False
        for at, (name, value) in enumerate(headers):
            if name.lower() in credential.headers and (real := _in_header(value, credential)) is not None:
                headers[at], found = (name, real), True
        if query and credential.query and (real_query := _in_query(query, credential)) != query:
            query, found = real_query, True
        if found:
            used.append(credential.name)
    return (request._replace(headers=headers, query=query) if used else request), tuple(used)


def _in_header(value: bytes, credential: Credential) -> bytes | None:
    placeholder = credential.placeholder
    if value == placeholder:
        return credential.value.reveal()
    scheme, _, token = value.partition(b" ")
    token = token.lstrip(b" ")
    if token == placeholder and scheme.replace(b"-", b"").isalnum():
        return scheme + b" " + credential.value.reveal()
    if scheme.lower() != b"basic":
        return None
    try:
        fields = base64.b64decode(token, validate=True).split(b":", 1)  # RFC 7617: user, password.
    except binascii.Error:
        return None
    if placeholder not in fields:
        return None
    real = [credential.value.reveal() if field == placeholder else field for field in fields]
    return scheme + b" " + base64.b64encode(b":".join(real))


def _in_query(query: str, credential: Credential) -> str:
    pairs = query.split("&")
    for at, pair in enumerate(pairs):
        name, _, value = pair.partition("=")
        if unquote(name) in credential.query and unquote(value).encode() == credential.placeholder:
            pairs[at] = f"{name}={quote_from_bytes(credential.value.reveal(), safe='')}"
    return "&".join(pairs)
