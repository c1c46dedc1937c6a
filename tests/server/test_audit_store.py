"""The trail on disk: tampering shows, and old records go."""

import contextlib
import sqlite3

import pytest

from lab.waiting import eventually

pytestmark = pytest.mark.slow


def test_verify_finds_an_edited_removed_or_reordered_record(fresh_stockade):
    stockade = fresh_stockade()
    stockade.sh("curl https://api.example.net/")
    head = stockade.ok("audit", "verify").strip()
    with contextlib.closing(sqlite3.connect(stockade.home / "stockade.db")) as database:
        database.execute("CREATE TEMP TABLE sound AS SELECT * FROM audit")
        for change in (
            "UPDATE audit SET owner = 'another' WHERE seq = 2",
            "DELETE FROM audit WHERE seq = 2",
            "UPDATE audit SET seq = seq - 5 WHERE seq IN (2, 3); UPDATE audit SET seq = -seq WHERE seq < 0",
        ):
            database.executescript(change)
            result = stockade("audit", "verify")

            assert (result.returncode, result.stdout) == (1, "")
            assert "record 2 " in result.stderr
            result = stockade("audit", "export")
            assert (result.returncode, "record 2 " in result.stderr, "signature" in result.stdout) == (1, True, False)
            database.executescript("DELETE FROM audit; INSERT INTO audit SELECT * FROM sound")
    assert stockade.ok("audit", "verify", "--head", head).strip() == head


def test_head_kept_elsewhere_exposes_a_database_that_was_rolled_back(fresh_stockade):
    stockade = fresh_stockade()
    stockade.ok("audit", "verify")
    with (
        contextlib.closing(sqlite3.connect(stockade.home / "stockade.db")) as database,
        contextlib.closing(sqlite3.connect(":memory:")) as earlier,
    ):
        database.backup(earlier)
        stockade.sh("true")
        head = stockade.ok("audit", "verify").strip()
        earlier.backup(database)

    stockade.ok("audit", "verify")
    assert "cut off" in stockade("audit", "verify", "--head", head).stderr


def test_retention_removes_old_records_and_the_chain_still_verifies(fresh_stockade):
    stockade = fresh_stockade(STOCKADE_AUDIT_RETENTION="1s")
    name = stockade.sh("hostname").stdout.strip()

    eventually(lambda: not stockade.audit("--sandbox", name))

    assert "audit.prune" in {each["action"] for each in stockade.audit()}
    stockade.ok("audit", "verify")


def test_retention_leaves_nothing_of_a_deleted_sandbox_or_an_old_version(fresh_stockade, tmp_path):
    stockade = fresh_stockade(STOCKADE_AUDIT_RETENTION="1s")
    for host in ("old", "new", "own"):
        (tmp_path / f"{host}.yaml").write_text(f"rules: [{{allow: {host}.example.com}}]")
    for version in ("old.yaml", "new.yaml"):
        stockade.ok("policy", "set", "team", tmp_path / version)
    stockade.sh("true", "--policy", tmp_path / "own.yaml", "--label", "job=1")
    counts = ", ".join(f"(SELECT count(*) FROM {each})" for each in ("labels", "effective_policies", "policy_texts"))

    with contextlib.closing(sqlite3.connect(stockade.home / "stockade.db")) as database:
        eventually(lambda: database.execute(f"SELECT {counts}").fetchall() == [(0, 0, 1)])

    assert stockade.json("policy", "get", "team")["version"] == 2
    assert "new.example.com" in stockade.ok("policy", "get", "team", "--version", "2")
    assert "no version 1" in stockade("policy", "get", "team", "--version", "1").stderr


def test_follow_does_not_start_a_server_that_was_stopped(fresh_stockade):
    stockade = fresh_stockade()
    stockade.sh("true")
    with stockade.popen("audit", "--follow", "--json") as follower:
        try:
            follower.stdout.readline()
            stockade.ok("server", "stop")

            assert any("no server runs" in line for line in follower.stderr)
            assert stockade("server", "status").returncode == 1
            name = stockade.sh("hostname").stdout.strip()
            assert any(name in line for line in follower.stdout)
        finally:
            follower.terminate()
