"""`helm upgrade` from the last release's own chart and image. `make test-cluster-upgrade` builds those."""

import pytest

import lab
from lab.box import Box
from lab.cluster import PREVIOUS
from lab.waiting import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

CALL = 'curl -fsS -H "Authorization: Bearer $TOKEN" https://api.example.com/'
POLICY = "rules: [{allow: api.example.com, credentials: [service]}, {allow: 0.0.0.0/0}]"


def test_sandboxes_data_and_the_key_outlast_the_upgrade(cluster, internet, token, tmp_path):
    cluster.script("load", PREVIOUS / "stockade.tar")
    (policy := tmp_path / "policy.yaml").write_text(POLICY)
    with cluster.install(chart=PREVIOUS / "source/deploy/chart", image={"tag": "previous"}) as stockade:
        stockade.env["PYTHONPATH"] = str(PREVIOUS / "source/src")  # That release's command, too.
        stockade.ok("credential", "set", "service", "--env", "TOKEN", "--host", "api.example.com", input=token)
        stockade.ok("policy", "set", "kept", policy)
        auditor = {"STOCKADE_TOKEN": stockade.json("token", "create", "erin", "--role", "auditor")["token"]}
        running = Box(stockade, "--policy", "kept", "--", "sleep", "9999")
        stopped = Box(stockade, "--policy", "kept", "--volume", "data:/data")
        running.ok(f"{CALL}; echo $TOKEN >/tmp/note")
        stopped.ok("echo kept >/data/note")
        stockade.ok("sandbox", "stop", stopped.name)
        secret, trail = stockade.secret(), [each["path"] for each in running.records(kind="http")]
        pods = cluster.kubectl("get", "pods", "-n", stockade.sandboxes, "-o", "name")

        stockade.values["tls"]["names"].append("stockade.example.org")  # So the old CA signs a new certificate.
        stockade.upgrade()
        del stockade.env["PYTHONPATH"]
        stockade.await_health()

        assert {each["spec"]["containers"][0]["image"] for each in stockade.get("pods")["items"]} == {
            "localhost/stockade:local"
        }
        assert {name for name, now in stockade.secret().items() if secret[name] != now} == {
            *("api.crt", "api.key", "api-names")
        }
        assert cluster.kubectl("get", "pods", "-n", stockade.sandboxes, "-o", "name") == pods
        assert [each["path"] for each in running.records(kind="http")] == trail == ["/"]
        eventually(lambda: running.sh(CALL).returncode == 0, 60)
        running.ok('test "$TOKEN" = "$(cat /tmp/note)"; pgrep -fx "sleep 9999"')
        assert "address-guard" in running.curl(f"-i http://{lab.HOST_V4}:10256/").stdout
        stockade.ok("sandbox", "start", stopped.name)
        assert stopped.ok(f"cat /data/note; {CALL}") == "kept\nok\n"
        assert [each.header("Authorization") for each in internet.requests] == [f"Bearer {token}"] * 3
        stockade.ok("audit", "verify", env=auditor)
        stockade.ok("sandbox", "delete", running.name, stopped.name)
