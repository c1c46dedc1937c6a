"""The table of sandboxes, for the server's registry. Their secrets are sealed to the rest of the row."""

import json
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field, TypeAdapter
from sqlalchemy import Connection, Executable, bindparam, delete, func, insert, or_, select, update

from stockade.model.errors import Unavailable
from stockade.model.secret import Secret
from stockade.model.spec import SandboxSpec, State
from stockade.model.usage import NO_USAGE, TokenUsage
from stockade.policy.calls import Call, Question
from stockade.server.store.database import Database
from stockade.server.store.former_values import CredentialId, erase_unneeded
from stockade.server.store.keyring import Keyring
from stockade.server.store.keys import Keys
from stockade.server.store.policies import keep_text
from stockade.server.store.quota import Quota
from stockade.server.store.replicas import alive
from stockade.server.store.schema import labels, sandboxes


@dataclass(frozen=True, slots=True)
class PolicyChoice:
    """Where a sandbox's rules come from: its policy, its options, and what people have allowed since."""

    name: str | None = None  # A named policy, whose changes the sandbox follows...
    hash: str | None = None  # ...or a text of its own, from the file `source`.
    source: str = "policy"
    # Of a choice that was just made. It is stored with the sandbox's row, so retention never finds it unused.
    text: Annotated[str | None, Field(exclude=True)] = field(default=None, compare=False, repr=False)
    allow: tuple[str, ...] = ()
    secret_hosts: tuple[str, ...] = ()  # Those that `--secret` allows.
    added: tuple[tuple[str, str], ...] = ()  # The source and text of each policy that a preset or an option adds.
    excepted: tuple[Call, ...] = ()  # Allowed by a person, whatever the rules say.
    approved: tuple[Question, ...] = ()  # Answered for as long as the sandbox has this policy.


@dataclass(frozen=True, slots=True)
class Lease:
    """The client's lease whose end deletes a sandbox."""

    id: str
    patient: bool  # Its client reconnects after a server restart.
    awaits_client: bool = False  # Its user was free to leave, so changes that they have not fetched never expire.


@dataclass(frozen=True, slots=True)
class StoredSandbox:
    """All of a sandbox that outlasts a restart of the server, apart from its secrets."""

    id: str
    name: str
    owner: str
    spec: SandboxSpec
    policy: PolicyChoice
    created: int
    state: State = State.CREATING
    changed: int = 0  # When it entered that state.
    cause: str | None = None  # Why it stopped or failed.
    exit_code: int | None = None  # Of its main command.
    incidents: dict[str, str] = field(default_factory=dict)  # By the limit that it met.
    lease: Lease | None = None
    secret_hosts: dict[str, tuple[str, ...]] = field(default_factory=dict)  # By the variable of each `--secret`.
    placeholders: dict[str, str] = field(default_factory=dict)
    ca_certificate: str | None = None
    digest: str | None = None  # Of the policy in force...
    credentials: tuple[str, ...] = ()  # ...and the names of its credentials.
    had_credentials: tuple[CredentialId, ...] = ()  # The stored ones that it has ever been given.
    port_addresses: dict[int, tuple[str, int]] = field(default_factory=dict)
    tokens: TokenUsage = NO_USAGE  # Of its model calls that have ended...
    reserved_tokens: TokenUsage = NO_USAGE  # ...and under a budget, the most that the others could use.


_DOCUMENT = TypeAdapter(StoredSandbox)
Secrets = dict[str, Secret]


