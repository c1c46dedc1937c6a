"""Tells whether a text of unknown format, in the host's /etc or among a user's tools, seems to hold a secret."""

import re

from stockade.workspace.secrets import table, values

# As in `bindpw x`, `<password>x<`, `'dbpass' => 'x'` and `TOKEN=x`.
_SETTING = re.compile(
    rb"""(?: (?<!by)pass(?:word|wd|phrase)? | pwd? | psk | secret | token | credentials? | community
           | (?:api|access|private|auth|license|secret|master|encryption) [_.-]? key )
         ["']? (?: [ \t]* (?:=>|[=:>,]) [ \t]* | [ \t]+ ) ["']?
         (?! (?:true|false|yes|no|on|off|none|null)\b ) [^\s"'<=>]""",
    re.IGNORECASE | re.VERBOSE,
)
_COMMENT = re.compile(rb"[ \t]*(?:[#;%!*]|//|/\*|--|<!--|dnl )")
# A quick first test, which most lines fail.
_MAY_HOLD = re.compile(rb"pass|pw|psk|secret|token|cred|community|key|auth|bearer|basic|@|[a-z0-9+_-]{20}")
_SWITCH = re.compile(rb"[\w.-]+[ \t=:]+(?:en|dis)abled\s*")
_CODE = re.compile(rb"[$(){}\[\]%<>`\\]")
_SHORTEST_LITERAL = 8


def settings_without_secrets(text: bytes) -> bytes | None:
    """None if a setting may be a secret. A comment that may hold one is dropped: most are examples."""
    if b"\0" in text or table.is_key(text):
        return None
    lines = text.split(b"\n")
    for number, line in enumerate(lines):
        if not _MAY_HOLD.search(line.lower()) or _SWITCH.fullmatch(line):
            continue
        if _SETTING.search(line) or values.secret_parts("", line):
            if not _COMMENT.match(line) or b"PRIVATE KEY" in line:
                return None
            if re.search(rb"<!--|-->|/\*|\*/", line):  # The lines around it depend on these.
                return None
            lines[number] = b""
    return b"\n".join(lines)


def script_has_secret(text: bytes) -> bool:
    """Code speaks of tokens and has checksums, so here only a literal under a telling name or a known shape counts."""
    if table.is_key(text):
        return True
    for line in () if b"\0" in text else text.split(b"\n"):
        if _MAY_HOLD.search(line.lower()):
            for start, end in values.secret_parts("id", line):  # That key lets random text pass.
                literal = line[start:end]
                is_text = re.search(rb"\d", literal) or (line[start - 1] in b"\"'" and _SETTING.search(line))
                is_long = len(literal) >= _SHORTEST_LITERAL
                if is_long and not _CODE.search(literal) and (is_text or values.looks_random(literal)):
                    return True
    return False
