"""Keeps what `stockade login` got from one server, in STOCKADE_HOME, which is never shown to a sandbox."""

import contextlib
import hashlib
import json
import os
from typing import NamedTuple

from stockade.install.home import make_home
from stockade.model.errors import InvalidInput


class Login(NamedTuple):
    """A person's API token."""

    user: str
    token: str
    expires: float  # By this machine's clock.


class SavedLogin:
    """The file for one address and one set of roots: `localhost:8443` may be forwarded to another server tomorrow."""

    def __init__(self, home: str, address: str, roots: bytes) -> None:
        self._home = home
        self._folder = f"{home}/logins/{hashlib.sha256(os.fsencode(address) + b' ' + roots).hexdigest()[:32]}"
        # Workspaces and mounts leave out a file of this name, also those of an install with another home.
        self._file = f"{self._folder}/.credentials.json"

    def read(self) -> Login | None:
        """None also for a file that is damaged or out of reach: a new login replaces it, or says why it cannot."""
        try:
            with open(self._file) as file:
                found = json.load(file)
            return Login(str(found["user"]), str(found["token"]), float(found["expires"]))
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def prepare(self) -> None:
        try:
            os.makedirs(f"{make_home(self._home)}/logins", 0o700, exist_ok=True)
            os.makedirs(self._folder, 0o700, exist_ok=True)
        except OSError as error:
            raise InvalidInput(f"cannot keep a login in {self._home}: {error.strerror}; set STOCKADE_HOME") from None

    def write(self, login: Login) -> None:
        """After `prepare`. A command that runs meanwhile reads the old login or the new."""
        import tempfile

        with tempfile.TemporaryDirectory(dir=self._folder) as drafts:
            draft = f"{drafts}/{os.path.basename(self._file)}"
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
                json.dump(login._asdict(), file)
            os.replace(draft, self._file)

    def remove(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._file)
