"""Queries the distinct calls in one sandbox's records, for `policy learn` and `policy replay`."""

from typing import Any

from sqlalchemy import func, select

from stockade.server.store.database import Database
from stockade.server.store.records import NOT_USAGE, with_parsed_facts
from stockade.server.store.schema import audit

_SAME = "kind verdict reason host port method path transport credentials detail facts".split()


def distinct_calls(database: Database, sandbox: str, owner: str | None, limit: int) -> list[dict[str, Any]] | None:
    """Of the latest sandbox that had this name. None if there are no records of one."""
    named = [audit.c.sandbox == sandbox, *([] if owner is None else [audit.c.owner == owner])]
    same = [audit.c[name] for name in _SAME]
    with database.reading() as connection:
        latest = connection.scalar(select(audit.c.sandbox_id).where(*named).order_by(audit.c.seq.desc()).limit(1))
        if latest is None:
            return None
        query = (
            select(*same, func.sum(audit.c["count"]))
            .where(*named, audit.c.sandbox_id == latest, audit.c.host.is_not(None), audit.c.action.is_(None))
            .where(NOT_USAGE)  # Each has its own numbers, and they would use up the limit.
            .group_by(*same)
            .order_by(func.min(audit.c.seq))
            .limit(limit)
        )
        rows = connection.execute(query).all()
    return [with_parsed_facts(dict(zip(_SAME, row[:-1], strict=True), count=int(row[-1]))) for row in rows]
