"""A rotation of the master key loses nothing, wherever it is interrupted, and leaves the old key with no power."""

import asyncio
import contextlib
import dataclasses
import itertools
import json
import os
import threading
from pathlib import Path
from unittest import mock

import pytest
from sqlalchemy import select, update

from lab.waiting import eventually
from stockade.audit import signed_file
from stockade.model.errors import Conflict, InvalidInput, Unavailable
from stockade.model.secret import Secret
from stockade.server.callers import THE_SERVER
from stockade.server.key_rotation import KeyRotation
from stockade.server.store import added_facts, schema
from stockade.server.store.chain import Chain, _ChainKey, admin_record, hashed_form
from stockade.server.store.credentials import StoredCredential
from stockade.server.store.keyring import WrongKey
from stockade.server.store.keys import Keys
from stockade.server.store.replicas import Replica
from stockade.server.store.rotation import CONTEXTS, digest_of
from stockade.server.store.store import SharedDatabase, Store

CREDENTIAL = StoredCredential("owner", "key", "KEY", ("api.example.com",), 0)
STATES = [*(Path(__file__).parents[2] / "compatibility/states").iterdir(), Path(__file__).with_name("written_by_0_1_0")]


def offer(*stores, master=None):
    master = master or Secret(os.urandom(32))
    for store in stores:
        store.keyring.read_next = lambda: master
    return master


def rotate(store):
    master = offer(store)
    store.rotation.switch("admin")
    list(store.rotation.reseal())
    return master


@contextlib.contextmanager
def opened_with(install, master):
    """By a new server that has only this key."""
    (install.home / "key").write_bytes(master.reveal())
    store = Store(install.home, install.url and SharedDatabase(Secret(install.url.encode()), master, "one"))
    with contextlib.closing(store.database):
        yield store


def fill(store):
    for value in (b"first-value", b"second-value"):
        store.credentials.put(CREDENTIAL, Secret(value))
    store.sealed_values.put("login", b"session")
    store.snapshots.begin("x")
    assert store.snapshots.append("x", 0, b"files", 100)
    assert store.snapshots.save("owner/base", b"document", "x")


def secrets_of(store):
    return (
        [(each, value.reveal()) for each, value in store.credentials.all()],
        store.credentials.former(),
        store.sealed_values.under(""),
        store.snapshots.documents(),
        store.snapshots.piece("x", 0),
        [(each, {name: value.reveal() for name, value in held.items()}) for each, held in all_sandboxes(store)],
        store.receipt_key.reveal(),
        store.placeholder_key.reveal(),
    )


def all_sandboxes(store):
    return sorted(store.sandboxes.own() + store.sandboxes.run_by_others(None), key=lambda each: each[0].id)


def tables_opened_by(master, store):
    found = set()
    with store.database.reading() as connection:
        for table, context in CONTEXTS.items():
            for row in connection.execute(select(table)):
                with contextlib.suppress(Unavailable):
                    Keys(master).open(row.sealed, context(row))
                    found.add(table)
    return found


def verify(store, head=None):
    with store.database.reading() as connection:
        return store.chain.verify(connection, head and bytes.fromhex(head))


def export(store):
    return "".join(store.signed_export.pieces()).splitlines()


def checks(lines, key):
    return signed_file.verify(lines, signed_file.parse_key(key)).ok


def test_every_sealed_column_is_known_to_the_rotation():
    assert set(CONTEXTS) == {each for each in schema.metadata.sorted_tables if "sealed" in each.c}


@pytest.mark.parametrize("state", STATES, ids=lambda each: each.name)
def test_an_earlier_release_is_rotated_whole_and_its_key_opens_nothing(old_install, state):
    install = old_install(state)
    fill(store := install.open())
    old, before, exported = store.keys(), secrets_of(store), export(store)
    assert tables_opened_by(old.master, store) == set(CONTEXTS)

    with opened_with(install, master := rotate(store)) as later:
        assert secrets_of(later) == before
        assert (tables_opened_by(old.master, later), tables_opened_by(master, later)) == (set(), set(CONTEXTS))
        assert verify(later, json.loads((state / "expected.json").read_text()).get("head")).ok
        keys = later.keys()
        assert [checks(exported, each) for each in (keys.former[0].public_key, keys.public_key)] == [True, False]
        assert [checks(export(later), each) for each in (old.public_key, keys.public_key)] == [False, True]
        with pytest.raises(Unavailable):
            keys.open(old.seal(b"planted", "login"), "login")
    with pytest.raises(WrongKey, match="is not the key of"), opened_with(install, old.master):
        pass


