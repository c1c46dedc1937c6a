"""Builds what an approver is shown of a waiting request, with whatever looks like a secret masked."""

import hashlib
import re
import secrets
from collections.abc import Sequence

from stockade.model import limits
from stockade.policy.calls import RequestSummary
from stockade.policy.grant import Credential
from stockade.proxy.http.held_body import HeldBody
from stockade.wire.events import Request

MASK = "***"

_SECRET_NAME = r"(?:passw(?:or)?d|passphrase|secret|token|key|auth(?:orization)?|signature|sig|credential|cookie)"
# A value after such a name, in a query, a form, JSON or a multipart body.
_NAMED_VALUE = re.compile(
    rf"""(?ix) ({_SECRET_NAME}=) [^&\s"]+
    | ({_SECRET_NAME}"\s*:\s*") (?:[^"\\]|\\.)+
    | ({_SECRET_NAME}"\r\n\r\n) [^\r]+"""
)
_KNOWN_SHAPE = re.compile(r"\b(?:gh[pousr]_|github_pat_|glpat-|[sr]k[-_]|xox[a-z]-|hf_|npm_|AIza|AKIA|eyJ)[\w.-]{16,}")
_SECRET_FIELD = re.compile(rf"(?i){_SECRET_NAME}$")


def summarize(
    request: Request, body: HeldBody | None, summary: str | None, credentials: Sequence[Credential]
) -> RequestSummary:
    """`summary` stands in for a body that an inspector has read."""

    def masked(text: str) -> str:
        for each in credentials:
            for secret in (each.placeholder, *([each.value.secret.reveal()] if each.value else [])):
                text = text.replace(secret.decode(errors="replace"), MASK)
        text = _NAMED_VALUE.sub(lambda found: (found[1] or found[2] or found[3]) + MASK, text)
        return _KNOWN_SHAPE.sub(MASK, text)[: limits.ASKED_TEXT]

    fields = ((name.decode("latin-1").lower(), value.decode(errors="replace")) for name, value in request.headers)
    headers = "\n".join(f"{name}: {MASK if _SECRET_FIELD.search(name) else value}" for name, value in fields)
    text = None if body is None else summary or body.start.decode(errors="replace")
    is_whole = not request.upgrade and (body is None or body.trailers is not None)
    everything = request, body and (body.sha256.digest(), body.trailers)
    return RequestSummary(
        method=request.method,
        path=request.path[: limits.ASKED_TEXT],
        query=request.query and masked(request.query.encode("latin-1").decode(errors="replace")),
        headers=masked(headers),
        body=text and masked(text),
        body_size=body.size if body else 0,
        is_whole=is_whole,
        # Nobody can say that two requests are the same before both have ended.
        identity=hashlib.sha256(repr(everything).encode()).hexdigest() if is_whole else secrets.token_hex(32),
    )
