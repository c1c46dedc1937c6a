"""The keyed hash chain over the audit trail: append to it, check it, and cut off its old end.

Each link is HMAC-SHA256 of the previous link and the entry's columns as a MessagePack array. While it checks the links,
a walk also works out the public hashes of `audit/signed_file.py`, which need no key. The last of those is the head.

Each master key has keyed one stretch of the chain. The next stretch begins from its last link, so whoever has only an
old key can change neither.
"""

import hmac
import math
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, Row, delete, func, insert, select

from stockade.audit.signed_file import Checked, Entry, Tampered, head_is_missing, next_hash
from stockade.model import clock
from stockade.model.record import Kind, Reason, Verdict
from stockade.model.secret import Secret
from stockade.server.store.added_facts import prune_seals, reseal, seals_after
from stockade.server.store.keyring import Keyring
from stockade.server.store.keys import Keys
from stockade.server.store.records import as_record, public
from stockade.server.store.schema import audit, audit_ends, audit_statuses

FIELDS = [column.name for column in audit.columns][1:-1]  # All but seq and hash.

_POSITIONAL = FIELDS.index("action") + 1  # These are hashed by their place, and any that follow by their name.
_encode = msgspec.msgpack.Encoder().encode
_START = bytes(32)
_HIGHEST_SEQ = 2**62  # Only an edit puts a record beyond it, and numbering on from there would overflow.
_PRUNED_AT_ONCE = 20_000
_STREAMED = {"stream_results": True}


class _Ends(NamedTuple):
    """The sequence numbers and hashes at which the stored chain begins and ends."""

    pruned_seq: int
    pruned_hash: bytes
    head_seq: int
    head_hash: bytes
    pruned_public_hash: bytes | None = None  # None stands for _START.


_BROKEN = _Ends(0, b"broken", 0, b"broken")  # No link has this length, so no later check accepts it.


class Link(NamedTuple):
    """A place in the chain, up to which it has been found sound."""

    seq: int
    hash: bytes
    public_hash: bytes
    entry: Entry | None = None  # As it is exported. None at the chain's start.
    time: int | None = None  # Of a record. None for a late status.


def hashed_form(row: Sequence[object], fields: Sequence[str] = FIELDS) -> Sequence[object]:
    """Of a record's seq and `fields`. A column that is added later leaves the links of rows that lack it unchanged."""
    if row[-1] is None and len(fields) == _POSITIONAL + 1:  # Most records, at a quarter of the cost.
        return row[:-1]
    later = zip(fields[_POSITIONAL:], row[_POSITIONAL + 1 :], strict=True)
    named = {name: value for name, value in later if value is not None}
    return [*row[: _POSITIONAL + 1], *([named] if named else [])]


def admin_record(actor: str, action: str, detail: str) -> list[Any]:
    """For `append`, where a record cannot go through a spool."""
    event = {"kind": Kind.ADMIN.value, "verdict": Verdict.ALLOW.value, "reason": Reason.RULE.value}
    known = {"time": clock.now(), "count": 1, **event, "actor": actor, "action": action, "detail": detail}
    return list(map(known.get, FIELDS))