def test_after_a_crash_at_any_step_the_new_key_alone_opens_all_and_ends_the_rotation(trail):
    fill(trail.store)
    before, master = secrets_of(trail.store), trail.store.keys().master
    for steps in range(6):
        with opened_with(trail, old := master) as store:
            master = offer(store)
            store.rotation.switch("admin")
            assert len(list(itertools.islice(store.rotation.reseal(), steps))) == steps
        with opened_with(trail, master) as store:
            assert (secrets_of(store), store.keys().is_resealing) == (before, True)
            list(store.rotation.reseal())
            assert (secrets_of(store), tables_opened_by(old, store), verify(store).ok) == (before, set(), True)


def test_a_switch_that_fails_changes_nothing(trail):
    fill(store := trail.store)
    before, keep = (secrets_of(store), store.keys().fingerprint), store.keyring.store
    offer(store)

    def fail(*arguments):
        keep(*arguments)
        raise Unavailable("the disk is full")

    with mock.patch.object(store.keyring, "store", fail), pytest.raises(Unavailable):
        store.rotation.switch("admin")

    assert ((secrets_of(store), store.keys().fingerprint), trail.records()) == (before, [])
    rotate(store)
    assert [(each["action"], each["actor"]) for each in trail.records()] == [("key.rotate", "admin")]


def test_late_statuses_pages_and_pruning_cross_the_rotations(trail):
    for ticket in (1, 3):
        trail.request(ticket)
        trail.request(ticket + 1)
        trail.records()
        trail.write([ticket, 200])
        trail.records()
        rotate(trail.store)
        trail.write([ticket + 1, 404])
    assert [each["status"] for each in trail.records()] == [200, 404, None] * 2
    head = trail.verify().head

    for seq in range(1, 7):
        with mock.patch("stockade.model.limits.CHECKPOINT_RECORDS", 1):
            assert checks(export(trail.store), trail.store.keys().public_key)
        with trail.store.database.writing() as connection:
            assert trail.store.chain.prune(connection, 2**62, seq) == 1
        assert trail.verify(head).ok


@pytest.mark.parametrize("is_rotated", [False, True])
@pytest.mark.parametrize("forgery", ["edit", "addition"])
def test_only_the_key_in_force_can_forge_a_record(trail, forgery, is_rotated):
    trail.request(1)
    trail.records()
    old = trail.store.keys()
    if is_rotated:
        rotate(trail.store)

    with trail.store.database.writing() as connection:
        if forgery == "addition":
            Chain(mock.Mock(at=lambda _: old)).append(connection, [admin_record("admin", "halt", "")], {})
        else:
            key = _ChainKey(old.chain)
            connection.execute(update(schema.audit).filter_by(seq=1).values(host="other.example.com"))
            link = key.link(
                bytes(32), hashed_form(connection.execute(select(schema.audit).filter_by(seq=1)).one()[:-1])
            )
            connection.execute(update(schema.audit).filter_by(seq=1).values(hash=link))
            if ends := key.ends(connection):
                key.set_ends(connection, ends._replace(head_hash=link))

    assert trail.verify().ok is not is_rotated


def test_the_old_key_no_longer_seals_the_facts_that_an_upgrade_added(trail):
    old = trail.store.keys()
    rotate(trail.store)
    assert trail.verify().ok

    with trail.store.database.writing() as connection:
        connection.execute(update(schema.audit_added_facts).values(added_facts.seal_row(old.chain, 0, None, [])))

    assert "an upgrade added facts" in trail.verify().problem


@pytest.mark.parametrize("edit", ["UPDATE audit SET host = 'x'", "UPDATE audit_ends SET head_seq = 0"])
def test_a_rotation_does_not_hide_an_edit(trail, edit):
    trail.request(1)
    trail.records()
    trail.tamper(edit)

    rotate(trail.store)

    assert not trail.verify().ok


