"""The console's queries of the audit trail: from the newest record backwards, one bounded span for each."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, and_, case, func, or_, select

from stockade.model import limits
from stockade.model.record import Kind, Transport, Verdict
from stockade.server.store.database import Database
from stockade.server.store.records import NOT_QUIET, NOT_USAGE, Record, as_record, injected, whole_records
from stockade.server.store.schema import audit
from stockade.server.store.search import matching

_OUT_OF_ORDER = 1000  # A spool that was stored late puts old records after newer ones. This many are looked through.


class Show(StrEnum):
    """Which kinds of record the console lists."""

    CALLS = "calls"
    LOOKUPS = "lookups"
    USAGE = "usage"
    ACTS = "acts"
    QUIET = "quiet"
    ALL = "all"


_SHOWN: dict[Show, list[ColumnElement[bool]]] = {
    # One record for each call. A lookup or a connection that went well only announces what follows it.
    Show.CALLS: [
        or_(
            audit.c.kind == Kind.HTTP.value,
            and_(audit.c.kind.in_((Kind.DNS.value, Kind.CONNECT.value)), audit.c.verdict == Verdict.DENY.value),
            and_(
                audit.c.kind == Kind.CONNECT.value,
                or_(audit.c.transport == Transport.DIRECT.value, audit.c.facts.is_not(None)),
            ),
        )
    ],
    Show.LOOKUPS: [audit.c.kind == Kind.DNS.value],
    Show.USAGE: [audit.c.kind == Kind.USAGE.value],
    Show.ACTS: [audit.c.kind.in_((Kind.LIFECYCLE.value, Kind.ADMIN.value))],
    Show.QUIET: [~NOT_QUIET],
    Show.ALL: [],
}


@dataclass(frozen=True, slots=True)
class Selection:
    """The console's filters, and its position in the trail."""

    show: Show = Show.ALL
    owner: str | None = None
    sandbox: str | None = None
    host: str | None = None
    verdict: str | None = None
    text: str | None = None
    since: int | None = None
    after: int = 0
    before: int | None = None
    credential: str | None = None


class Span(NamedTuple):
    """Where the records that one query looked at begin and end."""

    newest: int  # The `after` for what comes later.
    next: int | None  # The `before` for what came earlier. None if nothing did.


class Tally(NamedTuple):
    """How many calls to one host were allowed and denied."""

    host: str | None  # None for all that are not named.
    allowed: int
    denied: int
    oldest: int  # The time of the first. Once that has left the period, the tally is stale.


class Use(NamedTuple):
    """One sandbox's latest request with these credentials."""

    credentials: list[str]
    owner: str
    sandbox: str
    sandbox_id: str
    host: str
    time: int


class Timeline:
    """Lists records, counts calls by host, and finds the uses of credentials, for the console."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def records(self, wanted: Selection) -> tuple[list[Record], Span]:
        with self._database.reading() as connection:
            span, conditions = _span(connection, wanted)
            query = whole_records().where(*conditions).order_by(audit.c.seq.desc()).limit(limits.CONSOLE_PAGE)
            found = list(map(as_record, connection.execute(query)))
        return found, span._replace(next=found[-1]["seq"]) if len(found) == limits.CONSOLE_PAGE else span

    def hosts(self, wanted: Selection) -> tuple[list[Tally], Span]:
        count, oldest = audit.c["count"], func.min(audit.c.time)
        sums = [
            func.sum(case((audit.c.verdict == each.value, count), else_=0)) for each in (Verdict.ALLOW, Verdict.DENY)
        ]
        with self._database.reading() as connection:
            span, conditions = _span(connection, wanted)
            conditions += [] if wanted.show is Show.USAGE else [NOT_USAGE]
            rows = connection.execute(
                select(audit.c.host, *sums, oldest, *(func.sum(each).over() for each in sums), func.min(oldest).over())
                .where(*conditions, audit.c.host.is_not(None), audit.c.action.is_(None))
                .group_by(audit.c.host)
                .order_by(func.sum(count).desc(), audit.c.host)
                .limit(limits.CONSOLE_HOSTS)
            ).all()
        named = [Tally(row[0], int(row[1]), int(row[2]), row[3]) for row in rows]
        if len(named) == limits.CONSOLE_HOSTS:
            allowed, denied = sum(each.allowed for each in named), sum(each.denied for each in named)
            named.append(Tally(None, int(rows[0][4]) - allowed, int(rows[0][5]) - denied, rows[0][6]))
        return named, span

    def uses(self, wanted: Selection) -> tuple[list[Use], Span]:
        """The latest first."""
        with self._database.reading() as connection:
            span, conditions = _span(connection, wanted)
            latest = (
                select(func.max(audit.c.seq))
                .where(*conditions, audit.c.credentials != "", NOT_USAGE)
                .group_by(audit.c.credentials, audit.c.sandbox_id)
            )
            query = select(audit.c.seq, *(audit.c[name] for name in Use._fields)).where(audit.c.seq.in_(latest))
            rows = connection.execute(query.order_by(audit.c.seq.desc()).limit(limits.CONSOLE_USES)).all()
        found = [Use(str(row[1]).split(","), *row[2:]) for row in rows]
        return found, span._replace(next=rows[-1].seq) if len(rows) == limits.CONSOLE_USES else span


def _span(connection: Connection, wanted: Selection) -> tuple[Span, list[ColumnElement[bool]]]:
    first, last = (connection.scalar(select(end(audit.c.seq))) or 0 for end in (func.min, func.max))
    floor = max(wanted.after, first - 1)
    if wanted.since is not None:
        early = select(audit.c.seq).where(audit.c.time >= wanted.since).order_by(audit.c.time).limit(_OUT_OF_ORDER)
        floor = max(floor, (connection.scalar(select(func.min(early.subquery().c.seq))) or last + 1) - 1)
    high = last if wanted.before is None else min(last, wanted.before - 1)
    low = max(high - limits.CONSOLE_SPAN, floor)
    if wanted.sandbox is not None and low > floor:  # Its index passes over the others' records.
        own = select(audit.c.seq).where(audit.c.sandbox == wanted.sandbox, audit.c.seq > floor, audit.c.seq <= high)
        low = connection.scalar(own.order_by(audit.c.seq.desc()).offset(limits.CONSOLE_SPAN).limit(1)) or floor
    conditions = [audit.c.seq > low, audit.c.seq <= high, *_conditions(connection, wanted)]
    return Span(high, low + 1 if low > floor else None), conditions


def _conditions(connection: Connection, wanted: Selection) -> list[ColumnElement[bool]]:
    equal = {"owner": wanted.owner, "sandbox": wanted.sandbox, "host": wanted.host, "verdict": wanted.verdict}
    conditions = [audit.c[name] == value for name, value in equal.items() if value is not None] + _SHOWN[wanted.show]
    if wanted.since is not None:
        conditions.append(audit.c.time + 0 >= wanted.since)  # A sum, so that the index by time is not chosen.
    if wanted.credential is not None:
        conditions.append(injected(wanted.credential))
    if wanted.show in (Show.CALLS, Show.LOOKUPS) and not (wanted.text or wanted.host):  # A search hides nothing.
        conditions.append(NOT_QUIET)
    return conditions + matching(wanted.text or "", connection.dialect.name)
