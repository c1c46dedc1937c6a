"""The values that credentials have had, sealed. An origin can still send one back, so responses are scrubbed of them.

They last as long as their credential, and after its deletion as long as a sandbox that has had it.
"""

import json
import logging
from dataclasses import dataclass, field

import msgspec
from sqlalchemy import Connection, delete, insert, select

from stockade.model import limits
from stockade.model.errors import Unavailable
from stockade.server.store.keyring import Keyring
from stockade.server.store.keys import Keys
from stockade.server.store.schema import credentials, former_values, sandboxes

log = logging.getLogger(__name__)

CredentialId = tuple[str, str]  # Its owner and name.


@dataclass(frozen=True, slots=True)
class FormerValue:
    """One earlier value of a credential."""

    hosts: tuple[str, ...]  # That it could be sent to.
    aws: bool
    text: bytes = field(repr=False)  # As `credential set` takes it.


ByCredential = dict[CredentialId, tuple[FormerValue, ...]]  # The oldest value first.

_decode = msgspec.msgpack.Decoder(tuple[FormerValue, ...]).decode


class FormerValues:
    """Reads and adds those values, within the transactions of `Credentials`."""

    def __init__(self, keyring: Keyring) -> None:
        self._keyring = keyring

    def read(self, connection: Connection) -> ByCredential:
        keys, rows = self._keyring.at(connection), connection.execute(select(former_values)).all()
        return {(row.owner, row.name): _open(keys, (row.owner, row.name), row.sealed) for row in rows}

    def add(self, connection: Connection, of: CredentialId, value: FormerValue) -> None:
        keys, key = self._keyring.at(connection), {"owner": of[0], "name": of[1]}
        earlier = connection.scalar(select(former_values.c.sealed).filter_by(**key))
        others = [] if earlier is None else [each for each in _open(keys, of, earlier) if each != value]
        sealed = keys.seal(msgspec.msgpack.encode([*others, value][-limits.FORMER_VALUES :]), context_of(of))
        connection.execute(delete(former_values).filter_by(**key))
        connection.execute(insert(former_values).values(**key, sealed=sealed))


def _open(keys: Keys, of: CredentialId, sealed: bytes) -> tuple[FormerValue, ...]:
    try:
        return _decode(keys.open(sealed, context_of(of)))
    except Unavailable as error:
        log.error("the former values of the credential %s are left out: %s", of[1], error)
        return ()


def erase_unneeded(connection: Connection) -> None:
    """The values of deleted credentials that no remaining sandbox has had."""
    of_deleted = select(former_values.c.owner, former_values.c.name).except_(
        select(credentials.c.owner, credentials.c.name)
    )
    if unneeded := set(map(tuple, connection.execute(of_deleted))):
        for document in connection.scalars(select(sandboxes.c.document)):
            unneeded -= set(map(tuple, json.loads(document).get("had_credentials", ())))
    for owner, name in unneeded:
        connection.execute(delete(former_values).filter_by(owner=owner, name=name))


def context_of(of: CredentialId) -> str:
    return f"former values of {json.dumps(of)}"
