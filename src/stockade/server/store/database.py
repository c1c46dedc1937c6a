"""Opens and migrates the database, and gives transactions to the rest of the store. Every plain call blocks."""

import asyncio
import contextlib
import logging
import threading
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

from sqlalchemy import Connection, Table, insert, inspect, text, update
from sqlalchemy.exc import DBAPIError, IntegrityError

from stockade.model.errors import Unavailable
from stockade.server.store import schema
from stockade.server.store.dialects import Postgres, Sqlite
from stockade.server.store.keyring import Keyring

log = logging.getLogger(__name__)

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

_LOCK_RETRY_SECONDS = 0.25


class Database:
    """The connection to SQLite or PostgreSQL. One transaction writes at a time."""

    def __init__(self, dialect: Sqlite | Postgres, keyring: Keyring, on_creation: Callable[[Connection], None]) -> None:
        self.dialect = dialect
        self._write_lock = threading.Lock()
        self._named: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        self._holds_erased = False
        self._write_thread = ThreadPoolExecutor(1)
        self.loop_thread: int | None = None  # Set once the server serves. That thread must make no plain call.
        self._migrate(keyring, on_creation)

    @contextlib.contextmanager
    def reading(self) -> Iterator[Connection]:
        """One snapshot."""
        with self._transaction() as connection:
            self.dialect.begin_reading(connection)
            yield connection

    @contextlib.contextmanager
    def writing(self, *, durable: bool = False, erases: bool = False) -> Iterator[Connection]:
        """Survives `kill -9`. `erases`: it removes a secret.

        What is `durable` survives a power cut too, and counts as a change that every replica has to read.
        """
        with self._write_lock, self._transaction() as connection:
            self.dialect.begin_writing(connection, durable, alone=True)
            yield connection
            if durable:
                connection.execute(update(schema.changes).values(count=schema.changes.c.count + 1))
            self._holds_erased |= erases

    @contextlib.contextmanager
    def writing_own_row(self) -> Iterator[Connection]:
        """For a row that nobody else writes: it does not wait for other writers."""
        with self._transaction() as connection:
            self.dialect.begin_writing(connection, durable=False, alone=False)
            yield connection

    async def change(self, work: Callable[[*Ts], T], *arguments: *Ts) -> T:
        """Runs a call that writes, where many may come at once. They wait in one thread's queue, so a database that
        is locked does not take up the threads that readers need."""
        return await asyncio.get_running_loop().run_in_executor(self._write_thread, work, *arguments)

    @contextlib.asynccontextmanager
    async def exclusively(self, name: str) -> AsyncIterator[None]:
        """Waits until no other task, in any replica, is inside a block of this name."""

        def try_lock() -> Connection | None:
            with self._explained(), contextlib.ExitStack() as unless_locked:
                connection = unless_locked.enter_context(self.dialect.engine.connect())
                if not self.dialect.try_lock(connection, name):
                    return None
                unless_locked.pop_all()
                return connection

        async with self._named.setdefault(name, asyncio.Lock()):
            while (holder := await asyncio.to_thread(try_lock)) is None:
                await asyncio.sleep(_LOCK_RETRY_SECONDS)
            try:
                yield
            finally:
                holder.invalidate()  # Hangs up, which frees the lock and waits for no answer.
                holder.close()

    def forget_erased(self) -> None:
        """If that cannot be done now, it is put off until the next call."""
        if self._holds_erased:
            with self._write_lock:
                self._holds_erased = not self.dialect.forget_erased()

    def vacuum(self, table: Table) -> None:
        """Lets new rows have the space of deleted ones at once. SQLite always does."""
        if isinstance(self.dialect, Postgres):
            with self._explained(), self.dialect.engine.connect() as connection:
                alone = connection.execution_options(isolation_level="AUTOCOMMIT")
                alone.exec_driver_sql(f"VACUUM (SKIP_LOCKED, TRUNCATE false) {table.name}")

    def close(self) -> None:
        self.dialect.engine.dispose()

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[Connection]:
        if threading.get_ident() == self.loop_thread:
            log.error("a database call blocked the event loop", stack_info=True)
        with self._explained(), self.dialect.engine.connect() as connection:
            yield connection
            connection.commit()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except IntegrityError:
            raise
        except DBAPIError as error:
            said = str(error.orig).partition("\n")[0]
            fix = self.dialect.fix_for(said)
            raise Unavailable(f"the database {self.dialect.name} failed: {said}; {fix}") from None

    def _migrate(self, keyring: Keyring, on_creation: Callable[[Connection], None]) -> None:
        def revision(connection: Connection) -> str | None:
            """The key is checked before any migration, since those seal things with it."""
            if (found := self._revision(connection)) is not None:
                keyring.at(connection)
            return found

        with self.reading() as connection:
            if revision(connection) == schema.REVISION:
                return
        from alembic import command, config  # Slow to import, and seldom needed.

        with self.writing(durable=True) as connection:
            is_new = revision(connection) is None  # Again, now that other replicas wait.
            keys = keyring.given if is_new else keyring.at(connection)
            setup = config.Config(attributes={"connection": connection, "keys": keys})
            setup.set_main_option("script_location", "stockade.server.store:migrations")
            command.upgrade(setup, "head")
            if is_new:
                connection.execute(insert(schema.changes).values(count=0))
                keyring.begin(connection)
                on_creation(connection)

    def _revision(self, connection: Connection) -> str | None:
        if not inspect(connection).has_table("alembic_version"):
            return None
        revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
        if revision is not None and revision > schema.REVISION:
            name = self.dialect.name
            raise Unavailable(f"{name} was written by a newer Stockade (format {revision}); upgrade this one")
        return revision
