"""The table of tunnels, for `server.policies`."""

from dataclasses import dataclass

from pydantic import TypeAdapter
from sqlalchemy import delete, insert, select

from stockade.server.store.database import Database
from stockade.server.store.schema import tunnels


@dataclass(frozen=True, slots=True)
class StoredTunnel:
    """A tunnel's row."""

    name: str
    service: str
    takes_credentials: bool
    created: int
    actor: str


_DOCUMENT = TypeAdapter(StoredTunnel)


class Tunnels:
    """Lists, adds and deletes the rows."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> list[StoredTunnel]:
        with self._database.reading() as connection:
            return list(map(_DOCUMENT.validate_json, connection.scalars(select(tunnels.c.document))))

    def add(self, tunnel: StoredTunnel) -> None:
        with self._database.writing(durable=True) as connection:
            connection.execute(insert(tunnels).values(name=tunnel.name, document=_DOCUMENT.dump_json(tunnel).decode()))

    def delete(self, name: str) -> None:
        with self._database.writing(durable=True) as connection:
            connection.execute(delete(tunnels).filter_by(name=name))