class Sandboxes:
    """Reads and writes the rows. Only the replica that runs a sandbox, named in the column
    `keeper`, changes its row.
    """

    def __init__(self, database: Database, keyring: Keyring, replica_id: str) -> None:
        self._database, self._keyring, self._replica_id = database, keyring, replica_id

    def own(self) -> list[tuple[StoredSandbox, Secrets | None]]:
        """The secrets are None where the row was changed behind our back."""
        with self._database.reading() as connection:
            return self._read(connection, select(sandboxes).filter_by(keeper=self._replica_id))

    def run_by_others(self, owner: str | None) -> list[tuple[StoredSandbox, Secrets | None]]:
        query = select(sandboxes).where(sandboxes.c.keeper != self._replica_id)
        with self._database.reading() as connection:
            return self._read(connection, query if owner is None else query.filter_by(owner=owner))

    def count_of_others(self, owner: str | None) -> int:
        query = select(func.count()).select_from(sandboxes).where(sandboxes.c.keeper != self._replica_id)
        with self._database.reading() as connection:
            return connection.execute(query if owner is None else query.filter_by(owner=owner)).scalar_one()

    def ids(self) -> set[str]:
        with self._database.reading() as connection:
            return set(connection.scalars(select(sandboxes.c.id)))

    def replica_of(self, name_or_id: str) -> str | None:
        query = select(sandboxes.c.keeper).where(or_(sandboxes.c.name == name_or_id, sandboxes.c.id == name_or_id))
        with self._database.reading() as connection:
            replica_id: str | None = connection.scalar(query.order_by((sandboxes.c.id == name_or_id).desc()))
        return replica_id

    def claim(self, most: int) -> list[tuple[StoredSandbox, Secrets | None]]:
        """Take over some of the sandboxes of dead replicas."""
        orphans = select(sandboxes).where(
            sandboxes.c.keeper.not_in(alive(self._database)), sandboxes.c.keeper != self._replica_id
        )
        with self._database.reading() as connection:
            if connection.execute(orphans.limit(1)).first() is None:
                return []
        with self._database.writing() as connection:
            keys, rows = self._keyring.at(connection), connection.execute(orphans.limit(most)).all()
            claimed = update(sandboxes).where(sandboxes.c.id.in_([row.id for row in rows]))
            connection.execute(claimed.values(keeper=self._replica_id))
        return [_opened(keys, row) for row in rows]

    def add(self, sandbox: StoredSandbox, secrets: Secrets, quota: Quota | None = None) -> bool:
        """False if its name is taken. One transaction writes at a time, so no two servers give the last place."""
        row = {"id": sandbox.id, "name": sandbox.name, "owner": sandbox.owner, "keeper": self._replica_id}
        with self._database.writing() as connection:
            if connection.scalar(select(sandboxes.c.id).filter_by(name=sandbox.name)):
                return False
            if quota is not None:
                owned = connection.scalars(select(sandboxes.c.document).filter_by(owner=sandbox.owner))
                quota.check([sandbox.spec, *(_DOCUMENT.validate_json(each).spec for each in owned)])
            connection.execute(insert(sandboxes).values(row | _row(self._keyring.at(connection), sandbox, secrets)))
            _keep_policy(connection, sandbox.policy)
            for key, value in sandbox.spec.labels.items():
                connection.execute(insert(labels).values(key=key, value=value, sandbox_id=sandbox.id))
        return True

    def save(self, changed: list[tuple[StoredSandbox, Secrets]]) -> None:
        own = update(sandboxes).filter_by(id=bindparam("which"), keeper=self._replica_id)
        with self._database.writing(erases=any(each.ca_certificate is None for each, _ in changed)) as connection:
            keys = self._keyring.at(connection)
            connection.execute(own, [{"which": each.id, **_row(keys, each, secrets)} for each, secrets in changed])
            for sandbox, _ in changed:
                _keep_policy(connection, sandbox.policy)

    def delete(self, sandbox_id: str) -> None:
        with self._database.writing(erases=True) as connection:
            connection.execute(delete(sandboxes).filter_by(id=sandbox_id, keeper=self._replica_id))
            erase_unneeded(connection)

    def _read(self, connection: Connection, query: Executable) -> list[tuple[StoredSandbox, Secrets | None]]:
        keys = self._keyring.at(connection)
        return [_opened(keys, row) for row in connection.execute(query)]


def _row(keys: Keys, sandbox: StoredSandbox, secrets: Secrets) -> dict[str, object]:
    document = _DOCUMENT.dump_json(sandbox).decode()
    plain = json.dumps({name: each.reveal().hex() for name, each in secrets.items()})
    return {"document": document, "sealed": keys.seal(plain.encode(), document)}


def specs_in(connection: Connection) -> list[SandboxSpec]:
    return [_DOCUMENT.validate_json(each).spec for each in connection.scalars(select(sandboxes.c.document))]


def _opened(keys: Keys, row: Any) -> tuple[StoredSandbox, Secrets | None]:
    sandbox = _DOCUMENT.validate_json(row.document)
    try:
        plain = json.loads(keys.open(row.sealed, row.document))
    except Unavailable:
        return sandbox, None
    return sandbox, {name: Secret(bytes.fromhex(each)) for name, each in plain.items()}


def _keep_policy(connection: Connection, choice: PolicyChoice) -> None:
    if choice.text is not None:
        keep_text(connection, choice.text)
