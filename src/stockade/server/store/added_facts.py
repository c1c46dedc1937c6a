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
from sqlalchemy import Connection, CursorResult, delete, func, select

from stockade.audit.signed_file import Tampered
from stockade.model.secret import Secret
from stockade.server.store.schema import audit_added_facts as seals

_encode = msgspec.msgpack.Encoder().encode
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
        try:
            seq, following, digest, seal = tuple[Any, ...](self._rows.fetchone() or ())
            is_sound = seal == _seal(self._key, seq, following, digest) and self.next_seq in (None, seq)
        except (ValueError, TypeError):
            is_sound = False
        if not is_sound:
            raise Tampered(_LIST_BROKEN)
        self.next_seq = following
        return bytes(digest)


@contextmanager
def seals_after(connection: Connection, key: Secret, seq: int) -> Iterator[Seals]:
    query = select(seals).where(seals.c.seq >= _last_up_to(seq)).order_by(seals.c.seq)
    with connection.execute(query, execution_options={"stream_results": True}) as rows:
        yield Seals(key, rows, seq)


def prune_seals(connection: Connection, up_to: int) -> None:
    """The last one stays, since it names the next."""
    connection.execute(delete(seals).where(seals.c.seq < _last_up_to(up_to)))


def _last_up_to(seq: int) -> Any:
    earlier = seals.alias()
    return select(func.max(earlier.c.seq)).where(earlier.c.seq <= seq).scalar_subquery()


def _seal(key: Secret, seq: int, following: int | None, digest: bytes) -> bytes:
    return hmac.digest(key.reveal(), b"added facts" + _encode([seq, following, digest]), "sha256")
