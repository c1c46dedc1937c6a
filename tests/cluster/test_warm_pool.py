"""Pods that are made ahead. It runs after `test_values.py`, and takes the install back to bare pods."""

import json

import pytest

import lab
from lab.cluster import QUOTA
from lab.sdk import output
from lab.waiting import eventually

pytestmark = pytest.mark.slow

EACH, ALL = 2, 4  # For each server, and for both.
POOL, OWNER = "stockade/made-ahead-by", "stockade/owner"


@pytest.fixture(scope="module", autouse=True)
def pool(stockade):
    stockade.upgrade(sandbox={"warmPool": [{"size": 1}, {"size": 1, "cpu": 0.5, "memory": "256Mi"}]})


@pytest.fixture
def spares(stockade):
    return stockade.await_spares(ALL)


def name_of(pod):
    return pod["metadata"]["name"]


def pod_named(stockade, name):
    selector = f"stockade/sandbox={stockade.json('sandbox', 'get', name)['id']}"
    [pod] = stockade.cluster.get("-n", stockade.sandboxes, "pods", "-l", selector)["items"]
    return pod


def test_a_waiting_pod_is_no_sandbox_and_has_no_egress_until_it_is_somebodys(
    stockade, cluster, spares, new_box, internet, token
):
    listed = {each["id"] for each in stockade.json("sandbox", "list")}
    assert listed.isdisjoint(each["metadata"]["labels"]["stockade/sandbox"] for each in spares.values())
    script = f"getent hosts api.example.com; curl -s -o /dev/null -w '%{{http_code}}' http://{lab.ORIGIN_V4}/"
    for name in spares:
        assert cluster.kubectl("exec", "-n", stockade.sandboxes, name, "--", "sh", "-c", script) == "403"
    assert (internet.connections, internet.resolver.names) == ([], set())

    box = new_box(secrets={"TOKEN@api.example.com": token})
    pod = stockade.pod_of(box)
    assert name_of(pod) in spares and pod["metadata"]["annotations"][OWNER] == box.info()["owner"]
    assert output(box, 'curl -fsS -H "Authorization: Bearer $TOKEN" https://api.example.com/') == "ok"
    assert [each.header("Authorization") for each in internet.requests] == [f"Bearer {token}"]
    assert box.exec("curl -sS https://other.example.net/").exit_code != 0
    assert {(each["host"], each["sandbox"]) for each in box.audit(denied=True)} == {("other.example.net", box.name)}
    assert token not in output(box, "env") and output(box, "hostname") == box.name
    bundles = {
        name: cluster.kubectl("exec", "-n", stockade.sandboxes, name, "--", "cat", "/etc/ssl/certs/ca-certificates.crt")
        for name in spares
    }
    assert [name for name in spares if box.info()["ca_certificate"] in bundles[name]] == [name_of(pod)]

    box.delete()
    assert cluster.get("-n", stockade.sandboxes, "pods,secrets", "-l", f"stockade/sandbox={box.id}")["items"] == []


def test_only_a_request_that_fits_gets_one(stockade, spares):
    fitting = ["--cpu", "500m", "--memory", "256Mi", "-e", "A=b", "--label", "a=b"]
    others = [["--memory", "256Mi"], ["--volume", "warm:/data"], ["--name", "warm-named"]]
    creating = [stockade.popen("sandbox", "create", *each) for each in (*others, fitting)]
    names = [each.communicate()[0].strip() for each in creating]
    pods = [pod_named(stockade, each) for each in names]
    stockade.ok("sandbox", "delete", *names)

    assert [name_of(each) in spares for each in pods] == [False] * len(others) + [True]
    assert pods[-1]["spec"]["containers"][0]["resources"]["limits"]["memory"] == "268435456"
    assert len(spares.keys() & stockade.spares().keys()) == ALL - 1


def test_requests_that_race_at_two_servers_each_get_a_pod_of_their_own_within_the_quota(stockade, spares, servers):
    token = {"STOCKADE_TOKEN": stockade.json("token", "create", "warm-racer", "--role", "user")["token"]}
    racing = [stockade.popen("sandbox", "create", env=each | token) for each in (servers * QUOTA)[:QUOTA]]
    names = [each.communicate()[0].strip() for each in racing]
    pods = [pod_named(stockade, each) for each in names]
    refused = stockade("sandbox", "create", env=token)
    stockade.ok("sandbox", "delete", *names)

    assert len(set(map(name_of, pods))) == QUOTA and sum(name_of(each) in spares for each in pods) == len(servers)
    assert {each["metadata"]["annotations"][OWNER] for each in pods} == {"warm-racer"}
    assert "STOCKADE_MAX_SANDBOXES" in refused.stderr


