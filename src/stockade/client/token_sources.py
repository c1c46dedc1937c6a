"""Where the token for a remote server comes from, if it is not given outright. Both sources are read for each request.

The process that serves a workspace takes on the rights of the folder's owner, and may then be unable to read them. It
goes on with the token that it has.
"""

import time
from typing import TYPE_CHECKING

from stockade.model import limits
from stockade.model.errors import Unauthenticated
from stockade.model.text import printable

if TYPE_CHECKING:
    from stockade.client.saved_login import Login, SavedLogin


def is_token(text: str) -> bool:
    return bool(text) and text.isascii() and text.isprintable()


class TokenFile:
    """STOCKADE_TOKEN_FILE, whose content is replaced as a workload's token rotates."""

    def __init__(self, path: str) -> None:
        self._path, self._latest = path, ""

    def __call__(self) -> str:
        try:
            with open(self._path, "rb") as file:
                data = file.read(limits.WORKLOAD_TOKEN_BYTES + 1)
            text = data.decode("utf-8-sig", errors="replace").strip()
            if is_token(text) and len(data) <= limits.WORKLOAD_TOKEN_BYTES:
                self._latest = text
            cause = "it does not hold one token, as plain text" if text else "it is empty"
        except OSError as error:
            cause = str(error.strerror)
        if not self._latest:  # Else it may be in the middle of being rewritten.
            raise Unauthenticated(f"cannot use STOCKADE_TOKEN_FILE: {cause}; name the file with the workload's token")
        return self._latest


class LatestLogin:
    """The saved login. A running program takes up a newer one of the same person, and never turns into another."""

    def __init__(self, saved: "SavedLogin", address: str) -> None:
        self._saved, self._address = saved, address
        self._latest: Login | None = None

    def __call__(self) -> str:
        found = self._saved.read()
        if found and is_token(found.token) and (self._latest is None or found.user == self._latest.user):
            self._latest = found
        if self._latest is None:
            raise Unauthenticated(
                f"you are not logged in to {self._address}; run `stockade login`, or set STOCKADE_TOKEN "
                "to a token that an admin makes with `stockade token create`"
            )
        if self._latest.expires <= time.time():
            who = printable(self._latest.user)
            raise Unauthenticated(f"the login of {who} to {self._address} has expired; run `stockade login`")
        return self._latest.token
