"""The tables of a cluster's snapshots, and of the archives that hold their files. Used by the Kubernetes driver.

An archive stays while it has a user. Only one that has a user can get another, so none is removed under a new one.
"""

from collections.abc import Collection

from sqlalchemy import ColumnElement, Connection, delete, func, insert, select

from stockade.server.store.database import Database
from stockade.server.store.keyring import Keyring
from stockade.server.store.replicas import alive
from stockade.server.store.schema import archive_pieces, archive_users, sandboxes, snapshots

_SNAPSHOT, _SANDBOX, _REPLICA = "snapshot", "sandbox", "replica"  # The kinds of user.


class SnapshotTables:
    """All that it stores is sealed, each piece to its place in its archive."""

    def __init__(self, database: Database, keyring: Keyring, replica_id: str) -> None:
        self._database, self._keyring, self._replica_id = database, keyring, replica_id

    def documents(self) -> list[bytes]:
        with self._database.reading() as connection:
            keys, rows = self._keyring.at(connection), connection.execute(select(snapshots)).all()
        return [keys.open(row.sealed, context_of_snapshot(row.id)) for row in rows]

    def save(self, snapshot_id: str, document: bytes, archive: str) -> bool:
        with self._database.writing(durable=True) as connection:
            if connection.scalar(select(snapshots.c.id).filter_by(id=snapshot_id)):
                return False
            if not _add_user(connection, archive, _SNAPSHOT, snapshot_id):
                return False
            sealed = self._keyring.at(connection).seal(document, context_of_snapshot(snapshot_id))
            connection.execute(insert(snapshots).values(id=snapshot_id, sealed=sealed))
        return True

    def forget(self, snapshot_id: str) -> None:
        with self._database.writing(durable=True) as connection:
            connection.execute(delete(snapshots).filter_by(id=snapshot_id))
            connection.execute(delete(archive_users).filter_by(kind=_SNAPSHOT, id=snapshot_id))

    def begin(self, archive: str) -> None:
        with self._database.writing() as connection:
            connection.execute(insert(archive_users).values(archive=archive, kind=_REPLICA, id=self._replica_id))

    def hold(self, archive: str) -> bool:
        with self._database.writing() as connection:
            return _add_user(connection, archive, _REPLICA, self._replica_id)

    def release_all_but(self, held: Collection[str]) -> None:
        own = delete(archive_users).filter_by(kind=_REPLICA, id=self._replica_id)
        with self._database.writing() as connection:
            connection.execute(own.where(archive_users.c.archive.not_in(held)))

    def keep_for(self, sandbox_id: str, archive: str) -> bool:
        with self._database.writing() as connection:
            return _add_user(connection, archive, _SANDBOX, sandbox_id)

    def append(self, archive: str, number: int, piece: bytes, most: int) -> bool:
        """Without the writers' lock, for which records wait. So each writer can exceed `most` by one piece."""
        with self._database.writing_own_row() as connection:
            if (connection.scalar(select(func.sum(archive_pieces.c.size))) or 0) + len(piece) > most:
                return False
            sealed = self._keyring.held(connection).seal(piece, context_of_piece(archive, number))
            row = {"archive": archive, "number": number, "size": len(piece), "sealed": sealed}
            connection.execute(insert(archive_pieces).values(row))
        return True

    def piece(self, archive: str, number: int) -> bytes | None:
        with self._database.reading() as connection:
            sealed = connection.scalar(select(archive_pieces.c.sealed).filter_by(archive=archive, number=number))
            keys = self._keyring.at(connection)
        return None if sealed is None else keys.open(sealed, context_of_piece(archive, number))

    def collect(self) -> None:
        users, pieces = archive_users.c, archive_pieces.c
        has_ended: ColumnElement[bool] = (users.kind == _SANDBOX) & users.id.not_in(select(sandboxes.c.id))
        has_ended |= (users.kind == _REPLICA) & users.id.not_in(alive(self._database))
        with self._database.writing() as connection:
            connection.execute(delete(archive_users).where(has_ended))
            unused = set(connection.scalars(select(pieces.archive).except_(select(users.archive))))
        for archive in unused:
            with self._database.writing_own_row() as connection:
                connection.execute(delete(archive_pieces).filter_by(archive=archive))
        if unused:
            self._database.vacuum(archive_pieces)


def context_of_snapshot(snapshot_id: str) -> str:
    return f"snapshot {snapshot_id}"


def context_of_piece(archive: str, number: int) -> str:
    return f"archive {archive} {number}"


def _add_user(connection: Connection, archive: str, kind: str, user: str) -> bool:
    of_it = select(archive_users.c.kind, archive_users.c.id).filter_by(archive=archive)
    if connection.execute(of_it.limit(1)).first() is None:
        return False
    if connection.execute(of_it.filter_by(kind=kind, id=user)).first() is None:
        connection.execute(insert(archive_users).values(archive=archive, kind=kind, id=user))
    return True
