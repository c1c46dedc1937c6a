"""Sandboxes as they are stored. Their secrets are sealed to the rest of the row."""

import json
from dataclasses import dataclass, field

from pydantic import TypeAdapter
from sqlalchemy import delete, insert, select, update

from stockade.model.errors import Unavailable
from stockade.model.secret import Secret
from stockade.model.spec import SandboxSpec, State
from stockade.store.database import Database
from stockade.store.keys import Keys
from stockade.store.schema import labels, sandboxes


@dataclass(frozen=True, slots=True)
class PolicyChoice:
    name: str | None = None  # A named policy, whose changes the sandbox follows...
    hash: str | None = None  # ...or a text of its own, from the file `source`.
    source: str = "policy"
    allow: tuple[str, ...] = ()
    secret_hosts: tuple[str, ...] = ()  # Those that `--secret` allows.


@dataclass(frozen=True, slots=True)
class Lease:
    id: str
    patient: bool  # Its client reconnects after a server restart.


@dataclass(frozen=True, slots=True)
class StoredSandbox:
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
    port_addresses: dict[int, tuple[str, int]] = field(default_factory=dict)


_DOCUMENT = TypeAdapter(StoredSandbox)
Secrets = dict[str, Secret]


class Sandboxes:
    def __init__(self, database: Database, keys: Keys) -> None:
        self._database, self._keys = database, keys

    def all(self) -> list[tuple[StoredSandbox, Secrets | None]]:
        """The secrets are None where the row was changed behind our back."""
        with self._database.reading() as connection:
            rows = connection.execute(select(sandboxes)).all()
        return [(_DOCUMENT.validate_json(row.document), self._open(row.sealed, row.document)) for row in rows]

    def add(self, sandbox: StoredSandbox, secrets: Secrets) -> None:
        with self._database.writing() as connection:
            connection.execute(
                insert(sandboxes).values(id=sandbox.id, name=sandbox.name, **self._row(sandbox, secrets))
            )
            for key, value in sandbox.spec.labels.items():
                connection.execute(insert(labels).values(key=key, value=value, sandbox_id=sandbox.id))

    def save(self, sandbox: StoredSandbox, secrets: Secrets) -> None:
        with self._database.writing(erases=sandbox.ca_certificate is None) as connection:
            connection.execute(
                update(sandboxes).where(sandboxes.c.id == sandbox.id).values(self._row(sandbox, secrets))
            )

    def delete(self, sandbox_id: str) -> None:
        with self._database.writing(erases=True) as connection:
            connection.execute(delete(sandboxes).where(sandboxes.c.id == sandbox_id))

    def _row(self, sandbox: StoredSandbox, secrets: Secrets) -> dict[str, object]:
        document = _DOCUMENT.dump_json(sandbox).decode()
        plain = json.dumps({name: each.reveal().hex() for name, each in secrets.items()})
        return {"document": document, "sealed": self._keys.seal(plain.encode(), document)}

    def _open(self, sealed: bytes, document: str) -> Secrets | None:
        try:
            plain = json.loads(self._keys.open(sealed, document))
        except Unavailable:
            return None
        return {name: Secret(bytes.fromhex(each)) for name, each in plain.items()}
