"""Seals on the facts that a migration added to records which were in the chain already.

Those records keep their links, since people hold heads that depend on them. So each gets a seal: an HMAC of its
columns with the facts, and of the seq of the next such record. The list begins with a seal for seq 0, which every
database has. None can be edited, and none left out.
"""

import hashlib
import hmac
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
from sqlalchemy import Connection, CursorResult, bindparam, delete, func, select, update

from stockade.audit.signed_file import Tampered
from stockade.model.secret import Secret
from stockade.server.store.schema import audit_added_facts as seals

_encode = msgspec.msgpack.Encoder().encode
_AT_ONCE = 2000
_LIST_BROKEN = "the list of records that an upgrade added facts to was edited"


def seal_row(key: Secret, seq: int, following: int | None, hashed: Sequence[object]) -> dict[str, Any]:
    """`hashed` is the record as the chain would hash it with its facts."""
    digest = hashlib.sha256(_encode(hashed)).digest()
    return {"seq": seq, "following": following, "digest": digest, "seal": _seal(key, seq, following, digest)}


class Seals:
    """Read in step with a walk along the chain. Raises Tampered."""

    def __init__(self, key: Secret, rows: CursorResult[Any], after: int) -> None:
        self._key, self._rows = key, rows
        self.next_seq: int | None = None
        self._take()
        if self.next_seq is not None and self.next_seq <= after:
            raise Tampered(_LIST_BROKEN)

    def holds(self, hashed: Sequence[object]) -> bool:
        """For the record `next_seq`, which then moves on."""
        digest = self._take()
        try:
            return hashlib.sha256(_encode(hashed)).digest() == digest
        except (UnicodeEncodeError, TypeError):  # Only an edit leaves a value that cannot be hashed.
            return False

    def _take(self) -> bytes:
        row = self._rows.fetchone()
        if row is None or not _is_sound(self._key, row) or self.next_seq not in (None, row.seq):
            raise Tampered(_LIST_BROKEN)
        self.next_seq = row.following
        return bytes(row.digest)


@contextmanager
def seals_after(connection: Connection, key: Secret, seq: int) -> Iterator[Seals]:
    query = select(seals).where(seals.c.seq >= _last_up_to(seq)).order_by(seals.c.seq)
    with connection.execute(query, execution_options={"stream_results": True}) as rows:
        yield Seals(key, rows, seq)


def prune_seals(connection: Connection, up_to: int) -> None:
    """The last one stays, since it names the next."""
    connection.execute(delete(seals).where(seals.c.seq < _last_up_to(up_to)))


def reseal(connection: Connection, old: Secret, new: Secret) -> None:
    """No link covers these facts, so under the old key its holder could go on editing them. A broken seal stays so."""
    change = update(seals).where(seals.c.seq == bindparam("of")).values(seal=bindparam("new"))
    page = first_page = select(seals).order_by(seals.c.seq).limit(_AT_ONCE)
    while rows := connection.execute(page).all():
        if sound := [row for row in rows if _is_sound(old, row)]:
            connection.execute(change, [{"of": row.seq, "new": _seal(new, *row[:-1])} for row in sound])
        page = first_page.where(seals.c.seq > rows[-1].seq)


def _is_sound(key: Secret, row: Sequence[Any]) -> bool:
    try:
        return bool(row[-1] == _seal(key, *row[:-1]))
    except (ValueError, TypeError):  # Only an edit leaves a value that cannot be hashed.
        return False


def _last_up_to(seq: int) -> Any:
    earlier = seals.alias()
    return select(func.max(earlier.c.seq)).where(earlier.c.seq <= seq).scalar_subquery()


def _seal(key: Secret, seq: int, following: int | None, digest: bytes) -> bytes:
    return hmac.digest(key.reveal(), b"added facts" + _encode([seq, following, digest]), "sha256")
