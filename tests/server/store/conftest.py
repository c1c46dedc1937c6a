import contextlib
import json
import os
import shutil
import sqlite3
import subprocess
import tempfile

import psycopg
import pytest
from alembic import command, config
from sqlalchemy import MetaData, create_engine, insert, select

from lab import servers
from lab.waiting import eventually
from proxy.clients.mocks.daemons import AS_NOBODY, POSTGRES
from stockade.model.record import Event, Kind, Reason, Verdict
from stockade.model.secret import Secret
from stockade.server.store.dialects import Postgres, Sqlite
from stockade.server.store.records import Filter
from stockade.server.store.store import SharedDatabase, Store

URL = "postgresql://lab@127.0.0.1:5499/postgres"
REQUEST = Event(Kind.HTTP, Verdict.ALLOW, Reason.RULE, "api.example.com", 443, "GET", "/")


class Trail:
    """A store, and a spool that is written by hand."""

    def __init__(self, home, url=None, replica="one"):
        home.mkdir(exist_ok=True)
        self.home, self.url = home, url
        self._sharing = url and SharedDatabase(Secret(url.encode()), Secret(b"k" * 32), replica)
        self.store = Store(home, self._sharing)
        self.spool = self.store.spools.create()

    def write(self, line):
        os.write(self.spool, line if isinstance(line, bytes) else json.dumps(line).encode() + b"\n")

    def request(self, ticket, time=0, **fields):
        self.write([ticket, time, 1, "box", "id", "owner", "digest", *REQUEST._replace(**fields)])

    def records(self):
        self.store.spools.drain()
        return self.store.records.page(Filter(), 0, 100_000, latest=False)

    def verify(self, head=None):
        with self.store.database.reading() as connection:
            return self.store.chain.verify(connection, head and bytes.fromhex(head))

    def tamper(self, script):
        if self.url:
            with psycopg.connect(self.url) as database:
                database.execute(script)
            return
        with contextlib.closing(sqlite3.connect(self.home / "stockade.db")) as database:
            database.executescript(script)

    def reopen(self):
        self.store.database.close()
        self.store = Store(self.home, self._sharing)

    def close(self):
        os.close(self.spool)
        self.store.database.close()


class OldInstall:
    """A copy of a state folder of 0.1.0, which `open` migrates. With a `url`, its rows are put into PostgreSQL."""

    def __init__(self, state, home, url):
        for name in ("stockade.db", "key"):
            shutil.copyfile(state / name, home / name)
        self.home, self.url, self.store = home, url, None
        self.engine = Postgres(Secret(url.encode())).engine if url else Sqlite(home / "stockade.db").engine
        file, found = create_engine(f"sqlite:///{home}/stockade.db"), MetaData()
        with file.connect() as old:
            found.reflect(old)
            self.tables = found.sorted_tables
            if url:
                self._copy_to_postgres(old)
        file.dispose()

    def _copy_to_postgres(self, old):
        with self.engine.begin() as connection:
            setup = config.Config(attributes={"connection": connection})
            setup.set_main_option("script_location", "stockade.server.store:migrations")
            command.upgrade(setup, "0001")
            for table in (each for each in self.tables if each.name != "alembic_version"):
                for row in old.execute(select(table)).mappings():
                    connection.execute(insert(table).values(dict(row)))

    def open(self):
        key = Secret((self.home / "key").read_bytes())
        self.store = Store(self.home, self.url and SharedDatabase(Secret(self.url.encode()), key, "one"))
        return self.store

    def tamper(self, statement):
        with self.engine.begin() as connection:
            connection.exec_driver_sql(statement)

    def verify(self, head=None):
        return Trail.verify(self, head)

    def close(self):
        self.engine.dispose()
        if self.store:
            self.store.database.close()


@pytest.fixture(params=["sqlite", "postgres"])
def old_install(request, tmp_path):
    url = request.getfixturevalue("empty_database") if request.param == "postgres" else None
    with contextlib.ExitStack() as stack:
        yield lambda state: stack.enter_context(contextlib.closing(OldInstall(state, tmp_path, url)))


@pytest.fixture(scope="session")
def postgres():
    """A connection to a real server, on the lab's loopback."""
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:
        shutil.chown(folder, 65534)
        initdb = [POSTGRES / "initdb", "--no-sync", "--no-locale", "-E", "UTF8", "-U", "lab", "-A", "trust", "data"]
        subprocess.run([*AS_NOBODY, *initdb], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        argv = [*AS_NOBODY, POSTGRES / "postgres", "-D", "data", "-p", "5499", "-k", "", "-F", "-h", "127.0.0.1"]
        with servers.running(argv, "127.0.0.1", 5499, cwd=folder, stderr=subprocess.DEVNULL):

            def connect():
                with contextlib.suppress(psycopg.OperationalError):
                    return psycopg.connect(URL, autocommit=True)

            with eventually(connect) as connection:
                yield connection


@pytest.fixture
def empty_database(postgres):
    postgres.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return URL


@pytest.fixture(params=["sqlite", "postgres"])
def trail(request, tmp_path):
    url = request.getfixturevalue("empty_database") if request.param == "postgres" else None
    with contextlib.closing(Trail(tmp_path, url)) as trail:
        yield trail


@pytest.fixture
def file_trail(tmp_path):
    """For what only a database in a file can meet."""
    with contextlib.closing(Trail(tmp_path)) as trail:
        yield trail


@pytest.fixture
def pair(empty_database, tmp_path):
    """Two replicas on one database."""
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(contextlib.closing(Trail(tmp_path / name, empty_database, name))) for name in "ab"]
