"""Moves spooled audit records into the database's hash chain: each exactly once, even if a process dies midway."""

import contextlib
import logging
import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from types import GenericAlias
from typing import Annotated, Any

import msgspec
from sqlalchemy import Connection, delete, insert, select, update

from stockade.audit.spool_files import SpoolFolder
from stockade.audit.spool_writer import LINE_FORMAT
from stockade.model import clock, limits
from stockade.model.errors import Unavailable
from stockade.server.store import schema
from stockade.server.store.chain import FIELDS, Chain
from stockade.server.store.database import Database
from stockade.server.store.migrations.facts_from_detail import facts_from_detail
from stockade.server.store.records import parse_facts

log = logging.getLogger(__name__)

# A number that the database refused would hold up every later record, and one that it changed would break the chain.
_Large = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
_Small = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
_TYPES: dict[str, Any] = {"time": _Large, "count": _Large, "port": _Small | None, "status": _Small | None}
_TYPES |= {"kind": str, "verdict": str, "reason": str, "credentials": list[str], "facts": msgspec.Raw}
_LINE = (_Large, *(_TYPES.get(at, str | None) for at in FIELDS))
_read_record = msgspec.json.Decoder(GenericAlias(tuple, _LINE)).decode
_read_record_without_facts = msgspec.json.Decoder(GenericAlias(tuple, _LINE[:-1])).decode
_NULL = msgspec.Raw(b"null")
_read_status = msgspec.json.Decoder(tuple[_Large, _Small]).decode
_STATUS_BYTES = 40  # No record is this short.
_KIND, _VERDICT, _STATUS, _CREDENTIALS, _FACTS = map(
    FIELDS.index, ("kind", "verdict", "status", "credentials", "facts")
)


@dataclass(slots=True)
class _Source:
    """One spool, and how much of it is stored."""

    name: str
    stored: int
    open_requests: dict[int, int] = field(default_factory=dict)  # Ticket to seq, until its status comes.


@dataclass(slots=True)
class _Batch:
    """The records and statuses from one spool that go into one transaction."""

    source: _Source
    size: int
    records: list[list[Any]] = field(default_factory=list)
    waiting: dict[int, list[Any]] = field(default_factory=dict)
    late: dict[int, int] = field(default_factory=dict)  # Ticket to status.


class _Overtaken(Exception):
    """That part of a spool is stored already: by another replica, or by a commit whose answer was lost."""


class Spools:
    """Stores the spools of this machine, and the lines that gateways send."""

    def __init__(self, folder: Path, database: Database, chain: Chain) -> None:
        self.stored: Counter[tuple[str, str]] = Counter()  # By kind and verdict, since the server started.
        self._folder, self._database, self._chain = SpoolFolder(folder), database, chain
        self.create = self._folder.create
        self._lock = threading.Lock()
        self._sources: dict[str, _Source] = {}

    def drain(self) -> None:
        """Store what is in the spools now. Blocks; raises Unavailable."""
        with self._lock:
            files = self._folder.files()
            finished = [each for each in files if each.has_no_writer()]
            ends = [(each, self._source(each.name), each.size) for each in files]
            while batches := [
                _parse(source, data) for each, source, end in ends if (data := each.read(source.stored, end))
            ]:
                with contextlib.suppress(_Overtaken):
                    self._store(batches)
                for file, source, _ in ends:
                    file.free(source.stored)
            for file in finished:
                self._folder.remove(file)  # First: without its offset it would be read again.
                self._forget(file.name)

    def take(self, name: str, start: int, data: bytes, line_format: int = LINE_FORMAT) -> int:
        """Store lines of a gateway's spool, if they are the next. Returns where the next begin."""
        if line_format > LINE_FORMAT:
            raise Unavailable("these records are of a newer Stockade, and wait for a server of that version")
        with self._lock:
            source = self._source(name)
            if not data:
                self._mark_used([name])
            if start != source.stored or not data:
                self._look_up(source)
            if start == source.stored and data:
                with contextlib.suppress(_Overtaken):
                    self._store([_parse(source, data)])
            return source.stored

    @contextlib.contextmanager
    def copied_to(self, folder: Path) -> Iterator[None]:
        """Copies what is not stored yet. In the block nothing is stored, so the database's offsets fit the copies."""
        folder.mkdir()
        with self._lock:
            for file in self._folder.files():
                start, end = self._look_up(_Source(file.name, 0)).stored, file.size
                with (folder / file.name).open("wb") as copy:
                    copy.seek(start)
                    while data := file.read(copy.tell(), end):
                        copy.write(data)
            yield

    def mark_own_used(self) -> None:
        """So that retention keeps their offsets, however idle they are. A gateway does that with an empty `take`."""
        with self._lock:
            self._mark_used([each.name for each in self._folder.files()])

    def _mark_used(self, names: list[str]) -> None:
        with self._database.writing() as connection:
            connection.execute(update(schema.spools).where(schema.spools.c.name.in_(names)).values(used=clock.now()))

    def _source(self, name: str) -> _Source:
        source = self._sources.pop(name, None) or self._look_up(_Source(name, 0))
        self._sources[name] = source  # The last to be dropped now.
        if len(self._sources) > limits.SPOOLS_REMEMBERED:
            del self._sources[next(iter(self._sources))]
        return source

    def _look_up(self, source: _Source) -> _Source:
        with self._database.reading() as connection:
            source.stored = _offset(connection, source.name) or 0
        return source

    def _store(self, batches: list[_Batch]) -> None:
        records = sorted((record for batch in batches for record in batch.records), key=itemgetter(0))
        late = {
            seq: status
            for batch in batches
            for ticket, status in batch.late.items()
            if (seq := batch.source.open_requests.get(ticket)) is not None
        }
        tally = Counter(map(itemgetter(_KIND, _VERDICT), records))
        with self._database.writing() as connection:
            for batch in batches:
                _move_offset(connection, batch)
            self._chain.append(connection, records, late)
        self.stored += tally
        for batch in batches:
            _advance(batch)

    def _forget(self, name: str) -> None:
        self._sources.pop(name, None)
        with self._database.writing() as connection:
            connection.execute(delete(schema.spools).filter_by(name=name))


