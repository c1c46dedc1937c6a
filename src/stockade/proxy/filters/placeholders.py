"""The signer that swaps placeholders for real values. Invariant 6: only a whole token, in a key's own places."""

import base64
import binascii
import re
from collections.abc import Sequence
from typing import Self
from urllib.parse import quote_from_bytes, unquote

from msgspec import Struct
from msgspec.structs import replace

from stockade.model import limits
from stockade.model.record import Reason
from stockade.policy import bot_tokens
from stockade.policy.decision import Decision
from stockade.policy.grant import SUBPROTOCOL, Credential
from stockade.proxy.egress.failures import Refused
from stockade.proxy.filters.field_edits import Edits, edited
from stockade.proxy.filters.foreign_credentials import names_a_key
from stockade.proxy.http.filter_protocols import Outgoing
from stockade.proxy.http.held_body import HeldBody
from stockade.wire.events import Request, field
from stockade.wire.scrub.encodings import SecretEncodings

_BASIC_FIELDS_SCRUBBED = 4  # A request has one. The bound is for an agent that sends hundreds.


class PlaceholderSigner(Struct, frozen=True, gc=False):
    """The `Signer` for placeholders. It swaps them when it is made, so a run of like requests pays for that once."""

    credentials: tuple[Credential, ...]
    swaps: Edits
    query: str | None
    path: str | None  # Only if it holds a key.
    secrets: SecretEncodings  # With each Basic field as it leaves, which an origin may echo whole.
    needs_body: bool = False

    @classmethod
    def for_request(cls, request: Request, granted: Sequence[Credential], secrets: SecretEncodings) -> Self | None:
        """None if the request holds no placeholder of these credentials."""
        used, basic, swaps = [], [], Edits()
        headers, query, path = list(request.headers), request.query, None
        for credential in granted:
            if credential.aws_key_id is not None:
                continue
            found, placeholder = False, credential.placeholder
            real = placeholder if credential.value is None else credential.value.secret.reveal()
            for at, (name, value) in enumerate(headers):
                if (lower := name.lower()) not in credential.headers:
                    continue
                swap = _in_subprotocols if lower == SUBPROTOCOL else _in_header
                if (swapped := swap(value, placeholder, real)) is not None:
                    headers[at], found = (name, swapped), True
                    swaps.append((at, headers[at]))
                    if placeholder not in value and len(value) <= 2 * limits.SECRET_BYTES:
                        basic.append((swapped.rpartition(b" ")[2], request.headers[at][1].rpartition(b" ")[2]))
            if query and credential.query and (swapped_query := _in_query(query, credential, real)) is not None:
                query, found = swapped_query, True
            if b":" in placeholder and (swapped_path := _in_path(request.path, placeholder, real)) is not None:
                path, found = swapped_path, True
            if found:
                used.append(credential)
        if not used:
            return None
        secrets = secrets.adding(basic[-_BASIC_FIELDS_SCRUBBED:]) if basic else secrets
        return cls(tuple(used), swaps, query, path, secrets)

    def sign(self, outgoing: Outgoing, authority: str, body: HeldBody | None) -> Outgoing:
        request = outgoing.request
        headers, path = edited(request.headers, self.swaps), self.path or request.path
        return Outgoing(replace(request, headers=headers, query=self.query, path=path), self.secrets)

    def __repr__(self) -> str:
        return "PlaceholderSigner(...)"


def require_none_misplaced(request: Request, granted: Sequence[Credential]) -> None:
    """For a request in which nothing was swapped. If it shows a placeholder as its key, it could only fail at the
    origin, which cannot say why. Raises Refused."""
    pairs = (each.partition("=") for each in request.query.split("&")) if request.query else ()
    places = [(f"--query {unquote(name)}", unquote(value)) for name, _, value in pairs if names_a_key(unquote(name))]
    offered = (field(request.headers, SUBPROTOCOL) or b"").decode("latin-1") if request.upgrade else ""
    for credential in granted if places or offered else ():
        placeholder = credential.placeholder.decode()
        options = [option for option, value in places if value == placeholder]
        if options := options + ["--header Sec-WebSocket-Protocol"] * (placeholder in offered):
            detail = (
                f"{credential.name} is not swapped there unless it is stored with `stockade credential set "
                f"{options[0]}`, and named in a policy; or have the client send it in a header"
            )
            raise Refused(Decision.refusal(Reason.INSECURE_CREDENTIAL, detail))


def _in_subprotocols(value: bytes, placeholder: bytes, real: bytes) -> bytes | None:
    """A whole value of the list, or its end after a dot, as in `chat, api-key.TOKEN`."""
    swapped, count = re.subn(rb"(?<![^ ,.])%b(?![^ ,])" % re.escape(placeholder), lambda _: real, value)
    return swapped if count else None


def _in_path(path: str, placeholder: bytes, real: bytes) -> str | None:
    if (found := bot_tokens.IN_PATH.match(path)) is None or unquote(found[2]).encode() != placeholder:
        return None
    return found[1] + quote_from_bytes(real, safe=":") + path[found.end() :]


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
