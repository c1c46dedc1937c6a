"""Tells whether a script holds a secret: one of a user's tools, or a virtual environment's `activate`."""

import re

from stockade.workspace.secrets import table, values

# A quick first test, which most lines fail.
MAY_HOLD = re.compile(rb"pass|pw|psk|secret|token|cred|community|key|auth|bearer|basic|user|-u |@|[a-z0-9+_-]{20}")
_CODE = re.compile(rb"[$(){}\[\]%<>`\\]")
_QUOTED_SETTING = re.compile(rb"""(?i:pass|pw|secret|token|key)\w*["']?[ \t]*(?:=>|[=:])[ \t]*["']""")
# As a shell sets a variable to a literal, and as curl takes a login.
_VARIABLE = re.compile(rb"""(?:^\s*|\bexport )([A-Z][A-Z0-9_]*)=(?:'([^']+)'|"([^"$`]+)"|([^\s"'$`(;]+))(?=[\s;]|$)""")
_LOGIN = re.compile(rb"""\bcurl\b.*\s(?:-u|--user) ["']?[\w.@-]+:[^\s"'$`]{8}""")
_SHORTEST_LITERAL = 8


def has_secret(text: bytes) -> bool:
    """Code speaks of tokens and has checksums, so only a literal under a telling name or of a known shape counts."""
    if table.is_key(text):
        return True
    lines = () if b"\0" in text else text.split(b"\n")
    return any(_sets_a_login(line) or _has_a_literal(line) for line in lines if MAY_HOLD.search(line.lower()))


def _sets_a_login(line: bytes) -> bool:
    for match in _VARIABLE.finditer(line):
        value = match[match.lastindex or 0]
        if (
            len(value) >= _SHORTEST_LITERAL
            and value[:1] not in b"/~-"
            and values.is_secret_key(match[1].decode(), value)
        ):
            return True
    return _LOGIN.search(line) is not None


def _has_a_literal(line: bytes) -> bool:
    for start, end in values.secret_parts("id", line):  # That key lets random text pass.
        if (literal := line[start:end]).startswith((b"/", b"~/", b"./")):
            continue
        is_text = re.search(rb"\d", literal) or (line[start - 1] in b"\"'" and _QUOTED_SETTING.search(line))
        if (
            len(literal) >= _SHORTEST_LITERAL
            and not _CODE.search(literal)
            and (is_text or values.looks_random(literal))
        ):
            return True
    return False
