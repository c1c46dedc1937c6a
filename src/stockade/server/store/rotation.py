"""Replaces the master key in the database, while servers use it.

One transaction turns to the new key. From then on that key alone opens everything, since its history holds the old
sealing key. The values are then sealed anew one by one, which any server can take up again, and the old key is erased.
"""

import hashlib
from collections.abc import Callable, Iterator
from typing import Any

from sqlalchemy import Connection, Row, Table, select, update

from stockade.model import clock
from stockade.model.errors import Conflict, InvalidInput
from stockade.model.secret import Secret
from stockade.server.store import former_values, schema, snapshots
from stockade.server.store.chain import Chain, admin_record
from stockade.server.store.database import Database
from stockade.server.store.keyring import Keyring
from stockade.server.store.keys import KEY_BYTES, Keys, fingerprint_of
from stockade.server.store.replicas import alive

# What each table's column `sealed` is sealed to.
CONTEXTS: dict[Table, Callable[[Row[Any]], str]] = {
    schema.credentials: lambda row: row.document,
    schema.former_values: lambda row: former_values.context_of((row.owner, row.name)),
    schema.sandboxes: lambda row: row.document,
    schema.shelf: lambda row: row.name,
    schema.snapshots: lambda row: snapshots.context_of_snapshot(row.id),
    schema.archive_pieces: lambda row: snapshots.context_of_piece(row.archive, row.number),
}
_VACUUM_BYTES = 256 * 2**20  # PostgreSQL keeps each row's old version until then, and its disk may have no more room.


def digest_of(master: Secret) -> str:
    """By which an admin names a key, without sending it."""
    return hashlib.sha256(master.reveal()).hexdigest()


class Rotation:
    """The two halves of a rotation, for `server.key_rotation`."""

    def __init__(self, database: Database, keyring: Keyring, chain: Chain) -> None:
        self._database, self._keyring, self._chain = database, keyring, chain

    def switch(self, actor: str, digest: str | None = None) -> None:
        """To the next key, if it has that digest. The record is the first under it, and part of the same commit."""
        if (master := self._keyring.read_next()) is None or digest not in (None, digest_of(master)):
            raise Conflict(
                f"this server has {'no' if master is None else 'another'} next key; "
                "put the new one into the install's Secret as `next-key`, "
                "and allow Kubernetes two minutes to pass it on"
            )
        if len(master.reveal()) < KEY_BYTES:
            raise InvalidInput(f"`next-key` is too short; give it at least {KEY_BYTES} random characters")
        with self._database.writing(durable=True) as connection:
            old = self._keyring.at(connection)
            self._check(connection, old, fingerprint_of(master))
            history = old.history_for(master, clock.now(), self._chain.last_seq(connection))
            new = Keys(master, history)
            detail = f"exports are signed with {new.public_key}, in place of {old.public_key}"
            self._chain.change_key(connection, old, new, admin_record(actor, "key.rotate", detail))
            self._keyring.store(connection, master, history)

    def reseal(self) -> Iterator[Table]:
        """Each step is one short transaction, on a row of that table. It may be left after any, and begun again."""
        with self._database.reading() as connection:
            begun = self._keyring.at(connection)
        if not begun.is_resealing:
            return
        for table in (each for each in schema.metadata.sorted_tables if "sealed" in each.c):
            yield from self._reseal_table(table)
        with self._database.writing(durable=True, erases=True) as connection:
            if self._keyring.at(connection).fingerprint == begun.fingerprint:
                self._keyring.store(connection, begun.master, begun.history_once_resealed())
        self._database.forget_erased()

    def _reseal_table(self, table: Table) -> Iterator[Table]:
        with self._database.reading() as connection:
            places = connection.execute(select(*table.primary_key)).mappings().all()
        written = 0
        for place in places:
            with self._database.writing() as connection:
                row = connection.execute(select(table).filter_by(**place)).first()
                # A row that was edited opens under neither key, and stays as it is.
                if row and (sealed := self._keyring.at(connection).resealed(row.sealed, CONTEXTS[table](row))):
                    connection.execute(update(table).filter_by(**place).values(sealed=sealed))
                    written += len(sealed)
            if written > _VACUUM_BYTES:
                self._database.vacuum(table)
                written = 0
            yield table
        self._database.vacuum(table)

    def _check(self, connection: Connection, old: Keys, fingerprint: str) -> None:
        if old.is_resealing:
            raise Conflict("the last rotation is still sealing values anew; try again when it has ended")
        if fingerprint == old.fingerprint:
            raise Conflict("`next-key` is in force already; make it the Secret's `key`, which ends the rotation")
        if fingerprint in (each.fingerprint for each in old.former):
            raise Conflict("`next-key` has been this install's key before; give it a new random value")
        lacking = alive(self._database).where(schema.replicas.c.next_key.is_distinct_from(fingerprint))
        if names := ", ".join(sorted(connection.scalars(lacking))):
            raise Conflict(f"`next-key` has not reached {names} yet, so nothing was changed; try again in a minute")