class Chain:
    """Appends, verifies and prunes records, within the caller's transaction."""

    def __init__(self, keyring: Keyring) -> None:
        self._keyring = keyring

    def begin(self, connection: Connection) -> None:
        self._key(connection).set_ends(connection, _Ends(0, _START, 0, _START))

    def append(self, connection: Connection, records: list[list[Any]], statuses: dict[int, int]) -> None:
        """Turns each list of FIELDS into a whole row, in place. `statuses` are for earlier records, by seq."""
        _append(connection, self._key(connection), records, statuses)

    def last_seq(self, connection: Connection) -> int:
        return _last_seq(connection, self._key(connection).ends(connection) or _BROKEN)

    def change_key(self, connection: Connection, old: Keys, new: Keys, record: list[Any]) -> None:
        """The new stretch begins with a record, so that a late status is under the key of the record before it."""
        key = _ChainKey(new.chain)
        key.set_ends(connection, _ChainKey(old.chain).ends(connection) or _BROKEN)
        reseal(connection, old.chain, new.chain)
        _append(connection, key, [record], {})

    def verify(self, connection: Connection, earlier_head: bytes | None = None) -> Checked:
        """`earlier_head` is a public hash or a link: people hold heads of both kinds."""
        count = 0
        try:
            last = start = self.start(connection)
            found = earlier_head in (None, start.public_hash, start.hash)
            for last in self.walk(connection):
                count += last.time is not None
                found = found or earlier_head in (last.public_hash, last.hash)
            if not found:
                raise head_is_missing(start.seq)
        except Tampered as tampered:
            return Checked(False, count, problem=str(tampered))
        return Checked(True, count, last.public_hash.hex())

    def prune(self, connection: Connection, before: int, up_to: int | None = None) -> int:
        """Remove some records older than `before`, none past the seq `up_to`, and say how many. Only sound ones go."""
        ends, last = self._key(connection).sealed_ends(connection), None
        most = ends.pruned_seq + _PRUNED_AT_ONCE
        most = most if up_to is None else min(most, up_to)
        with closing(self.walk(connection)) as links:
            for link in links:
                if link.time is not None and (link.time >= before or link.seq > most):
                    break
                last = link
        if last is None:
            return 0
        connection.execute(delete(audit).where(audit.c.seq <= last.seq))
        connection.execute(delete(audit_statuses).where(audit_statuses.c.after <= last.seq))
        prune_seals(connection, last.seq)
        moved = ends._replace(pruned_seq=last.seq, pruned_hash=last.hash, pruned_public_hash=last.public_hash)
        self._key(connection).set_ends(connection, moved)
        return last.seq - ends.pruned_seq

    def start(self, connection: Connection) -> Link:
        """Where retention has cut the chain. Raises Tampered."""
        ends = self._key(connection).sealed_ends(connection)
        return Link(ends.pruned_seq, ends.pruned_hash, ends.pruned_public_hash or _START)

    def walk(self, connection: Connection, after: Link | None = None) -> Generator[Link, None, None]:
        """Each entry once it is checked, from the start or from a link that a record follows. Raises Tampered."""
        records = select(audit).order_by("seq")
        in_order = select(audit_statuses).order_by(audit_statuses.c.after, audit_statuses.c.seq)
        if after is not None:
            records = records.where(audit.c.seq > after.seq)
            in_order = in_order.where(audit_statuses.c.after > after.seq)
        seq, link, public_hash, *_ = after or self.start(connection)
        keys = self._keyring.at(connection)
        present = _ChainKey(keys.chain)
        stretches = iter([*((each.last_seq, _ChainKey(each.chain)) for each in keys.former), (math.inf, present)])
        until, key = next(stretches)
        while seq > until:
            until, key = next(stretches)
        with (
            connection.execute(in_order, execution_options=_STREAMED) as statuses,
            connection.execute(records, execution_options=_STREAMED) as rows,
            seals_after(connection, keys.chain, seq) as seals,
        ):
            late, together = statuses.fetchone(), deque[Row[Any]]()
            while True:
                while late is not None and late.after == seq:
                    together.append(late)
                    late = statuses.fetchone()
                while together:
                    status = key.take_next_status(link, together)
                    link, entry = status.hash, {"status_of": status.seq, "status": status.status}
                    yield Link(seq, link, public_hash := next_hash(public_hash, entry), entry)
                if (row := rows.fetchone()) is None:
                    break
                values = row[:-1]
                if values[0] != (seq := seq + 1):
                    raise Tampered(f"record {seq} is missing: record {row.seq} stands in its place")
                if seq > until:
                    until, key = next(stretches)
                hashed, is_sound = hashed_form(values), True
                if seq == seals.next_seq:  # Its link is older than its facts.
                    hashed, is_sound = values[: _POSITIONAL + 1], seals.holds(hashed)
                if not (is_sound and key.holds(link, hashed, link := row[-1])):
                    raise Tampered(f"record {seq} was edited or moved, or what stood before it was removed")
                entry = public(record := as_record(values))
                yield Link(seq, link, public_hash := next_hash(public_hash, entry), entry, record["time"])
        if late is not None:
            raise Tampered(f"a status for record {late.seq} stands outside the chain")
        if link != present.sealed_ends(connection).head_hash:
            raise Tampered(f"the trail ends at record {seq}, and what followed has been removed")

    def _key(self, connection: Connection) -> "_ChainKey":
        return _ChainKey(self._keyring.at(connection).chain)


