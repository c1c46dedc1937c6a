"""The one object through which the rest of the server reaches the database."""

import contextlib
import sqlite3
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import delete, insert, select

from stockade.model.errors import Unavailable
from stockade.model.secret import Secret
from stockade.model.spec import SandboxSpec
from stockade.server.store.chain import Chain
from stockade.server.store.credentials import Credentials
from stockade.server.store.cursors import Cursors
from stockade.server.store.database import Database
from stockade.server.store.dialects import Postgres, Sqlite
from stockade.server.store.key_files import KeyFiles, write_key
from stockade.server.store.keyring import Keyring
from stockade.server.store.keys import Keys
from stockade.server.store.policies import Policies
from stockade.server.store.records import Records
from stockade.server.store.replicas import Replicas
from stockade.server.store.retention import Retention
from stockade.server.store.rotation import Rotation
from stockade.server.store.sandboxes import Sandboxes, specs_in
from stockade.server.store.schema import settings
from stockade.server.store.sealed_values import SealedValues
from stockade.server.store.signed_export import SignedExport
from stockade.server.store.snapshots import SnapshotTables
from stockade.server.store.spool_reader import Spools
from stockade.server.store.timeline import Timeline
from stockade.server.store.tokens import Tokens
from stockade.server.store.tunnels import Tunnels


@dataclass(frozen=True, slots=True)
class SharedDatabase:
    """How a cluster's replica reaches the shared PostgreSQL database."""

    url: Secret
    key: Secret
    replica: str
    read_next_key: Callable[[], Secret | None] = lambda: None  # Asked each time: it comes while the server runs.
    read_key: Callable[[], Secret | None] = lambda: None  # What a server that started now would get as `key`.


class Store:
    """Opens the database and the keys, and has an attribute for each group of tables."""

    def __init__(self, home: Path, sharing: SharedDatabase | None = None) -> None:
        dialect: Sqlite | Postgres
        self.key_files: KeyFiles | None = None  # A cluster's keys are in a Secret, which no server can write.
        if sharing is None:
            self.key_files = files = KeyFiles(home)
            dialect = Sqlite(file := home / "stockade.db")
            keyring = Keyring(files.read(may_create=not file.exists()), files.read_next, str(files.file), dialect.name)
        else:
            dialect = Postgres(sharing.url)
            keyring = Keyring(sharing.key, sharing.read_next_key, "the encryption key", dialect.name)
        self.sharing, self.replica = sharing, sharing.replica if sharing else None
        self.keyring, self.chain = keyring, Chain(keyring)
        self.database = database = Database(dialect, keyring, self.chain.begin)
        keys = self.keys()
        self.receipt_key, self.placeholder_key = keys.receipts, keys.placeholders
        self.rotation = Rotation(database, keyring, self.chain)
        self.spools = Spools(home / "spools", database, self.chain)
        self.records = Records(database)
        self.signed_export = SignedExport(database, self.chain, keyring)
        self.retention = Retention(database)
        self.timeline = Timeline(database)
        self.cursors = Cursors(database, self.replica or "")
        self.sandboxes = Sandboxes(database, keyring, self.replica or "")
        self.replicas = Replicas(database, keyring)
        self.sealed_values = SealedValues(database, keyring)
        self.snapshots = SnapshotTables(database, keyring, self.replica or "")
        self.credentials = Credentials(database, keyring)
        self.policies = Policies(database)
        self.tunnels = Tunnels(database)
        self.tokens = Tokens(database)

    def keys(self) -> Keys:
        """Those in force now. Whatever seals or opens takes its keys from its own transaction."""
        with self.database.reading() as connection:
            return self.keyring.at(connection)

    def copy_to(self, folder: Path) -> list[SandboxSpec]:
        """One machine's database, key and spools, all as of one moment. Returns the sandboxes of that moment."""
        with self.database.reading() as connection:
            with self.spools.copied_to(folder / "spools"):
                keys = self.keyring.at(connection)  # A transaction's snapshot begins with its first query.
            write_key(folder / "key", keys.master)
            source = connection.connection.driver_connection
            assert isinstance(source, sqlite3.Connection)
            try:
                with contextlib.closing(sqlite3.connect(folder / "stockade.db")) as copy:
                    source.backup(copy)
            except sqlite3.Error as error:
                raise Unavailable(f"cannot copy the database to {folder}: {error}; check that disk's space") from None
            return specs_in(connection)

    def setting(self, name: str) -> str | None:
        with self.database.reading() as connection:
            value: str | None = connection.scalar(select(settings.c.value).filter_by(name=name))
        return value

    def set_setting(self, name: str, value: str | None) -> None:
        with self.database.writing(durable=True) as connection:
            connection.execute(delete(settings).filter_by(name=name))
            if value is not None:
                connection.execute(insert(settings).values(name=name, value=value))
