"""The table of export cursors: how far each export of the audit trail has come, and which replica runs it."""

from typing import NamedTuple

from sqlalchemy import Connection, delete, func, insert, select

from stockade.server.store.database import Database
from stockade.server.store.replicas import alive
from stockade.server.store.schema import audit, replicas, settings


class _Cursor(NamedTuple):
    """The last exported record, and the replica that holds the cursor."""

    seq: int  # Of the last record that has arrived.
    holder: str


class Cursors:
    """Claims and advances cursors, for `Export`."""

    def __init__(self, database: Database, replica: str) -> None:
        self._database, self._replica = database, replica

    def claim(self, name: str) -> int | None:
        """Where to go on. None while another server that is alive holds the cursor."""
        with self._database.reading() as connection:
            if (cursor := _read(connection, name)).holder == self._replica:
                return cursor.seq
            if self._is_alive(connection, cursor.holder):
                return None
        with self._database.writing() as connection:
            if self._is_alive(connection, (cursor := _read(connection, name)).holder):  # Again, now that others wait.
                return None
            _write(connection, name, _Cursor(cursor.seq, self._replica))
        return cursor.seq

    def advance(self, name: str, seq: int) -> None:
        """Not if another server has taken over meanwhile."""
        with self._database.writing() as connection:
            if _read(connection, name).holder == self._replica:
                _write(connection, name, _Cursor(seq, self._replica))

    def position(self, name: str) -> int:
        with self._database.reading() as connection:
            return _read(connection, name).seq

    def waiting(self, name: str) -> int:
        with self._database.reading() as connection:
            first, last = (connection.scalar(select(end(audit.c.seq))) or 0 for end in (func.min, func.max))
            return max(last - max(_read(connection, name).seq, first - 1), 0)

    def _is_alive(self, connection: Connection, replica: str) -> bool:
        return connection.scalar(alive(self._database).where(replicas.c.id == replica)) is not None


def _read(connection: Connection, name: str) -> _Cursor:
    seq, _, holder = (connection.scalar(select(settings.c.value).filter_by(name=f"export {name}")) or "0").partition(
        " "
    )
    return _Cursor(int(seq), holder)


def _write(connection: Connection, name: str, cursor: _Cursor) -> None:
    connection.execute(delete(settings).filter_by(name=f"export {name}"))
    connection.execute(insert(settings).values(name=f"export {name}", value=f"{cursor.seq} {cursor.holder}"))
