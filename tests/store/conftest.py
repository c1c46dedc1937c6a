import contextlib
import json
import os
import sqlite3

import pytest

from stockade.model.record import Event, Kind, Reason, Verdict
from stockade.store.records import Filter
from stockade.store.store import Store

REQUEST = Event(Kind.HTTP, Verdict.ALLOW, Reason.RULE, "api.example.com", 443, "GET", "/")


class Trail:
    """A store, and a spool that is written by hand."""

    def __init__(self, home):
        self.home = home
        self.store = Store(home)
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
        with contextlib.closing(sqlite3.connect(self.home / "stockade.db")) as database:
            database.executescript(script)

    def reopen(self):
        self.store.database.close()
        self.store = Store(self.home)


@pytest.fixture
def trail(tmp_path):
    trail = Trail(tmp_path)
    yield trail
    os.close(trail.spool)
    trail.store.database.close()
