"""The table of API tokens. Only a hash is stored; a token is random enough that a plain one will do."""

import hashlib
import secrets
from dataclasses import asdict, dataclass

from sqlalchemy import ColumnElement, delete, insert, select

from stockade.server.store.database import Database
from stockade.server.store.schema import settings, tokens

_SHOWN = [column for column in tokens.columns if column.name != "hash"]
_BINDING = "account of "  # In `settings`, before a person's name.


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

    def trim(self, user: str, now: int, most: int) -> set[str]:
        """Deletes a user's expired tokens, and all but their latest `most`. Returns the ids."""
        with self._database.reading() as connection:
            own = select(tokens.c.id, tokens.c.expires).filter_by(user=user).order_by(tokens.c.created.desc())
            rows = connection.execute(own).all()
        kept = [each.id for each in rows if each.expires > now][:most]
        if over := {each.id for each in rows}.difference(kept):
            with self._database.writing(durable=True) as connection:
                connection.execute(delete(tokens).where(tokens.c.id.in_(over)))
        return over

    def bind(self, user: str, account: str) -> bool:
        """Whether the name is this account's. It is from now on, if it was nobody's."""
        with self._database.writing() as connection:
            holder: str | None = connection.scalar(select(settings.c.value).filter_by(name=_BINDING + user))
            if holder is None:
                connection.execute(insert(settings).values(name=_BINDING + user, value=account))
        return holder in (None, account)

    def is_bound(self, user: str) -> bool:
        with self._database.reading() as connection:
            return connection.scalar(select(settings.c.value).filter_by(name=_BINDING + user)) is not None

    def unbind(self, user: str) -> None:
        """Deletes the user's tokens too."""
        with self._database.writing(durable=True) as connection:
            connection.execute(delete(settings).filter_by(name=_BINDING + user))
            connection.execute(delete(tokens).filter_by(user=user))

    def _one(self, condition: ColumnElement[bool]) -> Token | None:
        with self._database.reading() as connection:
            row = connection.execute(select(*_SHOWN).where(condition)).first()
        return None if row is None else Token(*row)


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
