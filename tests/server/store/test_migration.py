"""The rows that 0.1.0 stored carry over, in SQLite and in PostgreSQL."""

import contextlib
import json
import shutil
from pathlib import Path

import pytest
from alembic import command, config
from sqlalchemy import MetaData, create_engine, insert, select

from stockade.audit import signed_file
from stockade.model import clock
from stockade.model.secret import Secret
from stockade.server.store.dialects import Postgres
from stockade.server.store.store import SharedDatabase, Store

STATE = Path(__file__).parents[2] / "compatibility/states/0.1.0"


def rows_of(connection, tables):
    kept = (each for each in tables if each.name not in ("alembic_version", "changes"))
    return {each.name: sorted(map(repr, connection.execute(select(each)))) for each in kept}


def copy_to_postgres(old, tables, url):
    engine = Postgres(Secret(url.encode())).engine
    with engine.begin() as connection:
        setup = config.Config(attributes={"connection": connection})
        setup.set_main_option("script_location", "stockade.server.store:migrations")
        command.upgrade(setup, "0001")
        for table in (each for each in tables if each.name != "alembic_version"):
            for row in old.execute(select(table)).mappings():
                connection.execute(insert(table).values(dict(row)))
    engine.dispose()


@pytest.fixture(params=["sqlite", "postgres"])
def migrated(request, tmp_path):
    """The store, the old tables, and their rows as they were."""
    for name in ("stockade.db", "key"):
        shutil.copyfile(STATE / name, tmp_path / name)
    engine, found, sharing = create_engine(f"sqlite:///{tmp_path}/stockade.db"), MetaData(), None
    with engine.connect() as old:
        found.reflect(old)
        rows = rows_of(old, found.sorted_tables)
        if request.param == "postgres":
            copy_to_postgres(old, found.sorted_tables, url := request.getfixturevalue("empty_database"))
            sharing = SharedDatabase(Secret(url.encode()), Secret((STATE / "key").read_bytes()), "one")
    engine.dispose()
    store = Store(tmp_path, sharing)
    with contextlib.closing(store.database):
        yield store, found.sorted_tables, rows


def test_every_row_is_unchanged_and_a_sweep_removes_none_that_is_in_use(migrated):
    store, tables, rows = migrated

    store.retention.sweep(store.retention.find_unused(), clock.now())

    with store.database.reading() as connection:
        assert rows_of(connection, tables) == rows


def test_the_trail_verifies_and_is_exported_before_and_after_pruning(migrated):
    store, head = migrated[0], json.loads((STATE / "expected.json").read_text())["head"]
    key = signed_file.parse_key(store.signed_export.public_key)

    def check():
        with store.database.reading() as connection:
            stored = store.chain.verify(connection, bytes.fromhex(head))
        exported = signed_file.verify("".join(store.signed_export.pieces()).splitlines(), key)
        assert (stored.ok, exported.ok, exported.records) == (True, True, stored.records)
        return stored.head, exported.head

    heads = check()
    with store.database.writing() as connection:
        assert store.chain.prune(connection, 2**62, up_to=5) == 5

    assert len({*heads, *check()}) == 1


def test_a_stored_value_becomes_a_former_one_when_it_is_replaced(migrated):
    ((credential, value),) = migrated[0].credentials.all()

    former = migrated[0].credentials.put(credential, Secret(b"new-value"))

    assert [each.text for each in former[credential.id]] == [value.reveal()] == [b"made-up-stored-secret"]