class _ChainKey:
    """Makes and checks links, and the seal of the chain's ends, under one key."""

    def __init__(self, key: Secret) -> None:
        self._keyed = hmac.new(key.reveal(), digestmod="sha256")

    def take_next_status(self, link: bytes, statuses: deque[Row[Any]]) -> Row[Any]:
        """Of those that follow one record. They were chained as they came, and only their links tell that order."""
        for _ in range(len(statuses)):
            if self.holds(link, statuses[0][:-1], statuses[0][-1]):
                return statuses.popleft()
            statuses.rotate(-1)
        which = f"the status of record {statuses[0].seq}" + " or one beside it" * (len(statuses) > 1)
        raise Tampered(f"{which} was edited, or one before it removed")

    def link(self, previous: bytes, values: Sequence[object]) -> bytes:
        link = self._keyed.copy()  # Half the cost of starting from the key.
        link.update(previous + _encode(values))
        return link.digest()

    def holds(self, previous: bytes, values: Sequence[object], stored: object) -> bool:
        try:
            return self.link(previous, values) == stored
        except (UnicodeEncodeError, TypeError):  # Only an edit leaves a value that cannot be hashed.
            return False

    def ends(self, connection: Connection) -> _Ends | None:
        rows = connection.execute(select(*(audit_ends.c[name] for name in (*_Ends._fields, "seal")))).all()
        try:
            # By type too, since the seal does not tell a hash from its digits as text.
            (ends,) = msgspec.convert([row[:-1] for row in rows], tuple[_Ends], builtin_types=(bytes,))
        except (msgspec.ValidationError, UnicodeEncodeError):
            return None
        return ends if self.holds(b"ends", _sealed_form(ends), rows[0][-1]) else None

    def sealed_ends(self, connection: Connection) -> _Ends:
        if (ends := self.ends(connection)) is None or len(ends.pruned_hash) != len(_START):
            raise Tampered("the note of where the trail begins and ends was edited or removed")
        return ends

    def set_ends(self, connection: Connection, ends: _Ends) -> None:
        connection.execute(delete(audit_ends))
        connection.execute(insert(audit_ends).values(**ends._asdict(), seal=self.link(b"ends", _sealed_form(ends))))


def _last_seq(connection: Connection, ends: _Ends) -> int:
    return max(ends.head_seq, connection.scalar(select(func.max(audit.c.seq)).where(audit.c.seq < _HIGHEST_SEQ)) or 0)


def _append(connection: Connection, key: _ChainKey, records: list[list[Any]], statuses: dict[int, int]) -> None:
    ends = key.ends(connection) or _BROKEN  # Ends that were meddled with are not sealed anew: the break stays visible.
    seq, link = _last_seq(connection, ends), ends.head_hash
    for record in records:
        seq += 1
        record.insert(0, seq)
        link = key.link(link, hashed_form(record))
        record.append(link)
    if records:
        _insert(connection, records)
    for of, status in sorted(statuses.items()):
        link = key.link(link, [of, seq, status])
        connection.execute(insert(audit_statuses).values(seq=of, after=seq, status=status, hash=link))
    key.set_ends(connection, ends._replace(head_seq=seq, head_hash=link))


def _insert(connection: Connection, rows: list[list[Any]]) -> None:
    """Core's own handling would triple the cost. Columns that no row has are left out, since sqlite3 binds a null
    several times as slowly as a value."""
    columns = zip(audit.columns.keys(), zip(*rows, strict=True), strict=True)
    used = {name: values for name, values in columns if values[0] is not None or values.count(None) < len(values)}
    statement = str(insert(audit).compile(connection, column_keys=list(used)))
    connection.exec_driver_sql(statement, list(zip(*used.values(), strict=True)))


def _sealed_form(ends: _Ends) -> list[object]:
    return [each.hex() if isinstance(each, bytes) else each for each in ends if each is not None]
