"""The keyed hash chain over the audit trail: append to it, check it, and cut off its old end.

Each link is HMAC-SHA256 of the previous link and the entry's columns as a MessagePack array.
"""

import hmac
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, delete, func, insert, select

from stockade.model.secret import Secret
from stockade.store.schema import audit, audit_ends, audit_statuses

FIELDS = [column.name for column in audit.columns][1:-1]  # All but seq and hash.

_encode = msgspec.msgpack.Encoder().encode
_START = bytes(32)
_PRUNED_AT_ONCE = 20_000
_STREAMED = {"stream_results": True}


class Tampered(Exception):
    pass


class _Ends(NamedTuple):
    pruned_seq: int
    pruned_hash: bytes
    head_seq: int
    head_hash: bytes


class _Link(NamedTuple):
    seq: int
    time: int | None  # None for a late status.
    hash: bytes


@dataclass(frozen=True, slots=True)
class Checked:
    ok: bool
    records: int
    head: str | None = None
    problem: str | None = None


class Chain:
    def __init__(self, key: Secret) -> None:
        self._keyed = hmac.new(key.reveal(), digestmod="sha256")

    def begin(self, connection: Connection) -> None:
        self._set_ends(connection, _Ends(0, _START, 0, _START))

    def append(self, connection: Connection, records: list[list[Any]], statuses: dict[int, int]) -> None:
        """Turns each list of FIELDS into a whole row, in place. `statuses` are for earlier records, by seq."""
        # Ends that were meddled with are not sealed anew as they are: the break has to stay visible.
        ends = self._ends(connection) or _Ends(0, b"broken", 0, b"broken")
        seq, link = max(ends.head_seq, connection.scalar(select(func.max(audit.c.seq))) or 0), ends.head_hash
        for record in records:
            seq += 1
            record.insert(0, seq)
            link = self._link(link, record)
            record.append(link)
        if records:
            statement = str(insert(audit).compile(connection))  # Core's own handling would triple the cost.
            connection.exec_driver_sql(statement, list(map(tuple, records)))
        for of, status in sorted(statuses.items()):
            link = self._link(link, [of, seq, status])
            connection.execute(insert(audit_statuses).values(seq=of, after=seq, status=status, hash=link))
        self._set_ends(connection, ends._replace(head_seq=seq, head_hash=link))

    def verify(self, connection: Connection, earlier_head: bytes | None = None) -> Checked:
        count = 0
        try:
            ends = self._sealed_ends(connection)
            last, found = (
                _Link(ends.pruned_seq, None, ends.pruned_hash),
                earlier_head in (None, ends.pruned_hash),
            )
            for last in self._walk(connection, ends):
                count += last.time is not None
                found = found or last.hash == earlier_head
            if last.hash != ends.head_hash:
                raise Tampered(f"the trail ends at record {last.seq}, and what followed has been removed")
            if not found:
                pruned = ", or it is older than the retention period" if ends.pruned_seq else ""
                raise Tampered(f"the given head is not in the trail: the tail was cut off{pruned}")
        except Tampered as tampered:
            return Checked(False, count, problem=str(tampered))
        return Checked(True, count, last.hash.hex())

    def prune(self, connection: Connection, before: int, up_to: int | None = None) -> int:
        """Remove some records older than `before`, none past the seq `up_to`, and say how many. Only sound ones go."""
        ends, last = self._sealed_ends(connection), None
        most = ends.pruned_seq + _PRUNED_AT_ONCE
        most = most if up_to is None else min(most, up_to)
        for link in self._walk(connection, ends):
            if link.time is not None and (link.time >= before or link.seq > most):
                break
            last = link
        if last is None:
            return 0
        connection.execute(delete(audit).where(audit.c.seq <= last.seq))
        connection.execute(delete(audit_statuses).where(audit_statuses.c.after <= last.seq))
        self._set_ends(connection, ends._replace(pruned_seq=last.seq, pruned_hash=last.hash))
        return last.seq - ends.pruned_seq

    def _walk(self, connection: Connection, ends: _Ends) -> Iterator[_Link]:
        seq, link = ends.pruned_seq, ends.pruned_hash
        in_order = select(audit_statuses).order_by(audit_statuses.c.after, audit_statuses.c.seq)
        with (
            connection.execute(in_order, execution_options=_STREAMED) as statuses,
            connection.execute(select(audit).order_by("seq"), execution_options=_STREAMED) as rows,
        ):
            late = statuses.fetchone()
            while True:
                while late is not None and late.after == seq:
                    if (link := self._link(link, late[:-1])) != late[-1]:
                        raise Tampered(f"the status of record {late.seq} was edited, or one before it removed")
                    yield _Link(seq, None, link)
                    late = statuses.fetchone()
                if (row := rows.fetchone()) is None:
                    break
                if row.seq != (seq := seq + 1):
                    raise Tampered(f"record {seq} is missing: record {row.seq} stands in its place")
                if (link := self._link(link, row[:-1])) != row[-1]:
                    raise Tampered(f"record {seq} was edited or moved, or what stood before it was removed")
                yield _Link(seq, row.time, link)
        if late is not None:
            raise Tampered(f"a status for record {late.seq} stands outside the chain")

    def _link(self, previous: bytes, values: Sequence[object]) -> bytes:
        link = self._keyed.copy()  # Half the cost of starting from the key.
        try:
            link.update(previous + _encode(values))
        except (UnicodeEncodeError, TypeError):  # Only an edit leaves such a value in the database.
            return b"unreadable"
        return link.digest()

    def _seal(self, ends: Sequence[object]) -> bytes:
        return self._link(b"ends", [each.hex() if isinstance(each, bytes) else each for each in ends])

    def _ends(self, connection: Connection) -> _Ends | None:
        rows = connection.execute(select(audit_ends)).all()
        return _Ends(*rows[0][:-1]) if len(rows) == 1 and self._seal(rows[0][:-1]) == rows[0][-1] else None

    def _sealed_ends(self, connection: Connection) -> _Ends:
        if (ends := self._ends(connection)) is None:
            raise Tampered("the note of where the trail begins and ends was edited or removed")
        return ends

    def _set_ends(self, connection: Connection, ends: _Ends) -> None:
        connection.execute(delete(audit_ends))
        connection.execute(insert(audit_ends).values(**ends._asdict(), seal=self._seal(ends)))
