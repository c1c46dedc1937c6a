"""The one object through which the rest of the server reaches the database."""

from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import delete, insert, select

from stockade.model.secret import Secret
from stockade.server.store.chain import Chain
from stockade.server.store.credentials import Credentials
from stockade.server.store.cursors import Cursors
from stockade.server.store.database import Database
from stockade.server.store.dialects import Postgres, Sqlite
from stockade.server.store.keys import Keys
from stockade.server.store.policies import Policies
from stockade.server.store.records import Records
from stockade.server.store.replicas import Replicas
from stockade.server.store.retention import Retention
from stockade.server.store.sandboxes import Sandboxes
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


class Store:
    """Opens the database and the keys, and has an attribute for each group of tables."""

    def __init__(self, home: Path, sharing: SharedDatabase | None = None) -> None:
        dialect: Sqlite | Postgres
        if sharing is None:
            file = home / "stockade.db"
            dialect, keys, key_name = Sqlite(file), Keys.load(home / "key", not file.exists()), str(home / "key")
        else:
            dialect, keys, key_name = Postgres(sharing.url), Keys(sharing.key.reveal()), "the encryption key"
        self.replica = sharing.replica if sharing else None
        self.chain, self.receipt_key, self.placeholder_key = Chain(keys.chain), keys.receipts, keys.placeholders
        self.database = database = Database(dialect, keys, key_name, self.chain.begin)
        self.spools = Spools(home / "spools", database, self.chain)
        self.records = Records(database)
        self.signed_export = SignedExport(database, self.chain, keys.signing)
        self.retention = Retention(database)
        self.timeline = Timeline(database)
        self.cursors = Cursors(database, self.replica or "")
        self.sandboxes = Sandboxes(database, keys, self.replica or "")
        self.replicas = Replicas(database)
        self.sealed_values = SealedValues(database, keys)
        self.snapshots = SnapshotTables(database, keys, self.replica or "")
        self.credentials = Credentials(database, keys)
        self.policies = Policies(database)
        self.tunnels = Tunnels(database)
        self.tokens = Tokens(database)

    def setting(self, name: str) -> str | None:
        with self.database.reading() as connection:
            value: str | None = connection.scalar(select(settings.c.value).filter_by(name=name))
        return value

    def set_setting(self, name: str, value: str | None) -> None:
        with self.database.writing(durable=True) as connection:
            connection.execute(delete(settings).filter_by(name=name))
            if value is not None:
                connection.execute(insert(settings).values(name=name, value=value))
