"""The rows that 0.1.0 stored carry over, in SQLite and in PostgreSQL."""

import json
from pathlib import Path

import pytest
from sqlalchemy import create_engine, select

from stockade.audit import signed_file
from stockade.model import clock
from stockade.model.secret import Secret

STATE = Path(__file__).parents[2] / "compatibility/states/0.1.0"


def rows_of(connection, tables):
    kept = (each for each in tables if each.name not in ("alembic_version", "changes"))
    return {each.name: sorted(map(repr, connection.execute(select(each)))) for each in kept}


@pytest.fixture
def migrated(old_install):
    """The store, the old tables, and their rows as they were."""
    old = old_install(STATE)
    with create_engine(f"sqlite:///file:{STATE}/stockade.db?immutable=1&uri=true").connect() as connection:
        rows = rows_of(connection, old.tables)
    return old.open(), old.tables, rows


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
