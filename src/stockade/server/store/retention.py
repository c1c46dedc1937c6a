"""Retention for the tables beside the audit trail: what no record, sandbox or process needs any more is removed.

`Trail` calls `find_unused`, lets the records that are on their way arrive, and then calls `sweep`. The first reads the
whole trail and holds up no writer. The second looks again only at what has changed since.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass

from sqlalchemy import Connection, delete, exists, func, select

from stockade.model import clock, limits
from stockade.server.store.database import Database
from stockade.server.store.schema import (
    audit,
    effective_policies,
    labels,
    policy_texts,
    policy_versions,
    sandboxes,
    spools,
    tokens,
)

_AT_ONCE = 500  # Values in one statement, of which each database takes only so many.


@dataclass(frozen=True, slots=True)
class Unused:
    """The ids and digests that no sandbox names, and no record up to `seq`."""

    seq: int
    sandbox_ids: frozenset[str]  # That have labels.
    digests: frozenset[str]


class Retention:
    """Finds and removes the rows that have outlived the retention period."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def find_unused(self) -> Unused:
        with self._database.reading() as connection:
            ids = frozenset(connection.scalars(select(labels.c.sandbox_id).distinct()))
            digests = frozenset(connection.scalars(select(effective_policies.c.digest)))
            return _still_unused(connection, Unused(0, ids, digests))

    def sweep(self, unused: Unused, before: int) -> None:
        with self._database.writing() as connection:
            unused = _still_unused(connection, unused)
            for some in _in_batches(unused.sandbox_ids):
                connection.execute(delete(labels).where(labels.c.sandbox_id.in_(some)))
            for some in _in_batches(unused.digests):
                old = effective_policies.c.used < before
                connection.execute(delete(effective_policies).where(old, effective_policies.c.digest.in_(some)))
            _remove_versions(connection, before)
            _remove_texts(connection)
            connection.execute(delete(tokens).where(tokens.c.expires < before))
            abandoned = clock.now() - int(limits.ABANDONED_SPOOL_SECONDS * clock.SECOND)
            connection.execute(delete(spools).where(spools.c.used < min(before, abandoned)))


def _still_unused(connection: Connection, unused: Unused) -> Unused:
    ids, digests = set(unused.sandbox_ids), set(unused.digests)
    for sandbox_id, document in connection.execute(select(sandboxes.c.id, sandboxes.c.document)):
        ids.discard(sandbox_id)
        digests.discard(json.loads(document).get("digest"))
    if ids or digests:
        later = select(audit.c.sandbox_id, audit.c.policy).where(audit.c.seq > unused.seq).distinct()
        for sandbox_id, digest in connection.execute(later):
            ids.discard(sandbox_id)
            digests.discard(digest)
    return Unused(connection.scalar(select(func.max(audit.c.seq))) or 0, frozenset(ids), frozenset(digests))


def _remove_versions(connection: Connection, before: int) -> None:
    """Those that were replaced before then, and what is left of a policy that was deleted before then."""
    this, other = policy_versions.c, policy_versions.alias().c
    newer = other.name == this.name, other.version > this.version
    connection.execute(delete(policy_versions).where(exists().where(*newer, other.time < before)))
    connection.execute(delete(policy_versions).where(this.hash.is_(None), this.time < before))


def _remove_texts(connection: Connection) -> None:
    hashes = set(connection.scalars(select(policy_texts.c.hash)))
    hashes -= set(connection.scalars(select(policy_versions.c.hash)))
    hashes -= {json.loads(each)["policy"].get("hash") for each in connection.scalars(select(sandboxes.c.document))}
    for parts in map(json.loads, connection.scalars(select(effective_policies.c.document))):
        hashes -= {parts["text"], parts["ceiling"]}
    for some in _in_batches(hashes):
        connection.execute(delete(policy_texts).where(policy_texts.c.hash.in_(some)))


def _in_batches(values: Iterable[str]) -> list[list[str]]:
    listed = list(values)
    return [listed[at : at + _AT_ONCE] for at in range(0, len(listed), _AT_ONCE)]
