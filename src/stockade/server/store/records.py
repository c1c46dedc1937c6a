"""Queries the audit trail, for the API and the exports. A status that came late is merged into its record here."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Select, func, literal_column, select

from stockade.model import clock, limits
from stockade.model.record import Kind
from stockade.server.store.database import Database
from stockade.server.store.schema import audit, audit_statuses, labels

Record = dict[str, Any]

_COLUMNS = [
    func.coalesce(column, audit_statuses.c.status).label("status") if column.name == "status" else column
    for column in audit.columns
    if column.name != "hash"
]
_NAMES = [column.name for column in _COLUMNS]
_ALWAYS = ("sandbox", "sandbox_id", "owner", "policy")
# In a JSON string, the quotes would be escaped.
NOT_QUIET = func.coalesce(audit.c.facts, "").not_like('%"quiet":true%')
NOT_USAGE = audit.c.kind != Kind.USAGE.value  # Such a record repeats its call's fields, and is no call.
_DENIED = audit.c.verdict == literal_column("'deny'")  # Spelt out, so that the partial index applies.


@dataclass(frozen=True, slots=True)
class Filter:
    """Which records a query wants."""

    sandbox: str | None = None
    sandbox_id: str | None = None
    owner: str | None = None
    since: int | None = None
    until: int | None = None
    denied: bool = False
    labels: dict[str, str] = field(default_factory=dict)
    credential: str | None = None


class Records:
    """Reads pages of records."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def page(self, wanted: Filter, after: int, limit: int, latest: bool) -> list[Record]:
        """In the trail's order: the first `limit` that follow `after`, or the latest."""
        query = (
            whole_records()
            .where(audit.c.seq > after, *_conditions(wanted))
            .order_by(audit.c.seq.desc() if latest else audit.c.seq)
            .limit(limit)
        )
        with self._database.reading() as connection:
            rows = connection.execute(query).all()
        return list(map(as_record, reversed(rows) if latest else rows))

    def has_status(self, sandbox_id: str, since: int, statuses: Sequence[int]) -> bool:
        query = whole_records().where(audit.c.sandbox_id == sandbox_id, audit.c.time >= since)
        query = query.where(query.selected_columns["status"].in_(statuses)).limit(1)
        with self._database.reading() as connection:
            return connection.execute(query).first() is not None

    def distinct_denials(self, sandbox_id: str, since: int, limit: int) -> list[Record]:
        same = [audit.c[name] for name in "kind reason host port method path rule detail facts".split()]
        query = (
            select(*same)
            .where(_DENIED, audit.c.sandbox_id == sandbox_id, audit.c.time >= since, audit.c.action.is_(None))
            .where(NOT_QUIET)
            .group_by(*same)
            .order_by(func.min(audit.c.seq))
            .limit(limit)
        )
        with self._database.reading() as connection:
            return [with_parsed_facts(dict(row)) for row in connection.execute(query).mappings()]


def whole_records() -> Select[Any]:
    return select(*_COLUMNS).outerjoin_from(audit, audit_statuses, audit_statuses.c.seq == audit.c.seq)


def injected(credential: str) -> ColumnElement[bool]:
    """Not with LIKE, which in SQLite would take TOKEN for token."""
    names = "," + audit.c.credentials + ","
    return (func.replace(names, f",{credential},", "") != names) & NOT_USAGE


def as_record(row: Sequence[Any]) -> Record:
    return with_parsed_facts(dict(zip(_NAMES, row, strict=True)))


def with_parsed_facts(record: Record) -> Record:
    if isinstance(record["facts"], str):
        with contextlib.suppress(
            ValueError, msgspec.DecodeError, RecursionError
        ):  # Else it was edited: show it as it is.
            record["facts"] = parse_facts(record["facts"])
    return record


def _refuse_fraction(text: str) -> float:
    raise ValueError("an exported trail has whole numbers alone")


parse_facts = msgspec.json.Decoder(dict[str, Any], float_hook=_refuse_fraction).decode


def is_settled(record: Record, time_allowed: float = limits.STATUS_WAIT_SECONDS) -> bool:
    """False for a request whose status may still come. A clock that was set back holds nothing up."""
    waiting = record["kind"] == "http" and record["verdict"] == "allow" and record["status"] is None
    return (
        not (waiting and isinstance(record["time"], int))
        or abs(clock.now() - record["time"]) > time_allowed * clock.SECOND
    )


def public(record: Record) -> dict[str, Any]:
    """As the API and the exports show it. Heads are hashes of this form, so it never changes for a stored record."""
    shown = {name: value for name, value in record.items() if value is not None or name in _ALWAYS}
    if isinstance(record["time"], int) and 0 <= record["time"] < 2**57:  # Else it was edited: show it as it is.
        shown["time"] = clock.format_time(record["time"])
    if record["credentials"]:
        shown["credentials"] = str(record["credentials"]).split(",")
    return shown


def _conditions(wanted: Filter) -> list[ColumnElement[bool]]:
    equal = {"sandbox": wanted.sandbox, "sandbox_id": wanted.sandbox_id, "owner": wanted.owner}
    conditions = [audit.c[name] == value for name, value in equal.items() if value is not None]
    if wanted.since is not None:
        conditions.append(audit.c.time >= wanted.since)
    if wanted.until is not None:
        conditions.append(audit.c.time <= wanted.until)
    if wanted.denied:
        conditions.append(_DENIED)
    if wanted.credential is not None:
        conditions.append(injected(wanted.credential))
    for key, value in wanted.labels.items():
        labelled = select(labels.c.sandbox_id).where(labels.c.key == key, labels.c.value == value)
        conditions.append(audit.c.sandbox_id.in_(labelled))
    return conditions
