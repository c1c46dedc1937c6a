"""The table of API tokens. Only a hash is stored; a token is random enough that a plain one will do."""

import hashlib
import secrets
from dataclasses import asdict, dataclass

from sqlalchemy import ColumnElement, delete, insert, select

from stockade.server.store.database import Database
from stockade.server.store.schema import tokens

_SHOWN = [column for column in tokens.columns if column.name != "hash"]


@dataclass(frozen=True, slots=True)
class Token:
    """An API token's user, role and lifetime, without its secret."""

    id: str
    user: str
    role: str
    created: int
    expires: int


class Tokens:
    """Adds, finds and deletes the rows, for `server.access`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, token: Token, given: str | None = None) -> str:
        """The token's text, which cannot be had again."""
        text = given or f"stk_{token.id}_{secrets.token_hex(24)}"
        with self._database.writing(durable=True) as connection:
            connection.execute(delete(tokens).filter_by(hash=_hash(text)))
            connection.execute(insert(tokens).values(hash=_hash(text), **asdict(token)))
        return text

    def find(self, text: str) -> Token | None:
        return self._one(tokens.c.hash == _hash(text))

    def get(self, token_id: str) -> Token | None:
        return self._one(tokens.c.id == token_id)

    def all(self) -> list[Token]:
        with self._database.reading() as connection:
            return [Token(*row) for row in connection.execute(select(*_SHOWN).order_by("created"))]

    def delete(self, token_id: str) -> None:
        with self._database.writing(durable=True) as connection:
            connection.execute(delete(tokens).filter_by(id=token_id))

    def _one(self, condition: ColumnElement[bool]) -> Token | None:
        with self._database.reading() as connection:
            row = connection.execute(select(*_SHOWN).where(condition)).first()
        return None if row is None else Token(*row)


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
