"""Swap placeholders for real values. Invariant 6: only a whole token, Basic field or parameter value."""

import base64
import binascii
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from urllib.parse import quote_from_bytes, unquote

from msgspec.structs import replace

from stockade.gateway import signing
from stockade.model import limits
from stockade.policy.grant import Credential
from stockade.wire.events import Request
from stockade.wire.scrub.forms import Pair, spellings


class Injected(NamedTuple):
    request: Request
    used: tuple[Credential, ...] = ()  # The request can go only when each of them is ready.
    basic: tuple[Pair, ...] = ()  # Basic fields as they are now, and as the agent sent them.


def inject(request: Request, credentials: Sequence[Credential]) -> Injected:
    """An AWS credential is only found here. It signs when the request is about to leave."""
    used, basic = [], []
    headers, query = list(request.headers), request.query
    for credential in credentials:
        if credential.aws_key_id is not None:
            if (claim := signing.claim_of(request)) and claim.key_id == credential.aws_key_id:
                used.append(credential)
            continue
        found, placeholder = False, credential.placeholder
        real = placeholder if credential.value is None else credential.value.secret.reveal()
        for at, (name, value) in enumerate(headers):
            if name.lower() in credential.headers and (swapped := _in_header(value, placeholder, real)) is not None:
                headers[at], found = (name, swapped), True
                if placeholder not in value and len(value) <= 2 * limits.SECRET_BYTES:
                    basic.append((swapped.rpartition(b" ")[2], request.headers[at][1].rpartition(b" ")[2]))
        if query and credential.query and (swapped_query := _in_query(query, credential, real)) is not None:
            query, found = swapped_query, True
        if found:
            used.append(credential)
    return Injected(replace(request, headers=headers, query=query) if used else request, tuple(used), tuple(basic[-4:]))


def to_scrub(credential: Credential) -> Iterator[Pair]:
    if (value := credential.value) is None:
        return
    yield from spellings(value.secret.reveal(), credential.placeholder)
    if value.aws_key_id is not None and credential.aws_key_id is not None:
        yield from spellings(value.aws_key_id.reveal(), credential.aws_key_id)
    if value.aws_session is not None:
        yield from spellings(value.aws_session.reveal(), credential.placeholder)


def _in_header(value: bytes, placeholder: bytes, real: bytes) -> bytes | None:
    if value == placeholder:
        return real
    scheme, _, token = value.partition(b" ")
    token = token.lstrip(b" ")
    if token == placeholder and scheme.replace(b"-", b"").isalnum():
        return scheme + b" " + real
    if scheme.lower() != b"basic":
        return None
    try:
        fields = base64.b64decode(token, validate=True).split(b":", 1)  # RFC 7617: user, password.
    except binascii.Error:
        return None
    if placeholder not in fields:
        return None
    return scheme + b" " + base64.b64encode(b":".join(real if field == placeholder else field for field in fields))


def _in_query(query: str, credential: Credential, real: bytes) -> str | None:
    pairs, found = query.split("&"), False
    for at, pair in enumerate(pairs):
        name, _, value = pair.partition("=")
        if unquote(name) in credential.query and unquote(value).encode() == credential.placeholder:
            pairs[at], found = f"{name}={quote_from_bytes(real, safe='')}", True
    return "&".join(pairs) if found else None
