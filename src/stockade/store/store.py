"""Everything that an install keeps, opened together."""

from pathlib import Path

from sqlalchemy import Connection, delete, insert, select

from stockade.model.errors import Unavailable
from stockade.store.chain import Chain
from stockade.store.credentials import Credentials
from stockade.store.database import Database
from stockade.store.keys import Keys
from stockade.store.policies import Policies
from stockade.store.records import Records
from stockade.store.sandboxes import Sandboxes
from stockade.store.schema import settings
from stockade.store.spool_reader import Spools
from stockade.store.tokens import Tokens
from stockade.store.tunnels import Tunnels


class Store:
    def __init__(self, home: Path) -> None:
        file = home / "stockade.db"
        keys = Keys.load(home / "key", may_create=not file.exists())
        self.chain = Chain(keys.chain)

        def on_creation(connection: Connection) -> None:
            self.chain.begin(connection)
            connection.execute(insert(settings).values(name="key", value=keys.fingerprint))

        self.database = database = Database(file, on_creation)
        if self.setting("key") != keys.fingerprint:
            raise Unavailable(f"{home / 'key'} is not the key of {file}; restore the two together")
        self.spools = Spools(home / "spools", database, self.chain)
        self.records = Records(database)
        self.sandboxes = Sandboxes(database, keys)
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
