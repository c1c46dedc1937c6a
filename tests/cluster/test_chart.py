"""What the chart renders, and what its Jobs do."""

import json
import re
import subprocess
import threading
from contextlib import suppress

import pytest
import yaml

import lab
from lab.sdk import output
from lab.waiting import eventually

pytestmark = pytest.mark.slow

DIGEST = "sha256:" + "ab" * 32


@pytest.fixture
def render(cluster):
    def objects(*options, values=""):
        text = cluster.run("helm", "template", "ours", cluster.CHART, "--values=-", *options, input=values)
        return [each for each in yaml.safe_load_all(text) if each]

    return objects


def test_each_rendering_is_the_same_and_holds_no_key(render):
    first = render()
    assert first == render()
    assert [each for each in first if (each["kind"], each["metadata"]["name"]) == ("Secret", "ours")] == []


@pytest.mark.parametrize(
    ("option", "values", "ending"),
    [
        ("image.tag=1.10", "", ":1.10"),
        ("image.tag=20261229", "", ":20261229"),
        ("image.digest=", "image: {tag: '1.10'}", ":1.10"),
        (f"image.digest={DIGEST}", "", f":local@{DIGEST}"),
        (f"image.digest={DIGEST}", "image: {tag: ''}", f"@{DIGEST}"),
    ],
)
def test_the_image_is_named_as_it_was_given(render, option, values, ending):
    named = re.findall(r'localhost/stockade([:@][^"\\]*)', json.dumps(render("--set", option, values=values)))
    assert set(named) == {ending}


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ("image: {tag: 1.10}", "put it in quotes"),
        ("image: {tag: 2.0}", "put it in quotes"),
        ("image: {tag: 20261229}", "put it in quotes"),
        ("image: {digest: abc}", "digest"),
        ("gateway: {replicas: 0}", "replicas"),
        ("sandbox: {k8s: {runtimeClass: kata}}", "runtimeClass"),
        ("sandbox: {warmPool: [{memory: 1Gi}]}", "size"),
        ("ceilings: {memory: lots}", "memory"),
        ("signOn: {people: {issuer: 'https://login.example.com', clientId: a}}", "signOn.people.roles"),
        ("signOn: {workloads: [{name: ci, issuer: a, rules: [{subject: b, user: c}]}]}", "audience"),
        ("monitoring: {enabled: true}", "--role auditor"),
    ],
)
def test_a_wrong_value_is_refused(render, values, said):
    with pytest.raises(lab.LabError, match=said):
        render(values=values)


def test_the_monitor_reaches_each_metric_that_the_alerts_and_the_dashboard_name(render, stockade, tmp_path):
    rendered = render("--set", "monitoring.enabled=true,monitoring.tokenSecret=scraper", "--namespace=stockade")
    found = {each["kind"]: each for each in rendered if each["apiVersion"].startswith("monitoring.")}
    [dashboard] = next(each for each in rendered if each["metadata"]["name"] == "ours-dashboard")["data"].values()
    queries = [rule["expr"] for rule in found["PrometheusRule"]["spec"]["groups"][0]["rules"]]
    queries += [panel["targets"][0]["expr"] for panel in json.loads(dashboard)["panels"]]
    named = {re.search(r'(\w+)\{namespace="stockade", job="ours-server"\}', each)[1] for each in queries} - {"up"}
    [endpoint] = found["ServiceMonitor"]["spec"]["endpoints"]
    name = endpoint["tlsConfig"]["serverName"].replace("ours", "stockade")
    (roots := tmp_path / "ca.pem").write_text(stockade.secret()[endpoint["tlsConfig"]["ca"]["secret"]["key"]])
    token = stockade.json("token", "create", "prometheus", "--role", "auditor")["token"]
    route = f"{name}:8443:{stockade.pods('server')[0]['status']['podIP']}"

    curl = ["curl", "-fsS", "--cacert", roots, "--oauth2-bearer", token, "--resolve", route]
    metrics = subprocess.check_output([*curl, f"https://{name}:8443/metrics"], text=True)

    assert len(named) > 5 and named <= set(re.findall(r"# TYPE (\w+)", metrics))


def test_helm_test_runs_verify(cluster, stockade):
    said = cluster.run("helm", "test", "stockade", "--namespace=stockade", "--logs")
    cluster.kubectl("delete", "pod", "-n", "stockade", "stockade-verify")
    assert re.search("PASS +pids limit", said)


def test_verify_fails_where_the_kubelet_sets_no_limit_of_processes(cluster, stockade):
    def lift_limits():
        while not done.wait(0.1):
            for file in set(cluster.cgroup("pids").glob(pods)) - earlier:
                with suppress(OSError):
                    file.write_text("max")

    done, pods = threading.Event(), "kubepods/*/pod*/pids.max"
    earlier = set(cluster.cgroup("pids").glob(pods))
    (lifting := threading.Thread(target=lift_limits)).start()
    try:
        result = stockade("verify", "--json", timeout=150)
    finally:
        done.set()
        lifting.join()

    [failed] = [each for each in json.loads(result.stdout) if each["status"] == "fail"]
    assert (result.returncode, failed["guarantee"], "podPidsLimit" in failed["detail"]) == (1, "pids limit", True)


def test_a_server_with_the_wrong_key_refuses_to_start_and_nothing_is_lost(cluster, stockade, box):
    def restart_a_server_with(key, pod):
        cluster.kubectl("patch", "secret", "-n", "stockade", "stockade", "-p", json.dumps({"stringData": {"key": key}}))
        cluster.kubectl("delete", "pod", "-n", "stockade", pod["metadata"]["name"])

    def refusing():
        return [each for each in stockade.pods("server") if "is not the key of" in json.dumps(each["status"])]

    key = stockade.secret()["key"]
    restart_a_server_with("another" * 8, stockade.pods("server")[0])
    try:
        eventually(refusing, 60)
    finally:
        restart_a_server_with(key, max(stockade.pods("server"), key=lambda each: each["metadata"]["creationTimestamp"]))
    stockade.await_health()

    assert output(box, 'curl -fsS -H "Authorization: Bearer $TOKEN" https://api.example.com/') == "ok"
    stockade.ok("audit", "verify")


def test_another_encryption_key_in_the_values_is_refused(stockade):
    before = stockade.secret()
    with pytest.raises(lab.LabError, match="encryptionKey differs"):
        stockade.upgrade(encryptionKey="k" * 32)
    assert stockade.secret() == before
