"""Move spooled records into the chain: each exactly once, whenever a process dies."""

import contextlib
import fcntl
import json
import logging
import mmap
import os
import threading
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sqlalchemy import delete, insert, select, update

from stockade.model import limits
from stockade.store import schema
from stockade.store.chain import FIELDS, Chain
from stockade.store.database import Database

log = logging.getLogger(__name__)

_TEXT, _NUMBER = (str, type(None)), (int, type(None))
_TYPES = tuple(
    {"time": int, "count": int, "port": _NUMBER, "status": _NUMBER, "credentials": list}.get(
        name, str if name in ("kind", "verdict", "reason") else _TEXT
    )
    for name in FIELDS
)
_KIND, _VERDICT, _STATUS, _CREDENTIALS = map(FIELDS.index, ("kind", "verdict", "status", "credentials"))
_NUMBERS = tuple(map(FIELDS.index, ("time", "count", "port", "status")))


@dataclass(slots=True)
class _Source:
    name: str
    descriptor: int
    stored: int
    freed: int = 0
    open_requests: dict[int, int] = field(default_factory=dict)  # Ticket to seq, until its status comes.


@dataclass(slots=True)
class _Batch:
    source: _Source
    size: int
    records: list[list[Any]] = field(default_factory=list)
    waiting: dict[int, list[Any]] = field(default_factory=dict)
    late: dict[int, int] = field(default_factory=dict)  # Ticket to status.


class Spools:
    def __init__(self, folder: Path, database: Database, chain: Chain) -> None:
        self.stored: Counter[tuple[str, str]] = Counter()  # By kind and verdict, since the server started.
        self._folder, self._database, self._chain = folder, database, chain
        self._turn = threading.Lock()
        self._sources: dict[str, _Source] = {}
        folder.mkdir(exist_ok=True)
        with database.reading() as connection:
            self._offsets = {row.name: row.stored_bytes for row in connection.execute(select(schema.spools))}

    def create(self) -> int:
        """A descriptor to append to. The spool is removed once that is closed and all of it is stored."""
        name = os.urandom(8).hex()
        descriptor = os.open(self._folder / f"{name}.draft", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        (self._folder / f"{name}.draft").rename(self._folder / name)
        return descriptor

    def drain(self) -> None:
        """Store what is in the spools now. Blocks; raises Unavailable."""
        with self._turn:
            for name in os.listdir(self._folder):
                if name not in self._sources and "." not in name:
                    descriptor = os.open(self._folder / name, os.O_RDWR)
                    self._sources[name] = _Source(name, descriptor, self._offsets.get(name, 0))
            sources = list(self._sources.values())
            finished = [each for each in sources if _has_no_writer(each)]
            ends = [os.fstat(each.descriptor).st_size for each in sources]
            while batches := [each for each in map(_read, sources, ends) if each.size]:
                self._store(batches)
            for source in finished:
                self._remove(source)

    def _store(self, batches: list[_Batch]) -> None:
        records = sorted((record for batch in batches for record in batch.records), key=lambda each: each[0])
        late = {
            seq: status
            for batch in batches
            for ticket, status in batch.late.items()
            if (seq := batch.source.open_requests.get(ticket)) is not None
        }
        tally = Counter((record[_KIND], record[_VERDICT]) for record in records)
        with self._database.writing() as connection:
            self._chain.append(connection, records, late)
            for batch in batches:
                name, offset = batch.source.name, batch.source.stored + batch.size
                moved = update(schema.spools).where(schema.spools.c.name == name).values(stored_bytes=offset)
                if not connection.execute(moved).rowcount:
                    connection.execute(insert(schema.spools).values(name=name, stored_bytes=offset))
        self.stored += tally
        for batch in batches:
            _advance(batch)

    def _remove(self, source: _Source) -> None:
        (self._folder / source.name).unlink(missing_ok=True)  # First: without its offset it would be read again.
        os.close(self._sources.pop(source.name).descriptor)
        with self._database.writing() as connection:
            connection.execute(delete(schema.spools).where(schema.spools.c.name == source.name))


def _has_no_writer(source: _Source) -> bool:
    try:
        fcntl.flock(source.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _read(source: _Source, end: int) -> _Batch:
    data = os.pread(source.descriptor, max(0, min(limits.DRAIN_BYTES, end - source.stored)), source.stored)
    # A full read with no line end is no record, and is passed over.
    batch = _Batch(source, data.rfind(b"\n") + 1 or (len(data) if len(data) == limits.DRAIN_BYTES else 0))
    for line in data[: batch.size].split(b"\n"):
        try:
            if line.strip():
                _take(batch, line)
        except (ValueError, TypeError, RecursionError):
            log.error("passed over a damaged line of %d bytes in the spool %s", len(line), source.name)
    return batch


def _take(batch: _Batch, line: bytes) -> None:
    ticket, *values = json.loads(line)
    _check_number(ticket)
    if len(values) == 1:
        _check_number(status := values[0])
        if (waiting := batch.waiting.pop(ticket, None)) is not None:
            waiting[_STATUS] = status
        else:
            batch.late[ticket] = status
        return
    if len(values) != len(_TYPES) or not all(map(isinstance, values, _TYPES)):  # type: ignore[arg-type]
        raise ValueError
    for at in _NUMBERS:
        if values[at] is not None:
            _check_number(values[at])
    values[_CREDENTIALS] = ",".join(values[_CREDENTIALS]) or None
    if b"\\u" in line:  # No database takes NUL or half a surrogate pair as text.
        values = [_storable(each) if isinstance(each, str) else each for each in values]
    batch.records.append(values)
    if ticket and values[_KIND] == "http":
        batch.waiting[ticket] = values


def _check_number(value: object) -> None:
    """One that the database refused would hold up every later record, and one that it changed would break the chain."""
    if type(value) is not int or not 0 <= value < 2**63:
        raise ValueError


def _storable(text: str) -> str:
    return text.replace("\0", "\\x00").encode(errors="backslashreplace").decode()


def _advance(batch: _Batch) -> None:
    source, requests = batch.source, batch.source.open_requests
    source.stored += batch.size
    for ticket in batch.late:
        requests.pop(ticket, None)
    requests.update((ticket, record[0]) for ticket, record in batch.waiting.items())  # `append` put seq first.
    while len(requests) > limits.OPEN_REQUESTS:
        del requests[next(iter(requests))]
    if (size := (source.stored - source.freed) // limits.MIB * limits.MIB) > 0:
        # A hole where the stored records were: the writer never has to change files.
        with contextlib.suppress(OSError), mmap.mmap(source.descriptor, size, offset=source.freed) as stored:
            stored.madvise(mmap.MADV_REMOVE)
            source.freed += size
