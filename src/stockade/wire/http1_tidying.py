"""Rewrites a response head that strict parsing refuses, as curl and browsers read it. Used by the response parser.

Only origins get this leniency. What a sandbox sends is judged, and so must have one reading.
"""

import re

_STATUS_LINE = re.compile(rb"(HTTP/1\.[01]) +([0-9]{3})(?: +(.*))?")
_FOLD = re.compile(rb"\r?\n[ \t]+")
_CONTROL = re.compile(rb"[\x01-\x08\x0b-\x1f\x7f]")  # Not NUL, which those clients refuse too.
_FIELD = re.compile(rb"([\w!#$%&'*+.^`|~-]+)[ \t]*:[ \t]*(.*)")


def tidied(head: bytes) -> bytes:
    """The result is parsed strictly in its turn, so what is still ambiguous, such as two lengths, is refused."""
    first, _, rest = head.partition(b"\n")
    if status := _STATUS_LINE.fullmatch(first := _CONTROL.sub(b" ", first).rstrip()):
        first = b" ".join(status.groups(b""))
    lines = _CONTROL.sub(b" ", _FOLD.sub(b" ", rest)).split(b"\n")
    fields, framing = [], {b"content-length": set[bytes](), b"transfer-encoding": set[bytes]()}
    for name, value in (found.groups() for line in lines if (found := _FIELD.fullmatch(line.strip()))):
        if name.lower() in framing:
            framing[name.lower()].update(each.strip() for each in value.lower().split(b","))
        else:
            fields.append(b"%b: %b" % (name, value))
    codings = framing[b"transfer-encoding"] - {b"identity", b""}
    fields += [b"Transfer-Encoding: " + b", ".join(sorted(codings))] if codings else []
    fields += [b"Content-Length: " + each for each in framing[b"content-length"] if not codings]  # RFC 9112, 6.3.
    return b"\r\n".join([first, *fields, b"", b""])
