"""Refuses a key that is not the sandbox's own on a credential's hosts.

Such a host is allowed for the sake of the user's account there. With a key of their own in the agent's prompt,
someone else could have it upload the workspace to their account on the same host.
"""

import base64
import binascii
import dataclasses
import re
from collections.abc import Container, Iterator, Sequence
from urllib.parse import unquote, unquote_to_bytes

from stockade.model.record import Reason
from stockade.policy import bot_tokens
from stockade.policy.decision import Decision
from stockade.policy.grant import SUBPROTOCOL, USUAL_HEADERS, Credential
from stockade.proxy.egress.failures import Refused
from stockade.proxy.filters.issued_tokens import IssuedTokens
from stockade.wire.events import Request

# In lower case, and with - for _.
_KEY_PARAMETERS = frozenset(
    "api-key apikey api-token access-token auth-token oauth-token bearer-token private-token subscription-key".split()
)
_AMBIGUOUS_PARAMETERS = frozenset(("key", "$key"))  # Google's API key, and other APIs' name of a thing.
_SIGNATURE_PARAMETERS = frozenset(("x-amz-signature", "x-goog-signature", "signature", "sig"))

_LOOKS_LIKE_A_KEY = re.compile(rb"(?=.*[1-9A-Z])[\w=-]{20,}")
_DUMMY_PASSWORDS = frozenset((b"", b"x", b"x-oauth-basic", b"api_token"))  # Where the user name is the key.
_SCHEMES = frozenset((b"", b"bearer", b"token", b"basic"))  # Alone, they are what an unset variable leaves.
_SCHEME = re.compile(rb"[A-Za-z][A-Za-z0-9-]{0,18}")
_AWS_KEY_ID = re.compile(rb"AWS4-[\w-]+ +Credential=(\w+)/[\w/.-]+, *SignedHeaders=[\w;.-]+, *Signature=\w+")
_IN_A_SUBPROTOCOL = re.compile(rb"api-key\.([^,\s]+)")


class ForeignCredentialCheck:
    """Looks through the headers and query of requests to one credential's host for keys that are not the sandbox's."""

    def __init__(self, on_host: Sequence[Credential], placeholders: Container[bytes], issued: IssuedTokens) -> None:
        self._headers = USUAL_HEADERS.union(name.replace(b"_", b"-") for each in on_host for name in each.headers)
        self.fields_read = self._headers | {SUBPROTOCOL}
        self._parameters = _KEY_PARAMETERS.union(_plain(name) for each in on_host for name in each.query)
        self._placeholders, self._issued = placeholders, issued

    def check(self, request: Request, decision: Decision, reads_path: bool = False) -> None:
        """Raises Refused, naming the field and never its value."""
        if (denial := decision.foreign_credential_denial) is None:
            return
        if (place := next(self._foreign_fields(request, reads_path), None)) is not None:
            detail = f"{place} holds a key that is not this sandbox's placeholder; {denial.detail}"
            raise Refused(dataclasses.replace(denial, reason=Reason.FOREIGN_CREDENTIAL, detail=detail))

    def _foreign_fields(self, request: Request, reads_path: bool) -> Iterator[str]:
        for found in bot_tokens.ANYWHERE.findall(unquote(request.path)) if reads_path else ():
            if not self._is_own(found.encode()):
                yield "the path"
        for name, value in request.headers:
            lower = name.lower().replace(b"_", b"-")  # CGI and its heirs do not tell the two apart.
            if lower == SUBPROTOCOL:
                is_own = all(map(self._is_own, _IN_A_SUBPROTOCOL.findall(value)))
            else:
                is_own = lower not in self._headers or self._holds_own_key_or_none(value)
            if not is_own:
                yield f"the header {lower.decode()}"
        for pair in re.split("[&;]", request.query) if request.query else ():
            text, _, encoded = pair.partition("=")
            parameter, value = _plain(unquote(text)), unquote_to_bytes(encoded)
            if self._is_a_key(parameter, value, request) and not self._is_own(value):
                yield f"the query parameter {parameter}"

    def _is_a_key(self, parameter: str, value: bytes, request: Request) -> bool:
        if parameter in self._parameters:
            return bool(value)
        if parameter in _SIGNATURE_PARAMETERS:  # A presigned download opens nobody's account to the agent.
            return len(value) >= 16 and (request.has_body or request.method not in ("GET", "HEAD"))
        return parameter in _AMBIGUOUS_PARAMETERS and _LOOKS_LIKE_A_KEY.fullmatch(value) is not None

    def _holds_own_key_or_none(self, value: bytes) -> bool:
        scheme, _, token = value.partition(b" ")
        if not (token := token.lstrip(b" ")):
            return self._is_own(value) or scheme.lower() in _SCHEMES
        if _SCHEME.fullmatch(scheme) and self._is_own(token):
            return True
        if scheme.lower() == b"basic":
            return self._is_own_login(token)
        signed = _AWS_KEY_ID.fullmatch(value)
        return signed is not None and signed[1] in self._placeholders

    def _is_own_login(self, token: bytes) -> bool:
        """RFC 7617. Some servers take the key from the user name, and others from the password."""
        try:
            user, _, password = base64.b64decode(token, validate=True).partition(b":")
        except binascii.Error:
            return False
        if self._is_own(password):
            return self._is_own(user) or not _LOOKS_LIKE_A_KEY.fullmatch(user)
        return (not user or self._is_own(user)) and password.lower() in _DUMMY_PASSWORDS

    def _is_own(self, token: bytes) -> bool:
        return token in self._placeholders or token in self._issued


def names_a_key(parameter: str) -> bool:
    return _plain(parameter) in _KEY_PARAMETERS | _AMBIGUOUS_PARAMETERS


def _plain(parameter: str) -> str:
    return parameter.lower().replace("_", "-")
