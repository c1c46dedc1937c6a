"""One machine's master key: the file `key`, and during a rotation also `key.next`.

The next key is on the disk before the database turns to it, and replaces `key` only after. So at every moment one of
the two is the database's.
"""

import os
from pathlib import Path

from stockade.model.errors import Unavailable
from stockade.model.secret import Secret
from stockade.server.store.keys import KEY_BYTES, fingerprint_of


class KeyFiles:
    """Reads and replaces those files, for `Store` and for a rotation."""

    def __init__(self, home: Path) -> None:
        self.file, self._next = home / "key", home / "key.next"

    def read(self, may_create: bool = False) -> Secret:
        if may_create and not self.file.exists():
            write_key(self.file, Secret(os.urandom(KEY_BYTES)))
        if not self.file.exists() or len(master := self.file.read_bytes()) != KEY_BYTES:
            raise Unavailable(
                f"the key {self.file} is missing or damaged; restore the one that belongs to the database"
            )
        return Secret(master)

    def read_next(self) -> Secret | None:
        try:
            return Secret(self._next.read_bytes())
        except FileNotFoundError:
            return None

    def make_next(self) -> None:
        """Only after `settle`, since the one that is there might be the database's."""
        write_key(self._next, Secret(os.urandom(KEY_BYTES)))

    def settle(self, fingerprint: str) -> None:
        """Makes `key` the key that the database has."""
        if (master := self.read_next()) is not None and fingerprint_of(master) == fingerprint:
            _rename(self._next, self.file)


def write_key(file: Path, master: Secret) -> None:
    draft = file.with_suffix(".draft")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as out:
        out.write(master.reveal())
        out.flush()
        os.fsync(out.fileno())
    _rename(draft, file)


def _rename(old: Path, new: Path) -> None:
    old.rename(new)
    folder = os.open(new.parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
