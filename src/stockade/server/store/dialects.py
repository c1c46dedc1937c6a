"""What `Database` does differently on SQLite and on PostgreSQL. In both, one transaction writes at a time."""

import contextlib
import functools
import hashlib
import sqlite3
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, Float, create_engine, event, literal_column, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError

from stockade.model import limits
from stockade.model.errors import InvalidInput
from stockade.model.secret import Secret

_BUSY_MILLISECONDS = 5000  # Only another program can hold the lock: our own writers are serialised.


class Sqlite:
    """The database of one machine: a file under STOCKADE_HOME."""

    now = literal_column("(julianday('now') - 2440587.5) * 86400", Float)

    def __init__(self, file: Path) -> None:
        self.name = str(file)
        self.engine = create_engine(URL.create("sqlite", database=str(file)), hide_parameters=True, max_overflow=-1)
        event.listen(self.engine, "connect", _configure)

    def begin_reading(self, connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN")

    def begin_writing(self, connection: Connection, durable: bool, alone: bool) -> None:
        connection.exec_driver_sql(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    def try_lock(self, connection: Connection, name: str) -> bool:
        return True  # No other server shares the file.

    def forget_erased(self) -> bool:
        """Empty the write-ahead log, where erased secrets linger. A long read keeps that from happening."""
        with contextlib.suppress(DBAPIError), self.engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA busy_timeout = 0")
            try:
                return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
            finally:
                connection.exec_driver_sql(f"PRAGMA busy_timeout = {_BUSY_MILLISECONDS}")
        return False

    def fix_for(self, said: str) -> str:
        if "locked" in said:
            return "close the program that has it open"
        if "full" in said or "I/O" in said:
            return "free some space on its disk"
        return "restore it from a backup, or move it away to start afresh"


class Postgres:
    """The database that a cluster's replicas share."""

    now = literal_column("extract(epoch FROM clock_timestamp())::float8", Float)

    def __init__(self, url: Secret) -> None:
        try:
            parsed = make_url(url.reveal().decode().strip())
        except (ArgumentError, ValueError):
            parsed = None
        if parsed is None or parsed.get_backend_name() not in ("postgresql", "postgres"):
            raise InvalidInput("the database's URL must look like postgresql://user:password@db.example.com/stockade")
        self.host = parsed.host
        self.name = f"{parsed.host or ''}/{parsed.database or ''}"
        time_allowed = int(limits.DATABASE_SECONDS)
        self.engine: Engine = create_engine(
            parsed.set(drivername="postgresql+psycopg"),
            hide_parameters=True,
            paramstyle="format",
            pool_pre_ping=True,
            max_overflow=-1,
            connect_args={
                "connect_timeout": time_allowed,
                "tcp_user_timeout": 1000 * time_allowed,
                "keepalives_idle": 1,
            },
        )

    def begin_reading(self, connection: Connection) -> None:
        connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")

    def begin_writing(self, connection: Connection, durable: bool, alone: bool) -> None:
        # A replica that freezes with the lock must not hold up the others.
        steps = f"SET LOCAL idle_in_transaction_session_timeout = {int(2000 * limits.DATABASE_SECONDS)}"
        connection.exec_driver_sql(steps + (f"; SELECT pg_advisory_xact_lock({_key('writing')})" if alone else ""))

    def try_lock(self, connection: Connection, name: str) -> bool:
        """Held until the connection's transaction ends."""
        return bool(connection.scalar(text(f"SELECT pg_try_advisory_xact_lock({_key(f'named {name}')})")))

    def forget_erased(self) -> bool:
        return True  # Its vacuum does that, in its own time.

    def fix_for(self, said: str) -> str:
        return "check that PostgreSQL runs, has disk space, and takes this URL"


def _key(name: str) -> int:
    return int.from_bytes(hashlib.sha256(f"stockade {name}".encode()).digest()[:7])


def _configure(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # We say where a transaction begins.
    # Text that was edited into invalid UTF-8 is still read, so that `audit verify` can name its record.
    connection.text_factory = functools.partial(str, errors="surrogateescape")
    for pragma in (f"busy_timeout = {_BUSY_MILLISECONDS}", "journal_mode = WAL", "secure_delete = ON"):
        connection.execute(f"PRAGMA {pragma}")