def _offset(connection: Connection, name: str) -> int | None:
    offset: int | None = connection.scalar(select(schema.spools.c.stored_bytes).filter_by(name=name))
    return offset


def _move_offset(connection: Connection, batch: _Batch) -> None:
    source, found = batch.source, _offset(connection, batch.source.name)
    if found not in (None, source.stored):
        source.stored = found or 0
        raise _Overtaken
    row = {"name": source.name, "stored_bytes": source.stored + batch.size, "used": clock.now()}
    move = insert(schema.spools) if found is None else update(schema.spools).filter_by(name=source.name)
    connection.execute(move.values(row))


def _parse(source: _Source, data: bytes) -> _Batch:
    batch = _Batch(source, len(data))
    for line in data.split(b"\n"):
        try:
            if line and not line.isspace():
                _take(batch, line)
        except (ValueError, msgspec.DecodeError):
            log.error("passed over a damaged line of %d bytes in the spool %s", len(line), source.name)
    return batch


def _take(batch: _Batch, line: bytes) -> None:
    if len(line) < _STATUS_BYTES:
        ticket, status = _read_status(line)
        if (waiting := batch.waiting.pop(ticket, None)) is not None:
            waiting[_STATUS] = status
        else:
            batch.late[ticket] = status
        return
    try:
        ticket, *values = _read_record(line)
    except msgspec.ValidationError:  # 0.1.0 may have left it in a spool, or its gateway may not be replaced yet.
        ticket, *values = _read_record_without_facts(line)
        values.append(facts_from_detail(dict(zip(FIELDS, values, strict=False))))
    else:
        values[_FACTS] = None if values[_FACTS] == _NULL else _facts_text(values[_FACTS])
    values[_CREDENTIALS] = ",".join(values[_CREDENTIALS]) or None
    if line.find(b"\\u0000") >= 0:  # PostgreSQL takes no NUL as text.
        values = [each.replace("\0", "\\x00") if isinstance(each, str) else each for each in values]
    batch.records.append(values)
    if ticket and values[_KIND] == "http":
        batch.waiting[ticket] = values


def _facts_text(raw: msgspec.Raw) -> str:
    """Of any kinds, known or not. Raises ValueError for what an export could not hold."""
    parse_facts(text := bytes(raw).decode())
    return text


def _advance(batch: _Batch) -> None:
    source, requests = batch.source, batch.source.open_requests
    source.stored += batch.size
    for ticket in batch.late:
        requests.pop(ticket, None)
    requests.update((ticket, record[0]) for ticket, record in batch.waiting.items())  # `append` put seq first.
    while len(requests) > limits.OPEN_REQUESTS:
        del requests[next(iter(requests))]
