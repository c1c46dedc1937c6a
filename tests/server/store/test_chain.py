from unittest import mock

import pytest

from stockade.audit.signed_file import Tampered
from stockade.model.secret import Secret
from stockade.server.store.chain import FIELDS, Chain, hashed_form
from stockade.server.store.keys import Keys


@pytest.fixture
def trail(trail):
    """Five requests, at times 1 to 5. The status of the second came after the third was stored."""
    for number in range(1, 6):
        trail.request(number, time=number)
        trail.records()
        if number == 3:
            trail.write([2, 200])
            trail.records()
    return trail


def prune(trail, before):
    with trail.store.database.writing() as connection:
        return trail.store.chain.prune(connection, before)


def test_untouched_trail_verifies_and_keeps_its_earlier_heads(trail):
    before = trail.verify()
    trail.request(6)
    trail.records()

    after = trail.verify(before.head)

    assert (before.ok, before.records, after.ok, after.records) == (True, 5, True, 6)
    assert after.head != before.head


def test_edit_of_any_column_is_found(trail):
    for column in [*FIELDS, "hash"]:
        trail.tamper(f"CREATE TABLE sound AS SELECT * FROM audit; UPDATE audit SET {column} = '77' WHERE seq = 3")

        assert "record 3 " in trail.verify().problem, column
        trail.tamper("DELETE FROM audit; INSERT INTO audit SELECT * FROM sound; DROP TABLE sound")
    assert trail.verify().ok


@pytest.mark.parametrize(
    "change",
    [
        "DELETE FROM audit WHERE seq = 1",
        "DELETE FROM audit WHERE seq = 5",
        "DELETE FROM audit; DELETE FROM audit_statuses",
        "UPDATE audit_statuses SET status = 500",
        "DELETE FROM audit_statuses",
        "INSERT INTO audit_statuses VALUES (1, 99, 200, '0')",
        "DELETE FROM audit_ends",
        "DELETE FROM audit; DELETE FROM audit_statuses; DELETE FROM audit_ends",
        "UPDATE audit SET seq = 9223372036854775807 WHERE seq = 5",
        "DELETE FROM audit WHERE seq = 5; UPDATE audit_ends SET head_hash = (SELECT hash FROM audit WHERE seq = 4)",
    ],
)
def test_tampering_is_found_and_later_records_do_not_heal_it(trail, change):
    trail.tamper(change)
    assert not trail.verify().ok

    trail.request(6)
    assert trail.records()[-1]["host"] == "api.example.com"

    assert not trail.verify().ok


@pytest.mark.parametrize("value", ["CAST(host AS BLOB)", "CAST(x'ff' AS TEXT)"])
def test_value_of_another_type_is_found(file_trail, value):
    file_trail.request(1)
    file_trail.records()

    file_trail.tamper(f"UPDATE audit SET host = {value}")

    assert "record 1 " in file_trail.verify().problem


def test_chain_does_not_verify_under_another_key(trail):
    another = mock.Mock(at=lambda _: Keys(Secret(bytes(32))))

    with trail.store.database.reading() as connection:
        assert not Chain(another).verify(connection).ok


@pytest.mark.parametrize(("before", "left"), [(1, [1, 2, 3, 4, 5]), (3, [3, 4, 5]), (4, [4, 5]), (9, [])])
def test_pruned_trail_verifies_with_the_same_head(trail, before, left):
    head = trail.verify().head

    assert prune(trail, before) == 5 - len(left)
    assert [each["seq"] for each in trail.records()] == left
    assert trail.verify(head).head == head


def test_pruning_does_not_erase_the_evidence_of_an_edit(trail):
    trail.tamper("UPDATE audit SET path = '/other' WHERE seq = 1")

    with pytest.raises(Tampered):
        prune(trail, 9)
    assert len(trail.records()) == 5


def test_pruning_keeps_the_heads_that_follow_as_they_would_have_been(trail):
    trail.request(6, time=6)
    trail.records()
    head = trail.verify().head

    for before in (2, 4, 6):
        prune(trail, before)
        assert trail.verify().head == head


def test_a_column_that_is_added_later_changes_only_the_links_of_rows_that_fill_it():
    row = [1, *FIELDS[:-1], None]
    more = [*FIELDS, "refs", "cause"]

    assert list(hashed_form([*row, None, None], more)) == list(hashed_form(row))
    assert hashed_form([*row, "a", None], more) == [*hashed_form(row), {"refs": "a"}]
    assert hashed_form([*row, None, "a"], more) == [*hashed_form(row), {"cause": "a"}]


def test_statuses_that_come_in_any_order_with_no_record_between_them_verify(trail):
    for ticket in (5, 1, 4, 3):
        trail.write([ticket, 200])
        trail.records()

    assert trail.verify().problem is None
    trail.tamper("UPDATE audit_statuses SET status = 500 WHERE seq = 4")
    assert "the status of record" in trail.verify().problem
