"""Tells whether a file of unknown format in the host's /etc seems to hold a secret."""

import re

from stockade.workspace.secrets import scripts, table, values

# As in `bindpw x`, `<password>x<`, `'dbpass' => 'x'` and `TOKEN=x`.
_SETTING = re.compile(
    rb"""(?: (?<!by)pass(?:word|wd|phrase)? | pwd? | psk | secret | token | credentials? | community
           | (?:api|access|private|auth|license|secret|master|encryption) [_.-]? key )
         ["']? (?: [ \t]* (?:=>|[=:>,]) [ \t]* | [ \t]+ ) ["']?
         (?! (?:true|false|yes|no|on|off|none|null)\b ) [^\s"'<=>]""",
    re.IGNORECASE | re.VERBOSE,
)
_COMMENT = re.compile(rb"[ \t]*(?:[#;%!*]|//|/\*|--|<!--|dnl )")
_SWITCH = re.compile(rb"[\w.-]+[ \t=:]+(?:en|dis)abled\s*")


def settings_without_secrets(text: bytes) -> bytes | None:
    """None if a setting may be a secret. A comment that may hold one is dropped: most are examples."""
    if b"\0" in text or table.is_key(text):
        return None
    lines = text.split(b"\n")
    for number, line in enumerate(lines):
        if not scripts.MAY_HOLD.search(line.lower()) or _SWITCH.fullmatch(line):
            continue
        if _SETTING.search(line) or values.secret_parts("", line):
            if not _COMMENT.match(line) or b"PRIVATE KEY" in line:
                return None
            if re.search(rb"<!--|-->|/\*|\*/", line):  # The lines around it depend on these.
                return None
            lines[number] = b""
    return b"\n".join(lines)
