"""Whoever can write to the database, and lacks the key, changes nothing in the audit tables unnoticed."""

from pathlib import Path

import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from sqlalchemy import LargeBinary, Text
from sqlalchemy.exc import DBAPIError

from stockade.server.store import schema

TABLES = (schema.audit, schema.audit_statuses, schema.audit_ends, schema.audit_added_facts)
CELLS = [(table.name, column) for table in TABLES for column in table.columns]

blobs = st.binary(max_size=33) | st.sampled_from([b"unreadable", b"broken", b"\xff", bytes(32)])
numbers = st.integers(-3, 9) | st.integers(-(2**63), 2**63 - 1)
texts = st.text(max_size=9)
# SQL with its parameters. SQLite takes a value of any type in any column. `{}` is the cell itself.
ANY_TYPE = st.one_of(
    st.tuples(st.just("?"), st.tuples(st.none() | numbers | st.floats() | texts | blobs)),
    st.tuples(st.just("CAST(? AS TEXT)"), st.tuples(blobs)),
)
RETYPED = ["CAST({} AS BLOB)", "CAST({} AS TEXT)", "lower(hex({}))", "{} || x'00'", "{} || x'ff'", "{} + 0.5", "NULL"]


@pytest.fixture
def trail(trail):
    return filled(trail)


def filled(trail):
    """Two records are left after pruning, each with a late status."""
    for number in range(1, 4):
        trail.request(number, time=number, credentials=["key"], detail="é", facts={"tcp": True})
        trail.records()
        trail.write([number, 200])
        trail.records()
    with trail.store.database.writing() as connection:
        assert trail.store.chain.prune(connection, 2) == 1
    assert trail.verify().ok
    return trail


def row_of(table, last_row):
    return "" if table in ("audit_ends", "audit_added_facts") else f"WHERE seq = {3 if last_row else 2}"


def passes_after(trail, table, column, value, parameters, row):
    """None if the database refused the edit, or was left as it was."""
    cell = f'"{column.name}"'
    with trail.store.database.dialect.engine.connect() as connection:

        def cells():
            return repr(connection.exec_driver_sql(f"SELECT * FROM {table} ORDER BY 1").all())

        trail.store.database.dialect.begin_writing(connection, durable=False, alone=True)
        before = cells()
        try:
            connection.exec_driver_sql(f"UPDATE {table} SET {cell} = {value.format(cell)} {row}", parameters)
        except DBAPIError:
            return None
        return None if cells() == before else trail.store.chain.verify(connection).ok


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.filter_too_much])
@given(data=st.data(), last_row=st.booleans())
def test_any_edit_of_any_cell_fails(trail, data, last_row):
    outcomes = set()
    edit = data.draw(ANY_TYPE)
    by_type = {Text: data.draw(texts), LargeBinary: data.draw(blobs)}, data.draw(st.none() | numbers)
    for table, column in data.draw(st.lists(st.sampled_from(CELLS), min_size=3, max_size=3)):
        if trail.url:  # PostgreSQL holds each column to its type.
            edit = "%s", (by_type[0].get(type(column.type), by_type[1]),)
        outcomes.add(passes_after(trail, table, column, *edit, row_of(table, last_row)))
    assume(outcomes != {None})

    assert True not in outcomes


@pytest.mark.parametrize("seq", [21, 27])
def test_no_cell_of_a_record_that_got_its_facts_by_migration_can_be_edited(old_install, seq):
    old = old_install(Path(__file__).with_name("written_by_0_1_0"))
    old.open()

    outcomes = {
        (table, each.name, value): passes_after(old, table, each, value, (), f"WHERE seq = {seq}")
        for table, each in CELLS
        for value in ("NULL", "'777'", "{0} || {0}")
    }

    assert [edit for edit, passed in outcomes.items() if passed] == []
    assert (outcomes["audit", "facts", "NULL"], outcomes["audit_added_facts", "following", "NULL"]) == (False, False)


@pytest.mark.parametrize("value", RETYPED)
def test_each_cell_fails_as_another_type(file_trail, value):
    trail = filled(file_trail)

    outcomes = {
        f"{table}.{each.name}": passes_after(trail, table, each, value, (), row_of(table, True))
        for table, each in CELLS
    }

    assert [cell for cell, passed in outcomes.items() if passed] == []
    assert False in outcomes.values()


@pytest.mark.parametrize("stand_in", [b"unreadable", b"broken", b""])
def test_rows_that_cannot_be_read_match_no_hash(file_trail, stand_in):
    trail, blob, undecodable = filled(file_trail), f"x'{stand_in.hex()}'", "CAST(x'ff' AS TEXT)"
    trail.tamper(
        f"UPDATE audit SET host = 'other.example.com', actor = {undecodable}, hash = {blob};"
        "DELETE FROM audit_statuses;"
        f"UPDATE audit_ends SET head_seq = {undecodable}, head_hash = {blob}, seal = {blob}"
    )
    assert not trail.verify().ok

    trail.request(4)
    trail.store.spools.drain()

    assert not trail.verify().ok
