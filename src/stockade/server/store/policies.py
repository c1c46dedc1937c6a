"""The tables of policy texts, and of the versions of each named policy and the ceiling. Only retention removes any."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, func, insert, select, update

from stockade.model.clock import now
from stockade.server.store.database import Database
from stockade.server.store.schema import effective_policies, policy_texts, policy_versions

CEILING = "(ceiling)"  # No policy can have this name.

Meanings = dict[tuple[str, str], dict[str, Any]]  # The parts of effective policies, by digest and owner.


@dataclass(frozen=True, slots=True)
class Version:
    """One version of a named policy or of the ceiling."""

    name: str
    version: int
    hash: str | None  # None marks a deletion.
    time: int
    actor: str


class Policies:
    """Reads and adds texts, versions, and what each effective policy's digest stands for."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def text(self, text_hash: str) -> str | None:
        """None if it is missing, or is not the text that was stored."""
        with self._database.reading() as connection:
            text = connection.scalar(select(policy_texts.c.text).filter_by(hash=text_hash))
        return text if isinstance(text, str) and hash_of(text) == text_hash else None

    def versions(self, name: str | None = None) -> list[Version]:
        query = select(policy_versions).order_by("name", "version")
        with self._database.reading() as connection:
            return [Version(*row) for row in connection.execute(query.filter_by(name=name) if name else query)]

    def add_version(self, name: str, text: str | None, actor: str) -> Version:
        with self._database.writing(durable=True) as connection:
            last = connection.scalar(select(func.max(policy_versions.c.version)).filter_by(name=name)) or 0
            row = (name, last + 1, None if text is None else keep_text(connection, text), now(), actor)
            connection.execute(insert(policy_versions).values(row))
        return Version(*row)

    def keep_effective(self, meanings: Meanings) -> None:
        with self._database.writing() as connection:
            for (digest, owner), parts in meanings.items():
                known = update(effective_policies).filter_by(digest=digest, owner=owner)
                if not connection.execute(known.values(used=now())).rowcount:
                    connection.execute(insert(effective_policies).values((digest, owner, json.dumps(parts), now())))

    def effective(self, digest: str, owner: str | None) -> dict[str, Any] | None:
        query = select(effective_policies.c.document).filter_by(digest=digest)
        with self._database.reading() as connection:
            document = connection.scalar(query.filter_by(owner=owner) if owner else query)
        return None if document is None else dict(json.loads(document))


def keep_text(connection: Connection, text: str) -> str:
    text_hash = hash_of(text)
    if not connection.scalar(select(policy_texts.c.hash).filter_by(hash=text_hash)):
        connection.execute(insert(policy_texts).values(hash=text_hash, text=text))
    return text_hash


def hash_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
