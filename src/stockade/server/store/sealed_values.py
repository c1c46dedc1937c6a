"""Encrypted values by name: the console's logins, and what a driver with no disk of its own has to keep."""

from sqlalchemy import Connection, delete, insert, select

from stockade.server.store.database import Database
from stockade.server.store.keyring import Keyring
from stockade.server.store.schema import shelf


class SealedValues:
    """A small key-value store, in the table `shelf`."""

    def __init__(self, database: Database, keyring: Keyring) -> None:
        self._database, self._keyring = database, keyring

    def under(self, prefix: str) -> dict[str, bytes]:
        with self._database.reading() as connection:
            rows = connection.execute(select(shelf).where(shelf.c.name.startswith(prefix, autoescape=True))).all()
            keys = self._keyring.at(connection)
        return {row.name: keys.open(row.sealed, row.name) for row in rows}

    def get(self, name: str) -> bytes | None:
        with self._database.reading() as connection:
            return self._get(connection, name)

    def take(self, name: str) -> bytes | None:
        """Removes it. Of several that ask at once, one gets it."""
        with self._database.writing() as connection:
            value = self._get(connection, name)
            connection.execute(delete(shelf).filter_by(name=name))
        return value

    def put(self, name: str, value: bytes | None, shared: bool = False) -> None:
        """None removes it. Every replica hears of a change that is `shared`."""
        with self._database.writing(durable=shared) as connection:
            connection.execute(delete(shelf).filter_by(name=name))
            if value is not None:
                sealed = self._keyring.at(connection).seal(value, name)
                connection.execute(insert(shelf).values(name=name, sealed=sealed))

    def _get(self, connection: Connection, name: str) -> bytes | None:
        sealed = connection.scalar(select(shelf.c.sealed).filter_by(name=name))
        return None if sealed is None else self._keyring.at(connection).open(sealed, name)
