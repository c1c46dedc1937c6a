"""Text from people's files and from sandboxes, made safe to read and to show."""

import re

from stockade.model.errors import InvalidInput

QUOTED_LENGTH = 80  # Enough to recognise a value, too little to flood a log.

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,254}")


class Mistake(Exception):
    """Something to fix at one line of a file. The message is `cause; fix`."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


def decode(data: bytes) -> str:
    """The text of a file that a person wrote: UTF-8, with or without a byte order mark."""
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Mistake(line, "this is not UTF-8 text; save the file as UTF-8") from None


def quoted(text: str) -> str:
    """Untrusted text, made safe for a message."""
    shown = ascii(text[:QUOTED_LENGTH])
    return shown + "..." if len(text) > QUOTED_LENGTH else shown


def printable(text: str) -> str:
    """One line that cannot steer a terminal or reorder its neighbours."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def is_name(text: str) -> bool:
    return _NAME.fullmatch(text) is not None


def check_name(text: str, what: str) -> str:
    """Names become host names, file names and parts of URLs, so they hold nothing that needs escaping."""
    if not is_name(text):
        raise InvalidInput(
            f"{quoted(text)} cannot name a {what}; use up to 63 letters, digits, dots, hyphens "
            "and underscores, and start with a letter or digit"
        )
    return text


def is_variable(text: str) -> bool:
    return _VARIABLE.fullmatch(text) is not None
