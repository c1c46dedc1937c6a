"""Random stand-ins for secrets, shaped so that a client's check of the format passes.

A placeholder keeps only what is the same for every token of its kind: a well-known prefix and the length.
"""

import base64
import json
import re
import string
import uuid
from random import Random, SystemRandom

from stockade.policy import bot_tokens
from stockade.policy.grant import Value

_PREFIX = re.compile(
    r"gh[pousr]_|github_pat_|glpat-|sk-ant-[a-z]{3,5}[0-9]{2}-|sk-(?:proj|svcacct|admin|or-v1)-|sk-"
    r"|[sr]k_(?:live|test)_|xox[abeprs]-|xapp-|hf_|npm_|pypi-|AIza|ya29\.|gsk_|r8_|xai-|pplx-|dop_v1_|tvly-"
)
_JWT = re.compile(r"eyJ[\w-]+\.[\w-]+\.[\w-]+")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_HEX = re.compile(r"[0-9a-f]{32}|[0-9a-f]{40}|[0-9a-f]{48}|[0-9a-f]{64}")
_SHORTEST = 16  # Random characters: over 90 bits.
_MARK = "stockade"
_YEAR_2100 = 4102444800
FRESH = SystemRandom()


def like(value: Value | None, source: Random = FRESH) -> str:
    """Of the same length where that is long enough, so that scrubbing changes no Content-Length."""
    text = value.secret.reveal().decode("latin-1") if value else ""
    if _JWT.fullmatch(text):
        parts = ({"alg": "HS256", "typ": "JWT"}, {"iss": "stockade", "exp": _YEAR_2100})
        start = ".".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in parts)
        return f"{start}.{_drawn(source, max(len(text) - len(start) - 1, _SHORTEST) // 4 * 4)}"
    if bot := bot_tokens.SHAPE.fullmatch(text):
        number = _drawn(source, len(bot[1]), "123456789")
        return f"{number}:{_drawn(source, len(text) - len(number) - 1)}"
    if _UUID.fullmatch(text):
        return str(uuid.UUID(int=source.getrandbits(128), version=4))
    if _HEX.fullmatch(text):
        return source.randbytes(len(text) // 2).hex()
    length = len(text) if len(text) >= _SHORTEST else 40
    known = _PREFIX.match(text)
    prefix = known[0] if known else _MARK if length >= len(_MARK) + _SHORTEST else ""
    return prefix + _drawn(source, max(length - len(prefix), _SHORTEST))


def aws_key_id(_: Value | None, source: Random) -> str:
    return "AKIA" + _drawn(source, 16, string.ascii_uppercase + "234567")


def _drawn(source: Random, length: int, alphabet: str = string.ascii_letters + string.digits) -> str:
    """From its end. With a seeded source, a key of another length then ends alike, and Claude Code goes by that."""
    return "".join(source.choice(alphabet) for _ in range(length))[::-1]
