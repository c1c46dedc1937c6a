"""Stored credentials. A value is sealed to its settings, so editing the hosts in the database destroys it."""

import logging
from dataclasses import dataclass

from pydantic import TypeAdapter
from sqlalchemy import Connection, delete, insert, select, update

from stockade.model.errors import Unavailable
from stockade.model.secret import Secret
from stockade.store.database import Database
from stockade.store.keys import Keys
from stockade.store.schema import credentials

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class OAuth:
    grant: str  # `client-credentials` or `refresh-token`.
    token_url: str
    client_id: str
    parameters: dict[str, str]
    secret_in_body: bool
    by_admin: bool  # Else the ceiling policy has to allow the token endpoint.


@dataclass(frozen=True, slots=True)
class LoginFile:
    path: str
    template: str


@dataclass(frozen=True, slots=True)
class StoredCredential:
    owner: str
    name: str
    env: str | None
    hosts: tuple[str, ...]
    updated: int
    headers: tuple[str, ...] = ()
    query: tuple[str, ...] = ()
    shared_with: tuple[str, ...] = ()  # Users, or `*`.
    aws: bool = False
    oauth: OAuth | None = None
    is_command: bool = False  # The command is what is sealed.
    life: float = 0  # Of a renewed value that names no expiry, in seconds.
    login_file: LoginFile | None = None

    @property
    def source(self) -> str:
        source = self.oauth.grant if self.oauth else "command" if self.is_command else "value"
        return f"aws {source}" if self.aws else source


_DOCUMENT = TypeAdapter(StoredCredential)


class Credentials:
    def __init__(self, database: Database, keys: Keys) -> None:
        self._database, self._keys = database, keys

    def all(self) -> list[tuple[StoredCredential, Secret]]:
        with self._database.reading() as connection:
            rows = connection.execute(select(credentials)).all()
        found = []
        for row in rows:
            try:
                value = Secret(self._keys.open(row.sealed, row.document))
            except Unavailable as error:
                log.error("the credential %s is left out: %s; set it again", row.name, error)
            else:
                found.append((_DOCUMENT.validate_json(row.document), value))
        return found

    def put(self, credential: StoredCredential, value: Secret) -> None:
        document = _DOCUMENT.dump_json(credential).decode()
        row = {"document": document, "sealed": self._keys.seal(value.reveal(), document)}
        with self._database.writing(durable=True, erases=True) as connection:
            _delete(connection, credential)
            connection.execute(insert(credentials).values(owner=credential.owner, name=credential.name, **row))

    def reseal(self, credential: StoredCredential, value: Secret) -> None:
        """Unless it has been replaced or deleted meanwhile."""
        document = _DOCUMENT.dump_json(credential).decode()
        same = update(credentials).filter_by(owner=credential.owner, name=credential.name, document=document)
        with self._database.writing(durable=True, erases=True) as connection:
            connection.execute(same.values(sealed=self._keys.seal(value.reveal(), document)))

    def delete(self, credential: StoredCredential) -> None:
        with self._database.writing(durable=True, erases=True) as connection:
            _delete(connection, credential)


def _delete(connection: Connection, credential: StoredCredential) -> None:
    connection.execute(delete(credentials).filter_by(owner=credential.owner, name=credential.name))
