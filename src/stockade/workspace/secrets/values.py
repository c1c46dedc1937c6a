"""Tells which parts of a value are secret, from the name of its key and from its own shape.

Scanners such as detect-secrets report suspicious lines. A placeholder needs the exact bytes, and a short password
under a telling key must count too, so the patterns are here.
"""

import itertools
import re
from collections.abc import Iterator

Span = tuple[int, int]

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_TELLING_PARTS = re.compile(r"token|secret|passw|passphrase|apikey|accesskey|privatekey|credential")
_TELLING_WORDS = frozenset(
    "key keys pass pwd pw auth authorization bearer salt pepper pat cookie pin private signature mnemonic creds".split()
)
# A key that ends in one of these says something about a secret, and is none.
_ABOUT = frozenset(
    """
    url uri host port path file dir name user username email ttl expiry expires expiration lifetime timeout length
    size limit count enabled required type header domain id prefix algorithm alg mode provider method endpoint in
    seconds minutes hours days ms region issuer audience scope scopes driver backend rounds helper version
    """.split()
)
_PUBLIC = frozenset("public publishable id sha commit revision version digest hash checksum".split())
_NO_VALUE = re.compile(rb"|true|false|yes|no|on|off|none|null|\$\{\w+\}|\$\([^()'\"]*\)|(?-i:\$[A-Z_]+)", re.IGNORECASE)
PREFIX = re.compile(
    rb"gh[pousr]_|github_pat_|glpat-|sk-(?:ant-|proj-)?|[sr]k_(?:live|test)_|whsec_|xox[abeprs]-|xapp-|hf_|npm_"
    rb"|pypi-|AIza|AKIA|ASIA|ya29\.|gsk_|r8_|xai-|pplx-|dop_v1_|tvly-|SG\."
)
_TOKEN = re.compile(
    rb"-----BEGIN [A-Z0-9 ]*PRIVATE KEY.*?(?:-----END [A-Z0-9 ]*-----|\Z)|\beyJ[\w-]{8,}\.[\w-]+\.[\w-]*"
    rb"|(?<![\w-])(?:" + PREFIX.pattern + rb")[\w.-]{16,}",
    re.DOTALL,
)
_URL_LOGIN = re.compile(rb"://[^\s/:@]*:(?![0-9]+/)([^\s\"']+)@|https?://([^\s/:@]{16,})@|^\w+:(\S+)@(?:tcp|unix)\(")
_INNER = re.compile(rb"""(?<![\w-])([\w-]{1,64})["']?(?:=|:[ ]|":)[ ]*(?:"([^"\n]+)"|'([^'\n]+)'|([^\s&;,"']+))""")
_BEARER = re.compile(rb"(?i:bearer|basic) ([\w.+/=-]{8,})")
_RUN = re.compile(rb"[A-Za-z0-9+_-]{20,}")
_CLASSES = bytes(1 if each.islower() else 2 if each.isupper() else 3 * each.isdigit() for each in map(chr, range(256)))


def is_secret_key(key: str, value: bytes) -> bool:
    words = [each.lower() for each in _WORD.findall(key.rpartition("/")[2])]
    if words[-2:] == ["secret", "id"]:  # Vault's name for a password.
        words.pop()
    if not words or words[-1] in _ABOUT or {"public", "publishable"} & set(words) or _NO_VALUE.fullmatch(value):
        return False
    if value.isdigit() and len(value) < 8:  # MAX_TOKENS=4096
        return re.search("pass|pw|pin|secret", words[-1]) is not None
    return bool(_TELLING_WORDS.intersection(words) or _TELLING_PARTS.search("".join(words)))


def secret_parts(key: str, value: bytes) -> list[Span]:
    """`key` is empty for text that is no value, such as a comment."""
    if is_secret_key(key, value):
        return [(0, len(value))]
    found = [match.span() for match in _TOKEN.finditer(value)]
    for match in itertools.chain(_URL_LOGIN.finditer(value), _BEARER.finditer(value)):
        if not _NO_VALUE.fullmatch(match[match.lastindex or 0]):
            found.append(match.span(match.lastindex or 0))
    for match in _inner_assignments(value):
        if is_secret_key(match[1].decode(), match[match.lastindex or 0]):
            found.append(match.span(match.lastindex or 0))
    if not _PUBLIC.intersection(each.lower() for each in _WORD.findall(key)):
        runs = [match.span() for match in _RUN.finditer(value) if looks_random(match[0])]
        is_one_token = key and re.fullmatch(rb"(?![./~])[\w+/=.-]+", value)
        found += [(0, len(value))] if runs and is_one_token else runs
    return _merged(found)


def looks_random(text: bytes) -> bool:
    """Words change between lower case, upper case and digits far less often than keys do."""
    classes = text.translate(_CLASSES).replace(b"\0", b"")
    changes = sum(one != other for one, other in itertools.pairwise(classes))
    return len(classes) >= 16 and changes >= len(classes) / (4 if 3 in classes else 2.2)


def _inner_assignments(value: bytes) -> Iterator[re.Match[bytes]]:
    """Also those within another's value, as in `note: password=...`."""
    at = 0
    while match := _INNER.search(value, at):
        yield match
        at = match.end(1)


def _merged(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged
