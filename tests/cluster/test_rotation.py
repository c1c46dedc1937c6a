"""The manual's procedures for a cluster's key, certificates and database, while a sandbox keeps calling."""

import json
import secrets
import time

import pytest

from lab.sdk import output
from lab.waiting import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

CALL = """curl -sm5 -o /dev/null -w '%{http_code}' -H "Authorization: Bearer $TOKEN" https://api.example.com/ || true"""


def patch_secret(stockade, **patch):
    stockade.cluster.kubectl("patch", "secret", "-n", stockade.name, stockade.name, "-p", json.dumps(patch))


def test_the_key_is_rotated_on_two_servers_and_new_ones_need_only_the_new_key(stockade, busy):
    busy.write_file("/workspace/note", "kept")
    stockade.ok("sandbox", "snapshot", busy.name, "before-rotation")
    head, key = stockade.ok("audit", "verify").strip(), secrets.token_hex(24)
    assert "no next key" in stockade("server", "rotate-key").stderr

    patch_secret(stockade, stringData={"next-key": key})
    eventually(lambda: stockade("server", "rotate-key").returncode == 0 or time.sleep(2), 180)
    assert "make it `key`" in stockade.ok("server", "status")
    patch_secret(stockade, data={"next-key": None}, stringData={"key": key})
    stockade.cluster.kubectl("rollout", "restart", "-n", stockade.name, f"deployment/{stockade.name}-server")
    stockade.await_health()

    assert stockade.json("server", "status")["warnings"] == []
    stockade.ok("audit", "verify", "--head", head)
    assert stockade.sh("cat note", "--from", "before-rotation").stdout == "kept"
    stockade.ok("snapshot", "delete", "before-rotation")


def test_every_certificate_is_renewed_and_a_sandbox_from_before_keeps_its_egress(stockade, busy, new_box):
    def restarts():
        pods = stockade.pod_of(busy), *stockade.pods("database")
        return [(each["metadata"]["uid"], each["status"]["containerStatuses"][0]["restartCount"]) for each in pods]

    def has_reached_the_database():
        command = "exec", "-n", stockade.name, f"{stockade.name}-database-0", "--", "cat", "/secrets/database.crt"
        return stockade.cluster.kubectl(*command).strip() == stockade.secret()["database.crt"].strip() or time.sleep(2)

    before, pods = stockade.secret(), restarts()
    for step in ("prepare", "switch", "finish"):
        if step == "finish":
            eventually(has_reached_the_database, 180)
        stockade.upgrade(tls={"renewal": step})
        (stockade.home / "ca.pem").write_text(stockade.secret()["ca.crt"])
        stockade.await_health()
        eventually(lambda: output(busy, CALL) == "200", 60)

    after = stockade.secret()
    assert not [name for name in before if name.endswith((".crt", ".key")) and before[name] in after[name]]
    assert (restarts(), [name for name in after if "next" in name]) == (pods, [])
    assert output(new_box(allow=["api.example.com"]), "getent hosts api.example.com")  # Only a gateway answers that.
    assert set(stockade.json("server", "status")["certificates"]) == {"api", "server", "gateway", "database"}


def test_the_bundled_database_is_dumped_and_restored_into_an_empty_one(stockade):
    def in_database(script):
        login = "export PGHOST=localhost PGUSER=stockade PGPASSWORD=$(cat /secrets/database-password)"
        pod = f"{stockade.name}-database-0"
        stockade.cluster.kubectl("exec", "-n", stockade.name, pod, "--", "sh", "-ec", f"{login}; {script}")

    def scale(replicas):
        parts = (f"deployment/{stockade.name}-{each}" for each in ("server", "gateway"))
        stockade.cluster.kubectl("scale", "-n", stockade.name, *parts, f"--replicas={replicas}")

    stockade.ok("credential", "set", "dumped", "--env", "KEY", "--host", "api.example.com", input="the-real-value")
    head = stockade.ok("audit", "verify").strip()
    assert "pg_dump" in stockade("server", "backup", "file").stderr
    in_database("pg_dump --format=custom postgres >/data/dump")
    stockade.ok("credential", "delete", "dumped")

    scale(0)
    eventually(lambda: not stockade.pods("server") + stockade.pods("gateway"), 90)
    in_database("psql postgres -c 'DROP SCHEMA public CASCADE; CREATE SCHEMA public'")
    in_database(
        "pg_restore --no-owner --no-privileges --single-transaction --dbname postgres </data/dump; rm /data/dump"
    )
    scale(2)
    stockade.await_health()

    stockade.ok("audit", "verify", "--head", head)
    stockade.ok("credential", "delete", "dumped")
