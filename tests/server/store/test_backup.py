"""What a backup takes from the store: on PostgreSQL by the manual's procedure, and on one machine by `copy_to`."""

import contextlib
import os
import subprocess

import pytest

from proxy.clients.mocks.daemons import POSTGRES
from stockade.model.secret import Secret
from stockade.server.store.credentials import StoredCredential
from stockade.server.store.keyring import WrongKey
from stockade.server.store.records import Filter
from stockade.server.store.store import SharedDatabase, Store
from stockade.server.store.tokens import Token

CREDENTIAL = StoredCredential("owner", "key", "KEY", ("api.example.com",), 0)
TOKEN = Token("id", "alice", "user", 0, 2**60)


def test_a_dump_and_the_key_restore_a_cluster_into_an_empty_database(pair, postgres, tmp_path):
    trail, store, key = pair[0], pair[0].store, Secret(os.urandom(32))
    store.credentials.put(CREDENTIAL, Secret(b"real-value"))
    store.policies.add_version("team", "rules: []\n", "admin")
    store.snapshots.begin("x")
    store.snapshots.append("x", 0, b"files", 100)
    token = store.tokens.add(TOKEN)
    trail.request(1)
    trail.records()
    store.keyring.read_next = lambda: key
    store.rotation.switch("admin")  # The dump is taken in the middle of a rotation.
    records, head = trail.records(), trail.verify().head

    dump = subprocess.run([POSTGRES / "pg_dump", "--format=custom", trail.url], capture_output=True, check=True).stdout
    postgres.execute("CREATE DATABASE restored")
    url = trail.url.removesuffix("postgres") + "restored"
    try:
        options = ["--no-owner", "--no-privileges", "--single-transaction", "--dbname", url]
        subprocess.run([POSTGRES / "pg_restore", *options], input=dump, check=True)
        with pytest.raises(WrongKey):
            Store(tmp_path, SharedDatabase(Secret(url.encode()), Secret(b"k" * 32), "new"))
        restored = Store(tmp_path, SharedDatabase(Secret(url.encode()), key, "new"))
        with contextlib.closing(restored.database), restored.database.reading() as connection:
            assert [(each, value.reveal()) for each, value in restored.credentials.all()] == [
                (CREDENTIAL, b"real-value")
            ]
            assert [restored.policies.text(each.hash) for each in restored.policies.versions("team")] == ["rules: []\n"]
            assert (restored.tokens.find(token), restored.snapshots.piece("x", 0)) == (TOKEN, b"files")
            assert restored.records.page(Filter(), 0, 10, latest=False) == records
            assert restored.chain.verify(connection, bytes.fromhex(head)).ok
    finally:
        postgres.execute("DROP DATABASE restored WITH (FORCE)")


def test_a_copy_has_each_record_once_whether_it_was_stored_or_spooled(file_trail, tmp_path_factory):
    file_trail.request(1, path="/stored")
    file_trail.records()
    file_trail.request(2, path="/spooled")

    file_trail.store.copy_to(folder := tmp_path_factory.mktemp("copy"))

    copy = Store(folder)
    with contextlib.closing(copy.database):
        copy.spools.drain()
        assert [each["path"] for each in copy.records.page(Filter(), 0, 10, latest=False)] == ["/stored", "/spooled"]
