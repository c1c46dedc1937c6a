"""Parses and validates a secret's text: a token, a token endpoint's JSON, or AWS keys. No message shows any of it."""

import json
import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from stockade.model import limits
from stockade.model.errors import InvalidInput
from stockade.model.secret import Secret
from stockade.policy.grant import Value

_CONTROL = re.compile(rb"[\x00-\x1f\x7f]")
_AWS_FORMATS = "the JSON of `aws configure export-credentials`, AWS_ variables on a line each, or KEY_ID:SECRET"


def parse_value(text: str, what: str) -> Secret:
    value = text.strip().encode(errors="replace")
    if not value:
        raise InvalidInput(f"{what} is empty; give it the secret's value")
    if len(value) > limits.SECRET_BYTES:
        raise InvalidInput(f"{what} is over {limits.SECRET_BYTES} bytes, too long for a header; give the token alone")
    if _CONTROL.search(value):
        raise InvalidInput(f"{what} holds a line break or a control character; give the token alone, on one line")
    return Secret(value)


def fields_of(text: str) -> dict[str, Any]:
    """Of a JSON object, by names in lower case and without _. Empty for any other text."""
    try:
        found = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    if isinstance(found, dict) and isinstance(found.get("Credentials"), dict):  # As STS answers.
        found = found["Credentials"]
    if not isinstance(found, dict):
        return {}
    # Azure's CLI has both expiresOn, in local time, and the exact expires_on.
    return {name.lower().replace("_", ""): found[name] for name in sorted(found, key=lambda name: "_" in name)}


def parse_aws(text: str, what: str, life: float | None = None) -> Value:
    """`life` is for keys that will be renewed, and do not say when they expire."""
    assignments = re.findall(r"^\s*(?:export\s+)?aws_(\w+)\s*=\s*[\"']?([^\s\"']+)", text, re.IGNORECASE | re.MULTILINE)
    fields = fields_of(text) or {name.lower().replace("_", ""): value for name, value in assignments}
    if len(assignments) > len(fields):
        raise InvalidInput(f"{what} holds the keys of several AWS profiles; give one")
    parts = [fields.get(name) for name in ("accesskeyid", "secretaccesskey", "sessiontoken")]
    if not fields and 2 <= len(words := text.replace(":", " ").split()) <= 3:
        parts = [*words, None][:3]
    key_id, secret, session = parts
    if not (isinstance(key_id, str) and re.fullmatch(r"[\w-]+", key_id, re.ASCII) and isinstance(secret, str)):
        raise InvalidInput(f"{what} holds no AWS keys; give {_AWS_FORMATS}")
    renew_at = None if life is None else renewal_time(fields, life)
    return Value(
        parse_value(secret, what),
        renew_at,
        parse_value(key_id, what),
        parse_value(str(session), what) if session else None,
    )


def parse_token(text: str, what: str, life: float) -> Value:
    """The token alone, or JSON that holds it and perhaps its expiry."""
    fields = fields_of(text)
    token = fields.get("accesstoken") or fields.get("token") if fields else text
    if not isinstance(token, str):
        raise InvalidInput(f"{what} is JSON with no access_token or token")
    return Value(parse_value(token, what), renewal_time(fields, life))


def renewal_time(fields: Mapping[str, Any], life: float) -> float:
    """A little before the expiry that `fields` name. If they name none, after `life` seconds."""
    now = time.time()
    for name in ("expiresin", "expiration", "credentialexpiration", "expireson", "expiresat", "expiry"):
        if (left := _seconds_left(str(fields.get(name)), now, is_local=name == "expireson")) is not None:
            life = left - min(left / 5, limits.RENEWAL_MARGIN_SECONDS)
            break
    return now + max(life, limits.RENEWAL_PAUSE_SECONDS)


def _seconds_left(text: str, now: float, is_local: bool) -> float | None:
    """`is_local`: a time with no zone is this machine's, and not UTC."""
    if re.fullmatch(r"[0-9]{1,11}(\.[0-9]+)?", text):
        return float(text) - now if float(text) > 1e9 else float(text)  # A moment, or a length of time.
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    return (moment if is_local or moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp() - now