def test_a_server_can_set_a_waiting_pods_owner_and_change_nothing_else(stockade, cluster, spares, new_box):
    def refusal(pod, patch):
        """Not `kubectl patch`, which would first read the pod."""
        state = cluster.folder / "cluster-state"
        curl = [
            "curl",
            "-sS",
            "--cacert",
            state / "ca.crt",
            "--cert",
            state / "admin.crt",
            "--key",
            state / "admin.key",
        ]
        curl += ["-H", "Impersonate-User: system:serviceaccount:stockade:stockade-server"]
        curl += ["-XPATCH", "-H", "Content-Type: application/strategic-merge-patch+json", "-d", json.dumps(patch)]
        server = cluster.kubectl("config", "view", "-o", "jsonpath={.clusters[0].cluster.server}")
        url = f"{server}/api/v1/namespaces/{stockade.sandboxes}/pods/{pod}?dryRun=All"
        return json.loads(cluster.run(*curl, url)).get("message")

    used = name_of(stockade.pod_of(new_box()))
    waiting, owner = min(spares.keys() - {used}), {"metadata": {"annotations": {OWNER: "another"}}}

    assert refusal(waiting, owner) is None
    assert "only a pod that waits" in refusal(used, owner)
    for patch in (
        {"spec": {"initContainers": [{"name": "supervisor", "image": "busybox:local"}]}},
        {"metadata": {"labels": {"stockade/install": None}}},
        {"metadata": {"annotations": {"linkerd.io/inject": None}}},
        {"metadata": {"annotations": {"example.com/more": "x"}}},
        {"metadata": {"finalizers": ["example.com/stay"]}},
    ):
        assert "nothing of a pod but its owner" in refusal(waiting, patch)


def test_a_pod_that_ends_while_it_waits_is_replaced_and_one_that_does_not_answer_is_not_used(
    stockade, cluster, spares, new_box
):
    cluster.kubectl("delete", "pod", "-n", stockade.sandboxes, gone := min(spares), "--wait=false")
    spares = stockade.await_spares(ALL, without=[gone])
    for pod in spares.values():
        cluster.task(pod, "sandbox", "pause")

    box = new_box(allow=["api.example.com"])

    assert name_of(stockade.pod_of(box)) not in spares
    assert output(box, "curl -fsS https://api.example.com/") == "ok"
    assert f"sandbox-{box.id}" in {name.rpartition("-")[0] for name in spares}  # It had been meant to get one.
    for pod in stockade.spares().values():
        if name_of(pod) in spares:
            cluster.task(pod, "sandbox", "resume")


def test_a_server_that_was_killed_leaves_no_pod_and_takes_none_of_the_others(stockade, cluster, spares, servers):
    killed, other = stockade.pods("server")
    used = stockade.ok("sandbox", "create", env=servers[0]).strip()
    spares = stockade.await_spares(ALL)
    others = {name for name, pod in spares.items() if pod["metadata"]["annotations"][POOL] == name_of(other)}
    left = json.loads(json.dumps(spares[min(others)]).replace(name_of(other), "a-server-that-has-gone"))
    labels = left["metadata"]["labels"] | {"stockade/sandbox": "0" * 24}
    left["metadata"] = {"name": "sandbox-left", "labels": labels, "annotations": left["metadata"]["annotations"]}
    del left["spec"]["nodeName"], left["status"]
    left = json.dumps(left).replace(min(others), "sandbox-left")
    cluster.kubectl("create", "-n", stockade.sandboxes, "-f", "-", input=left)

    cluster.signal(killed, "server", "KILL")
    after = stockade.await_spares(ALL, without={"sandbox-left", *spares.keys() - others})
    stockade.await_health()

    assert len(others) == EACH and others <= after.keys()
    assert POOL in pod_named(stockade, used)["metadata"]["annotations"]
    assert stockade.ok("exec", used, "--", "echo", "here") == "here\n"
    stockade.ok("sandbox", "delete", used)


def test_an_upgrade_to_no_pool_leaves_no_pod_or_secret_but_those_in_use(stockade, cluster, spares, box):
    stockade.upgrade()

    def made_ahead():
        found = cluster.get("-n", stockade.sandboxes, "pods,secrets")["items"]
        return [name_of(each) for each in found if POOL in each["metadata"].get("annotations", {})]

    eventually(lambda: made_ahead() == [name_of(stockade.pod_of(box))] * 2)
    assert output(box, "curl -fsS https://api.example.com/") == "ok"
