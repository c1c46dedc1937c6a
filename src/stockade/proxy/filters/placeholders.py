"""The signer that swaps placeholders for real values. Invariant 6: only a whole token, Basic field or parameter."""

import base64
import binascii
from collections.abc import Sequence
from typing import Self
from urllib.parse import quote_from_bytes, unquote

from msgspec import Struct
from msgspec.structs import replace

from stockade.model import limits
from stockade.policy.grant import Credential
from stockade.proxy.http.filter_protocols import Outgoing
from stockade.proxy.http.held_body import HeldBody
from stockade.wire.events import Headers, Request
from stockade.wire.scrub.encodings import SecretEncodings

_BASIC_FIELDS_SCRUBBED = 4  # A request has one. The bound is for an agent that sends hundreds.


class PlaceholderSigner(Struct, frozen=True, gc=False):
    """The `Signer` for placeholders. It swaps them when it is made, so a run of like requests pays for that once."""

    credentials: tuple[Credential, ...]
    headers: Headers
    query: str | None
    secrets: SecretEncodings  # With each Basic field as it leaves, which an origin may echo whole.
    needs_body: bool = False

    @classmethod
    def for_request(cls, request: Request, granted: Sequence[Credential], secrets: SecretEncodings) -> Self | None:
        """None if the request holds no placeholder of these credentials."""
        used, basic = [], []
        headers, query = list(request.headers), request.query
        for credential in granted:
            if credential.aws_key_id is not None:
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
        if not used:
            return None
        return cls(tuple(used), headers, query, secrets.adding(basic[-_BASIC_FIELDS_SCRUBBED:]) if basic else secrets)

    def sign(self, outgoing: Outgoing, authority: str, body: HeldBody | None) -> Outgoing:
        return Outgoing(replace(outgoing.request, headers=self.headers, query=self.query), self.secrets)

    def __repr__(self) -> str:
        return "PlaceholderSigner(...)"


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
