"""The signer for AWS Signature Version 4: the agent signs with placeholders, and the request is signed again here."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self
from urllib.parse import parse_qsl

from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import ReadOnlyCredentials
from msgspec.structs import replace

from stockade.model.record import Reason
from stockade.policy.decision import Decision
from stockade.policy.grant import Credential, Value
from stockade.proxy.egress.failures import Refused
from stockade.proxy.http.filter_protocols import Outgoing
from stockade.proxy.http.held_body import HeldBody
from stockade.wire.events import Request, field
from stockade.wire.scrub.encodings import Pair

_AUTHORIZATION = re.compile(
    rb"AWS4-HMAC-SHA256 +Credential=(\w+)/[0-9]{8}/([\w-]*)/([\w.-]+)/aws4_request, *"
    rb"SignedHeaders=([\w;.-]+), *Signature=([0-9a-f]{64})"
)
FIELDS_READ = frozenset((b"authorization", b"x-amz-content-sha256"))  # To make the signer. It signs what it is given.
_EMPTY = hashlib.sha256()
_MADE_ANEW = (b"authorization", b"x-amz-date", b"x-amz-security-token", b"date")
_PATH_AS_SENT = ("s3", "s3-outposts", "s3-object-lambda", "s3express")


class Claim(NamedTuple):
    """The parts of the agent's own Authorization header."""

    key_id: bytes
    region: bytes
    service: bytes
    signed_headers: bytes
    signature: bytes


@dataclass(frozen=True, slots=True)
class AwsSigner:
    """The `Signer` that replaces a signature made with placeholder keys by one made with the real keys."""

    credentials: tuple[Credential]
    claim: Claim
    declared_hash: bytes | None  # Of the body.

    @classmethod
    def for_request(cls, request: Request, granted: Sequence[Credential]) -> Self | None:
        """None unless the agent has signed with the placeholder of one of these. Raises Refused."""
        by_key_id = {each.aws_key_id: each for each in granted if each.aws_key_id}
        match = _AUTHORIZATION.fullmatch(field(request.headers, b"authorization") or b"") if by_key_id else None
        if match is None or (claim := Claim(*match.groups())).key_id not in by_key_id:
            return None
        declared_hash = field(request.headers, b"x-amz-content-sha256")
        if declared_hash and declared_hash.startswith(b"STREAMING-AWS4"):
            detail = "a body whose chunks are signed one by one cannot be signed again: turn payload signing off"
            raise Refused(Decision.refusal(Reason.MALFORMED, detail))
        return cls((by_key_id[claim.key_id],), claim, declared_hash)

    @property
    def needs_body(self) -> bool:
        return not self.declared_hash

    def sign(self, outgoing: Outgoing, authority: str, body: HeldBody | None) -> Outgoing:
        keys = self.credentials[0].value
        assert keys is not None
        body_hash = (self.declared_hash or b"").decode("latin-1") or (body.sha256 if body else _EMPTY).hexdigest()
        request, signatures = sign(outgoing.request, authority, self.claim, keys, body_hash)
        return Outgoing(request, outgoing.secrets.adding([signatures]))


def sign(request: Request, authority: str, claim: Claim, keys: Value, body_hash: str) -> tuple[Request, Pair]:
    """The request to send, and our signature with the agent's: an echoed one could be replayed."""
    assert keys.aws_key_id is not None
    session = keys.aws_session and keys.aws_session.reveal().decode()
    real = ReadOnlyCredentials(keys.aws_key_id.reveal().decode(), keys.secret.reveal().decode(), session)
    service = claim.service.decode()
    signer = (S3SigV4Auth if service in _PATH_AS_SENT else SigV4Auth)(real, service, claim.region.decode())
    signer.payload = lambda _: body_hash
    kept = [(name, value) for name, value in request.headers if name.lower() not in _MADE_ANEW]
    query = parse_qsl(request.query or "", keep_blank_values=True, errors="replace")
    signed: Any = AWSRequest(request.method, f"https://{authority}{request.path}", {"host": authority}, params=query)
    for name, value in kept:
        if name.lower() in claim.signed_headers.split(b";"):
            signed.headers[name.decode()] = value.decode(errors="replace")  # Adds one, and replaces none.
    signer.add_auth(signed)
    present = {name.lower() for name, _ in kept} | {b"host"}
    added = [
        (name.encode(), value.encode())
        for name, value in signed.headers.items()
        if name.lower().encode() not in present
    ]
    return replace(request, headers=kept + added), (signed.headers["Authorization"][-64:].encode(), claim.signature)
