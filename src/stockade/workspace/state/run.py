"""One sandbox's time on a folder: its settings, its journal's rows and its held changes, in a small database."""

import contextlib
import fcntl
import json
import os
import sqlite3
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from stockade.workspace.settings import Settings
from stockade.workspace.versions import Item, Version, version_from

RELEASED = "released"  # A file in the run's folder. Its time is that of the sandbox's deletion.

_TABLES = """
    PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value TEXT);
    CREATE TABLE IF NOT EXISTS journal (id INTEGER PRIMARY KEY, series INTEGER, entry TEXT);
    CREATE TABLE IF NOT EXISTS held (item TEXT PRIMARY KEY, entry TEXT, shown TEXT, is_settled INTEGER DEFAULT 0);
    PRAGMA user_version = 1;
"""


class Held(NamedTuple):
    """A change of the sandbox's that waits for the user."""

    item: Item
    before: Version | None  # What the host had when it was held.
    after: Version | None  # UNREAD for what stays in the copy, since it is too large or cannot be read.
    reason: str


class Entry(NamedTuple):
    """In the journal. It is stored before the host is changed, so the host may still have `earlier`."""

    item: Item
    before: Version | None
    after: Version | None
    earlier: Version | None


class Run:
    def __init__(self, place: str) -> None:
        self.place, self.id, self.copy = place, os.path.basename(place), f"{place}/copy"
        with open(f"{place}/settings.json") as file:
            self.began = os.fstat(file.fileno()).st_mtime_ns
            self.settings = Settings(**json.load(file))
        is_new = not os.path.exists(f"{place}/run.db")
        self._database = sqlite3.connect(f"{place}/run.db", timeout=60, check_same_thread=False)
        self._database.execute("PRAGMA synchronous = OFF")  # The journal asks for more where a write depends on it.
        if is_new or not self._database.execute("PRAGMA user_version").fetchone()[0]:
            self._database.executescript(_TABLES)
        self._lock: int | None = None

    def close(self) -> None:
        self._database.close()
        if self._lock is not None:
            os.close(self._lock)

    def claim(self, wait: bool) -> bool:
        """For the one process that keeps this run's copy in step."""
        self._lock = self._lock or os.open(f"{self.place}/lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            return False
        return True

    @property
    def is_released(self) -> bool:
        return os.path.exists(f"{self.place}/{RELEASED}")

    @property
    def kept_bytes(self) -> int:
        return int(self.fact("kept_bytes", 0))

    def fact(self, name: str, default: Any = None) -> Any:
        row = self._database.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return default if row is None else json.loads(row[0])

    def note(self, **facts: Any) -> None:
        with self._database:
            self._database.executemany(
                "REPLACE INTO facts VALUES (?, ?)", [(k, json.dumps(v)) for k, v in facts.items()]
            )

    # The journal. An undo writes a series of its own, which the next undo takes back.

    def entries(self, series: int) -> dict[int, Entry]:
        rows = self._database.execute("SELECT id, entry FROM journal WHERE series = ? ORDER BY id", (series,))
        found = ((number, json.loads(text)) for number, text in rows)
        return {number: Entry(Item(*each[0]), *map(version_from, each[1:])) for number, each in found}

    def store_entries(self, series: int, entries: dict[int, Entry | None], durably: bool) -> None:
        rows = [(number, series, json.dumps(each)) for number, each in entries.items() if each is not None]
        with self._syncing(durably), self._database:
            self._database.executemany("DELETE FROM journal WHERE id = ?", [(number,) for number in entries])
            self._database.executemany("INSERT INTO journal VALUES (?, ?, ?)", rows)

    def last_entry_id(self) -> int:
        return int(self._database.execute("SELECT coalesce(max(id), 0) FROM journal").fetchone()[0])

    @contextlib.contextmanager
    def _syncing(self, durably: bool) -> Iterator[None]:
        self._database.execute(f"PRAGMA synchronous = {'FULL' if durably else 'OFF'}")
        try:
            yield
        finally:
            self._database.execute("PRAGMA synchronous = OFF")

    # Held changes. One that the user has applied or discarded is *settled*, until the copy has heard of that.

    def held(self, settled: bool = False) -> dict[Item, Held]:
        rows = self._database.execute("SELECT entry FROM held WHERE is_settled = ?", (settled,))
        found = (json.loads(text) for (text,) in rows)
        return {Item(*i): Held(Item(*i), version_from(b), version_from(a), reason) for i, b, a, reason in found}

    def hold(self, changes: Iterable[Held], settled: bool = False) -> None:
        statement = (
            "INSERT INTO held VALUES (?1, ?2, NULL, ?3) ON CONFLICT (item) DO UPDATE SET entry = ?2, is_settled = ?3"
        )
        with self._database:
            self._database.executemany(
                statement, [(json.dumps(each.item), json.dumps(each), settled) for each in changes]
            )

    def drop_held(self, items: Iterable[Item]) -> None:
        with self._database:
            self._database.executemany("DELETE FROM held WHERE item = ?", [(json.dumps(each),) for each in items])

    def mark_shown(self, changes: Iterable[Held]) -> None:
        rows = [(json.dumps(each.after), json.dumps(each.item)) for each in changes]
        with self._database:
            self._database.executemany("UPDATE held SET shown = ? WHERE item = ?", rows)

    def shown(self) -> dict[Item, Version | None]:
        """What the user last saw of each held change that they have looked at."""
        rows = self._database.execute("SELECT item, shown FROM held WHERE shown IS NOT NULL")
        return {Item(*json.loads(item)): version_from(json.loads(shown)) for item, shown in rows}