def test_a_running_server_does_not_go_back_to_the_old_key_but_ends_an_earlier_read(trail):
    fill(store := trail.store)
    with store.database.reading() as earlier:
        old = store.keyring.at(earlier)
        rotate(store)
        assert store.keyring.at(earlier) is old

    trail.tamper(f"DELETE FROM settings; INSERT INTO settings VALUES ('key', '{old.fingerprint}')")

    with pytest.raises(WrongKey, match="gone back"):
        store.credentials.put(CREDENTIAL, Secret(b"third-value"))


def test_no_file_keeps_what_the_old_key_sealed(file_trail):
    fill(store := file_trail.store)
    with store.database.reading() as connection:
        sealed = [each for table in CONTEXTS for each in connection.scalars(select(table.c.sealed))]

    def kept():
        return [each for each in sealed for file in file_trail.home.glob("stockade.db*") if each in file.read_bytes()]

    assert kept()
    rotate(store)
    assert not kept()


def test_it_waits_for_every_live_replica_to_have_the_key_and_then_all_turn_together(pair):
    first, second = (each.store for each in pair)
    fill(first)
    before, old = secrets_of(second), first.keys().master
    with pytest.raises(Conflict, match="no next key"):
        first.rotation.switch("admin")
    master = offer(first)
    for store, name in ((first, "a"), (second, "b")):
        store.replicas.join(Replica(name, name, 0))
    with pytest.raises(Conflict, match="has not reached b yet"):
        first.rotation.switch("admin")

    offer(second, master=master)
    second.replicas.renew(Replica("b", "b", 0))
    first.rotation.switch("admin")
    assert secrets_of(second) == before
    second.sealed_values.put("login", b"session")
    pair[1].request(1)
    pair[1].records()
    list(second.rotation.reseal())

    assert (secrets_of(first), tables_opened_by(old, first), verify(first).records) == (before, set(), 2)
    for again, said in ((master, "in force already"), (old, "key before"), (Secret(b"short"), "too short")):
        offer(first, master=again)
        with pytest.raises((Conflict, InvalidInput), match=said):
            first.rotation.switch("admin")


def test_the_status_says_what_a_clusters_secret_lacks(pair):
    def warnings_with(key, next_key):
        store.sharing = dataclasses.replace(store.sharing, read_key=lambda: key, read_next_key=lambda: next_key)
        return " ".join(asyncio.run(KeyRotation(store, None).state())[1])

    store = pair[0].store
    old, new = store.sharing.key, Secret(os.urandom(32))
    assert warnings_with(old, None) == warnings_with(old, new) == ""
    assert "no longer has the key in force" in warnings_with(new, None)
    new = rotate(store)
    assert "make it `key`" in warnings_with(old, new)
    assert warnings_with(new, None) == ""
    assert "no longer has the key in force" in warnings_with(old, None)


def test_a_cluster_turns_only_to_the_key_that_the_admin_names(pair):
    def rotate_to(key):
        asyncio.run(KeyRotation(store, mock.AsyncMock()).rotate(THE_SERVER, key and digest_of(key)))

    store, named = pair[0].store, Secret(os.urandom(32))
    offer(store)  # As a pod still has it from an interrupted attempt.
    with pytest.raises(InvalidInput, match="--key-file"):
        rotate_to(None)
    with pytest.raises(Conflict, match="another next key"):
        rotate_to(named)
    assert not store.keys().former

    offer(store, master=named)
    rotate_to(named)
    rotate_to(named)  # As after an answer that was lost.

    assert (store.keys().master.reveal(), len(store.keys().former)) == (named.reveal(), 1)


def test_a_replica_without_the_key_fails_and_takes_no_row_for_edited(pair):
    first, second = (each.store for each in pair)
    fill(first)
    rotate(first)

    for call in (second.credentials.all, second.sandboxes.own, lambda: second.sealed_values.put("login", b"x")):
        with pytest.raises(WrongKey):
            call()


def test_a_piece_that_is_being_written_is_not_left_under_the_old_key(pair, postgres):
    first, second = (each.store for each in pair)
    rotating, held = threading.Thread(target=rotate, args=[first]), second.keyring.held

    def overtaken(connection):
        keys = held(connection)
        rotating.start()
        eventually(lambda: postgres.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchone())
        return keys

    with mock.patch.object(second.keyring, "held", overtaken):
        assert second.snapshots.append("x", 0, b"files", 100)
    rotating.join()

    assert (first.keys().is_resealing, len(first.keys().former), first.snapshots.piece("x", 0)) == (False, 1, b"files")
