"""Decodes a file that a person wrote, and defines the error for a mistake at one of its lines.

Used by all that reads policies, profiles, certificates and templates.
"""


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
