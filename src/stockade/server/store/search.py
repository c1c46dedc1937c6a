"""Turns the text of the console's search box into conditions on records, for `timeline`."""

import re

from sqlalchemy import ColumnElement, and_, or_

from stockade.model import limits
from stockade.model.errors import InvalidInput
from stockade.policy.trials import Trial
from stockade.server.store.schema import audit

_SEARCHED = ("host", "path", "method", "sandbox", "reason", "action", "detail", "credentials")
_PART = re.compile(r"[^/]+|/.*")  # A path is looked for by itself, so that it can follow a part of its host.
_QUERY = re.compile(r"(?<=.)[?#].*")  # No record has one.
_WORDS = 8


def matching(text: str, dialect: str) -> list[ColumnElement[bool]]:
    """One condition for each word."""

    def holds(column: str, part: str) -> ColumnElement[bool]:
        # SQLite's LIKE ignores case by itself, at a fraction of the cost of lowering each value.
        return (audit.c[column].contains if dialect == "sqlite" else audit.c[column].icontains)(part, autoescape=True)

    def as_text(word: str) -> ColumnElement[bool]:
        parts = [word] if "://" in word else _PART.findall(_QUERY.sub("", word) if "/" in word else word)
        return and_(*(or_(*(holds(column, part) for column in _SEARCHED)) for part in parts))

    def as_url(word: str) -> list[ColumnElement[bool]]:
        """Also the lookup or the connection, which is the call's only record if it was denied there, or not read."""
        try:
            call = Trial.parse(word).call
        except InvalidInput:
            return []
        conditions = [audit.c.host == call.host]
        if call.port is not None:
            conditions.append(or_(audit.c.port.is_(None), audit.c.port == call.port))
        if call.path is not None:
            conditions.append(or_(audit.c.path.is_(None), holds("path", call.path[: limits.RECORD_TEXT])))
        return [and_(*conditions)]

    words = (word.strip("\"'<>") or word for word in text.split()[:_WORDS])
    return [or_(as_text(word), *as_url(word)) for word in words]
