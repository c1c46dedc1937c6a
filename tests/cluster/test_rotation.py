"""The manual's procedures for a cluster's key, certificates and database. `make test-cluster-keys` runs them."""

import json
import secrets
import subprocess
import time
from pathlib import Path

import pytest

from lab.box import Box
from lab.sdk import output
from lab.waiting import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

CALL = """curl -sm5 -o /dev/null -w '%{http_code}' -H "Authorization: Bearer $TOKEN" https://api.example.com/ || true"""


def patch_secret(stockade, **patch):
    stockade.cluster.kubectl("patch", "secret", "-n", stockade.name, stockade.name, "-p", json.dumps(patch))


def rotate_as_the_manual_says(stockade):
    manual = (Path(__file__).parents[2] / "docs/guides/backup.md").read_text()
    steps = manual.partition("### On a cluster")[2].partition("```sh")[2].partition("```")[0]
    env = stockade.env | stockade.cluster.env
    env["PATH"] = f"{stockade.env['PATH']}:{stockade.cluster.env['PATH']}"
    subprocess.run(["sh", "-c", steps], env=env, check=True, timeout=240)


def test_the_key_is_rotated_on_two_servers_and_new_ones_need_only_the_new_key(stockade, busy):
    busy.write_file("/workspace/note", "kept")
    stockade.ok("sandbox", "snapshot", busy.name, "before-rotation")
    head = stockade.ok("audit", "verify").strip()
    assert "no next key" in stockade("server", "rotate-key", "--key-file", "/dev/stdin", input="k" * 48).stderr

    patch_secret(stockade, stringData={"next-key": (key := secrets.token_hex(24))})  # By an interrupted attempt.
    rotate_as_the_manual_says(stockade)
    assert stockade.secret()["key"] == key
    rotate_as_the_manual_says(stockade)  # While the pods still have the last `next-key`.
    assert stockade.secret()["key"] != key and "next-key" not in stockade.secret()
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


def test_a_dump_and_the_secret_are_restored_into_a_new_install(stockade, cluster, internet, token, tmp_path):
    def in_database(script, input=None):
        login = "export PGHOST=localhost PGUSER=stockade PGPASSWORD=$(cat /secrets/database-password)"
        return kubectl(
            "exec", "-i", f"{stockade.name}-database-0", "--", "sh", "-ec", f"{login}; {script}", input=input
        )

    def kubectl(*words, input=None):
        return cluster.kubectl("-n", stockade.name, *words, input=input)

    def scale(replicas):
        kubectl("scale", "deployment", f"{stockade.name}-server", f"{stockade.name}-gateway", f"--replicas={replicas}")

    (policy := tmp_path / "policy.yaml").write_text("rules: [{allow: api.example.com, credentials: [dumped]}]")
    stockade.ok("credential", "set", "dumped", "--env", "TOKEN", "--host", "api.example.com", input=token)
    stockade.ok("policy", "set", "dumped", policy)
    box, head = Box(stockade, "--policy", "dumped"), stockade.ok("audit", "verify").strip()
    assert "pg_dump" in stockade("server", "backup", "file").stderr
    dump = in_database("pg_dump --format=custom postgres | base64")
    secret = stockade.get("secret", stockade.name) | {"metadata": {"name": stockade.name}}

    cluster.run("helm", "uninstall", stockade.name, "-n", stockade.name)
    kubectl("delete", "namespace", stockade.name, stockade.sandboxes, "--ignore-not-found")
    kubectl("create", "namespace", stockade.name)
    kubectl("create", "-f", "-", input=json.dumps(secret))
    stockade.upgrade()
    stockade.name_services()
    stockade.await_health()
    assert stockade.json("credential", "list") == []

    scale(0)
    eventually(lambda: not stockade.pods("server") + stockade.pods("gateway"), 90)
    in_database("psql postgres -c 'DROP SCHEMA public CASCADE; CREATE SCHEMA public'")
    in_database("base64 -d | pg_restore --no-owner --no-privileges --single-transaction --dbname postgres", dump)
    scale(2)
    stockade.await_health()

    stockade.ok("audit", "verify", "--head", head)
    eventually(lambda: stockade("sandbox", "start", box.name).returncode == 0 and box.sh(CALL).stdout == "200", 60)
    assert internet.requests[-1].header("Authorization") == f"Bearer {token}"
