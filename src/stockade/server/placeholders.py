"""Random stand-ins for secrets, shaped so that a client's check of the format passes.

A placeholder keeps only what is the same for every token of its kind: a well-known prefix and the length.
"""

import base64
import json
import re
import secrets
import string
import uuid

from stockade.model.secret import Secret

_PREFIX = re.compile(
    r"gh[pousr]_|github_pat_|glpat-|sk-ant-[a-z]{3,5}[0-9]{2}-|sk-(?:proj|svcacct|admin|or-v1)-|sk-"
    r"|[sr]k_(?:live|test)_|xox[abeprs]-|xapp-|hf_|npm_|pypi-|AIza|ya29\.|gsk_|r8_|xai-|pplx-|dop_v1_|tvly-"
)
_JWT = re.compile(r"eyJ[\w-]+\.[\w-]+\.[\w-]+")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_HEX = re.compile(r"[0-9a-f]{32}|[0-9a-f]{40}|[0-9a-f]{48}|[0-9a-f]{64}")
_RANDOM_LEAST, _RANDOM_MOST = 20, 256
_YEAR_2100 = 4102444800


def placeholder_for(value: Secret) -> str:
    text = value.reveal().decode("latin-1")
    if _JWT.fullmatch(text):
        parts = ({"alg": "HS256", "typ": "JWT"}, {"iss": "stockade", "exp": _YEAR_2100})
        encoded = (base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in parts)
        return ".".join([*encoded, random_text(42) + "A"])
    if _UUID.fullmatch(text):
        return str(uuid.uuid4())
    if _HEX.fullmatch(text):
        return secrets.token_hex(len(text) // 2)
    if prefix := _PREFIX.match(text):
        return prefix[0] + random_text(min(max(len(text) - prefix.end(), _RANDOM_LEAST), _RANDOM_MOST))
    return "stockade" + random_text(32)


def random_text(length: int, alphabet: str = string.ascii_letters + string.digits) -> str:
    return "".join(secrets.choice(alphabet) for _ in range(length))
