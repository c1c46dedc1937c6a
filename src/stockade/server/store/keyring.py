"""Finds the keys that go with a transaction. The database says which master key is in force, so every replica turns to
a new one with the same commit.
"""

from collections.abc import Callable

from sqlalchemy import Connection, delete, insert, select, update

from stockade.model.errors import Unavailable
from stockade.model.secret import Secret
from stockade.server.store.keys import Keys, fingerprint_of
from stockade.server.store.schema import settings

_FINGERPRINT, _HISTORY = "key", "key-history"  # Among the settings.
_STATE = select(settings.c.name, settings.c.value).where(
    (settings.c.name == _FINGERPRINT) | (settings.c.name == _HISTORY)
)


class WrongKey(Unavailable):
    """The database has another key. Waiting does not mend that."""


class Keyring:
    """The master keys that this server was given, for all of the store."""

    def __init__(self, master: Secret, read_next: Callable[[], Secret | None], key_name: str, database: str) -> None:
        self.given, self.read_next = Keys(master), read_next
        self._key_name, self._database = key_name, database
        self._masters = {self.given.fingerprint: master}
        self._known: dict[tuple[str, str | None], Keys] = {}
        self._replaced: set[str] = set()

    def at(self, connection: Connection) -> Keys:
        """For a transaction that reads, or that has the writers' lock. Raises WrongKey."""
        state = _state(connection)
        if state[0] in self._replaced:
            # Its snapshot may be older than the rotation. If not, someone wants us to trust the old key again.
            with connection.engine.connect() as fresh:
                if _state(fresh)[0] in self._replaced:
                    raise WrongKey(f"{self._database} has gone back to a key that was replaced; restore a backup")
        if state not in self._known:
            self._known[state] = keys = self._load(*state)
            self._replaced.update(each.fingerprint for each in keys.former)
        return self._known[state]

    def held(self, connection: Connection) -> Keys:
        """For a transaction that seals without the writers' lock. A rotation waits for its end."""
        connection.execute(select(settings.c.name).filter_by(name=_FINGERPRINT).with_for_update(read=True))
        return self.at(connection)

    def next_fingerprint(self) -> str | None:
        return None if (master := self.read_next()) is None else fingerprint_of(master)

    def begin(self, connection: Connection) -> None:
        connection.execute(insert(settings).values(name=_FINGERPRINT, value=self.given.fingerprint))

    def store(self, connection: Connection, master: Secret, sealed_history: bytes) -> None:
        """`at` must not follow in this transaction, which may yet fail."""
        self._masters[fingerprint := fingerprint_of(master)] = master
        connection.execute(update(settings).filter_by(name=_FINGERPRINT).values(value=fingerprint))
        connection.execute(delete(settings).filter_by(name=_HISTORY))
        connection.execute(insert(settings).values(name=_HISTORY, value=sealed_history.hex()))

    def _load(self, fingerprint: str, history: str | None) -> Keys:
        if fingerprint not in self._masters:
            if (master := self.read_next()) is None or fingerprint_of(master) != fingerprint:
                raise WrongKey(f"{self._key_name} is not the key of {self._database}; restore the two together")
            self._masters[fingerprint] = master
        try:
            return Keys(self._masters[fingerprint], None if history is None else bytes.fromhex(history))
        except (Unavailable, ValueError, TypeError):
            raise WrongKey(f"the history of keys in {self._database} was edited; restore a backup") from None


def _state(connection: Connection) -> tuple[str, str | None]:
    found: dict[str, str] = {row.name: row.value for row in connection.execute(_STATE)}
    return found.get(_FINGERPRINT, ""), found.get(_HISTORY)
