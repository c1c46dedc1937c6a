"""A long audit trail. Its old records are written straight into the table, and are not chained."""

import contextlib
import sqlite3
import time
from statistics import median

from bench.growth.install import Install, Row, grown
from bench.growth.sizes import STEADY
from bench.processes import BenchError
from stockade.model import clock
from stockade.server.store.chain import FIELDS
from stockade.server.store.store import Store

SANDBOXES = 1000
BATCH = 2000
FILL = f"""
    WITH RECURSIVE numbers(n) AS (SELECT max(seq) + 1 FROM audit UNION ALL SELECT n + 1 FROM numbers WHERE n < :last)
    INSERT INTO audit
        (seq, time, count, sandbox, sandbox_id, owner, kind, verdict, reason, host, port, method, path, hash)
    SELECT n, :since + n, 1, 'box-' || (n / 50 % {SANDBOXES}), 'id-' || (n / 50 % {SANDBOXES}), 'root', 'http',
        iif(n % 20, 'allow', 'deny'), 'rule', 'api.example.com', 443, 'GET', '/items/' || n, randomblob(32) FROM numbers
"""


def long_trail(install: Install) -> list[Row]:
    install.stockade.ok("audit")
    usual, tenfold = _trial(install, 1_000_000), _trial(install, 10_000_000)
    costs = ("ms for the latest page of `audit --sandbox`", "µs to append one")
    return [grown(f"A million records: {what}", usual[at], tenfold[at], STEADY) for at, what in enumerate(costs)]


def _trial(install: Install, count: int) -> tuple[float, float]:
    stockade = install.stockade
    stockade.ok("server", "stop")
    with contextlib.closing(sqlite3.connect(stockade.home / "stockade.db")) as database, database:
        database.execute("PRAGMA cache_size = -1000000")
        database.execute(FILL, {"last": count, "since": clock.now() - count})
    store = Store(stockade.home)
    appends = [_append(store, f"box-{number}") for number in range(25)]
    store.database.close()
    pages = []
    for number in range(100, 115):
        began = time.perf_counter()
        if len(stockade.audit("--sandbox", f"box-{number}", "--last", 200)) != 200:
            raise BenchError("a page of the trail is short")
        pages.append(1000 * (time.perf_counter() - began))
    return median(pages), median(appends)


def _append(store: Store, sandbox: str) -> float:
    record = {"time": clock.now(), "count": 1, "sandbox": sandbox, "kind": "http", "verdict": "allow", "reason": "rule"}
    batch = [[record.get(name) for name in FIELDS] for _ in range(BATCH)]
    began = time.perf_counter()
    with store.database.writing() as connection:
        store.chain.append(connection, batch, {})
    return 1e6 * (time.perf_counter() - began) / BATCH
