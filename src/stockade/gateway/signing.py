"""AWS Signature Version 4: the agent signs with placeholders, and the same request is signed again here."""

import hashlib
import re
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import ReadOnlyCredentials
from msgspec.structs import replace

from stockade.policy.grant import Value
from stockade.wire.events import Request, field
from stockade.wire.scrub.forms import Pair

_AUTHORIZATION = re.compile(
    rb"AWS4-HMAC-SHA256 +Credential=(\w+)/[0-9]{8}/([\w-]*)/([\w.-]+)/aws4_request, *"
    rb"SignedHeaders=([\w;.-]+), *Signature=([0-9a-f]{64})"
)
_MADE_ANEW = (b"authorization", b"x-amz-date", b"x-amz-security-token", b"date")
_PATH_AS_SENT = ("s3", "s3-outposts", "s3-object-lambda", "s3express")


class Claim(NamedTuple):
    """What the agent's own signature says."""

    key_id: bytes
    region: bytes
    service: bytes
    signed_headers: bytes
    signature: bytes


def claim_of(request: Request) -> Claim | None:
    match = _AUTHORIZATION.fullmatch(field(request.headers, b"authorization") or b"")
    return Claim(*match.groups()) if match else None


def declared_hash(request: Request) -> bytes | None:
    """Without one, the body has to be read before the request can be signed."""
    return field(request.headers, b"x-amz-content-sha256")


def sign(request: Request, authority: str, claim: Claim, keys: Value, body: bytes) -> tuple[Request, Pair]:
    """The request to send, and our signature with the agent's: an echoed one could be replayed."""
    assert keys.aws_key_id is not None
    session = keys.aws_session and keys.aws_session.reveal().decode()
    real = ReadOnlyCredentials(keys.aws_key_id.reveal().decode(), keys.secret.reveal().decode(), session)
    service = claim.service.decode()
    signer = (S3SigV4Auth if service in _PATH_AS_SENT else SigV4Auth)(real, service, claim.region.decode())
    payload = (declared_hash(request) or hashlib.sha256(body).hexdigest().encode()).decode("latin-1")
    signer.payload = lambda _: payload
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
