"""Sealed values by name, for a driver that has no disk of its own."""

from sqlalchemy import delete, insert, select

from stockade.store.database import Database
from stockade.store.keys import Keys
from stockade.store.schema import shelf


class Shelf:
    def __init__(self, database: Database, keys: Keys) -> None:
        self._database, self._keys = database, keys

    def under(self, prefix: str) -> dict[str, bytes]:
        with self._database.reading() as connection:
            rows = connection.execute(select(shelf).where(shelf.c.name.startswith(prefix, autoescape=True))).all()
        return {row.name: self._keys.open(row.sealed, row.name) for row in rows}

    def put(self, name: str, value: bytes | None, shared: bool = False) -> None:
        """None removes it. Every replica hears of a change that is `shared`."""
        with self._database.writing(durable=shared) as connection:
            connection.execute(delete(shelf).filter_by(name=name))
            if value is not None:
                connection.execute(insert(shelf).values(name=name, sealed=self._keys.seal(value, name)))
