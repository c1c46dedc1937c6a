"""An archive stays for as long as a snapshot, a sandbox or a live replica needs it."""

import pytest

from stockade.model.errors import Unavailable
from stockade.server.store.replicas import Replica

pytestmark = pytest.mark.slow


@pytest.fixture
def tables(pair):
    """Of two live replicas. The first has written the archive `x`, and holds it."""
    for each, name in zip(pair, "ab", strict=True):
        each.store.replicas.join(Replica(name, name, 0))
    first, second = (each.store.snapshots for each in pair)
    first.begin("x")
    assert first.append("x", 0, b"a file's text", 100)
    return first, second


def test_one_replicas_hold_outlasts_a_deletion_at_another(tables):
    first, second = tables
    assert first.save("alice/base", b"document", "x")
    assert not second.save("alice/base", b"another", "x")
    first.release_all_but(())
    assert (second.hold("x"), second.documents()) == (True, [b"document"])
    first.forget("alice/base")
    first.collect()
    assert second.piece("x", 0) == b"a file's text"

    second.release_all_but(())
    assert (second.hold("x"), second.keep_for("box", "x"), second.save("alice/late", b"", "x")) == (False,) * 3
    first.collect()
    assert second.piece("x", 0) is None


def test_what_a_dead_replica_was_writing_goes_and_frees_its_space(pair, tables):
    _, second = tables
    second.begin("y")
    second.collect()
    assert not second.append("y", 0, bytes(100), 100)
    pair[0].store.replicas.leave("a")
    second.collect()
    assert second.append("y", 0, bytes(100), 100)


def test_a_piece_is_sealed_to_its_place(pair, tables, postgres):
    assert b"text" not in postgres.execute("SELECT sealed FROM archive_pieces").fetchone()[0]
    pair[0].tamper("UPDATE archive_pieces SET archive = 'y'")
    with pytest.raises(Unavailable, match="changed in the database"):
        tables[0].piece("y", 0)
