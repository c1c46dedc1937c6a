"""The table of stored credentials, for the vault. A value is sealed to its settings, so editing its hosts here destroys
it.
"""

import logging
from dataclasses import dataclass

from pydantic import TypeAdapter
from sqlalchemy import Connection, delete, insert, select, update

from stockade.model.errors import Unavailable
from stockade.model.secret import Secret
from stockade.server.store.database import Database
from stockade.server.store.former_values import ByCredential, CredentialId, FormerValue, FormerValues, erase_unneeded
from stockade.server.store.keyring import Keyring
from stockade.server.store.schema import credentials

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class OAuth:
    """The token endpoint and client with which a credential is renewed."""

    grant: str  # `client-credentials` or `refresh-token`.
    token_url: str
    client_id: str
    parameters: dict[str, str]
    secret_in_body: bool
    by_admin: bool  # Else the ceiling policy has to allow the token endpoint.


@dataclass(frozen=True, slots=True)
class LoginFile:
    """A file to write in a sandbox's home, from a template that takes the placeholder."""

    path: str
    template: str


@dataclass(frozen=True, slots=True)
class StoredCredential:
    """A credential's settings, without its value."""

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
    def id(self) -> CredentialId:
        return self.owner, self.name

    @property
    def is_renewed(self) -> bool:
        """What is sealed is then the means to get a value, and not the value."""
        return self.oauth is not None or self.is_command

    @property
    def source(self) -> str:
        source = self.oauth.grant if self.oauth else "command" if self.is_command else "value"
        return f"aws {source}" if self.aws else source


_DOCUMENT = TypeAdapter(StoredCredential)


class Credentials:
    """Reads and writes credentials. A change that affects former values returns all of those."""

    def __init__(self, database: Database, keyring: Keyring) -> None:
        self._database, self._keyring = database, keyring
        self._former = FormerValues(keyring)

    def all(self) -> list[tuple[StoredCredential, Secret]]:
        with self._database.reading() as connection:
            keys, rows = self._keyring.at(connection), connection.execute(select(credentials)).all()
        found = []
        for row in rows:
            try:
                value = Secret(keys.open(row.sealed, row.document))
            except Unavailable as error:
                log.error("the credential %s is left out: %s; set it again", row.name, error)
            else:
                found.append((_DOCUMENT.validate_json(row.document), value))
        return found

    def put(self, credential: StoredCredential, value: Secret) -> ByCredential:
        document = _DOCUMENT.dump_json(credential).decode()
        with self._database.writing(durable=True, erases=True) as connection:
            row = {"document": document, "sealed": self._keyring.at(connection).seal(value.reveal(), document)}
            self._retire(connection, credential)
            connection.execute(insert(credentials).values(owner=credential.owner, name=credential.name, **row))
            return self._former.read(connection)

    def reseal(self, credential: StoredCredential, value: Secret) -> None:
        """Unless it has been replaced or deleted meanwhile."""
        document = _DOCUMENT.dump_json(credential).decode()
        same = update(credentials).filter_by(owner=credential.owner, name=credential.name, document=document)
        with self._database.writing(durable=True, erases=True) as connection:
            connection.execute(same.values(sealed=self._keyring.at(connection).seal(value.reveal(), document)))

    def delete(self, credential: StoredCredential) -> ByCredential:
        with self._database.writing(durable=True, erases=True) as connection:
            self._retire(connection, credential)
            erase_unneeded(connection)
            return self._former.read(connection)

    def former(self) -> ByCredential:
        with self._database.reading() as connection:
            return self._former.read(connection)

    def remember(self, credential: StoredCredential, value: FormerValue) -> ByCredential:
        """A short-lived value, before it is first sent: a server that restarts knows it in no other way."""
        with self._database.writing(durable=True, erases=True) as connection:
            self._former.add(connection, credential.id, value)
            return self._former.read(connection)

    def _retire(self, connection: Connection, credential: StoredCredential) -> None:
        """Remove its row. The value in it becomes a former one in the same transaction, so no crash loses that."""
        key = {"owner": credential.owner, "name": credential.name}
        if (row := connection.execute(select(credentials).filter_by(**key)).first()) is None:
            return
        connection.execute(delete(credentials).filter_by(**key))
        keys = self._keyring.at(connection)
        try:
            text = keys.open(row.sealed, row.document)
        except Unavailable:  # `all` has reported that, and left it out.
            return
        if not (old := _DOCUMENT.validate_json(row.document)).is_renewed:
            self._former.add(connection, credential.id, FormerValue(old.hosts, old.aws, text))
