"""The database: opened, migrated, and lent out one transaction at a time. Every call blocks."""

import contextlib
import functools
import sqlite3
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from sqlalchemy import URL, Connection, create_engine, event, inspect, text
from sqlalchemy.exc import DBAPIError, IntegrityError

from stockade.model.errors import Unavailable
from stockade.store import schema

_BUSY_MILLISECONDS = 5000  # Only another program can hold the lock: our own writers take turns.


class Database:
    def __init__(self, file: Path, on_creation: Callable[[Connection], None]) -> None:
        self._file = file
        self._engine = create_engine(URL.create("sqlite", database=str(file)), hide_parameters=True, max_overflow=-1)
        event.listen(self._engine, "connect", _configure)
        self._turn = threading.Lock()
        self._holds_erased = False
        self._migrate(on_creation)

    @contextlib.contextmanager
    def reading(self) -> Iterator[Connection]:
        """One snapshot."""
        with self._transaction("BEGIN") as connection:
            yield connection

    @contextlib.contextmanager
    def writing(self, *, durable: bool = False, erases: bool = False) -> Iterator[Connection]:
        """Survives `kill -9`; if `durable`, a power cut too. `erases`: it removes a secret."""
        with self._turn, self._transaction("BEGIN IMMEDIATE", durable) as connection:
            yield connection
            self._holds_erased |= erases

    def forget_erased(self) -> None:
        """Empty the write-ahead log, where erased secrets linger. A long read puts it off until the next call."""
        if not self._holds_erased:
            return
        with self._turn, contextlib.suppress(DBAPIError), self._engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA busy_timeout = 0")
            try:
                self._holds_erased = bool(connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar())
            finally:
                connection.exec_driver_sql(f"PRAGMA busy_timeout = {_BUSY_MILLISECONDS}")

    def close(self) -> None:
        self._engine.dispose()

    @contextlib.contextmanager
    def _transaction(self, begin: str, durable: bool = False) -> Iterator[Connection]:
        try:
            with self._engine.connect() as connection:
                if begin != "BEGIN":
                    connection.exec_driver_sql(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                connection.exec_driver_sql(begin)
                yield connection
                connection.commit()
        except IntegrityError:
            raise
        except DBAPIError as error:
            raise Unavailable(f"the database {self._file} failed: {error.orig}; {_fix(error)}") from None

    def _migrate(self, on_creation: Callable[[Connection], None]) -> None:
        with self.reading() as connection:
            known = inspect(connection).has_table("alembic_version")
            revision = connection.scalar(text("SELECT version_num FROM alembic_version")) if known else None
        if revision == schema.REVISION:
            return
        if revision is not None and revision > schema.REVISION:
            raise Unavailable(f"{self._file} was written by a newer Stockade (format {revision}); upgrade this one")
        from alembic import command, config  # Slow to import, and seldom needed.

        with self.writing(durable=True) as connection:
            setup = config.Config(attributes={"connection": connection})
            setup.set_main_option("script_location", "stockade.store:migrations")
            command.upgrade(setup, "head")
            if revision is None:
                on_creation(connection)


def _configure(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # We say where a transaction begins.
    # Text that was edited into invalid UTF-8 is still read, so that `audit verify` can name its record.
    connection.text_factory = functools.partial(str, errors="surrogateescape")
    for pragma in (f"busy_timeout = {_BUSY_MILLISECONDS}", "journal_mode = WAL", "secure_delete = ON"):
        connection.execute(f"PRAGMA {pragma}")


def _fix(error: DBAPIError) -> str:
    said = str(error.orig)
    if "locked" in said:
        return "close the program that has it open"
    if "full" in said or "I/O" in said:
        return "free some space on its disk"
    return "restore it from a backup, or move it away to start afresh"
