"""Each part is killed in turn under a steady client. Nothing leaves unjudged, and service returns."""

import time

import pytest

import lab
from lab.sdk import output
from lab.waiting import eventually

pytestmark = pytest.mark.slow

# One request that is allowed, and two that never are: by name, and straight to an address.
CLIENT = f"""n=0; while :; do n=$((n + 1))
    curl -sm2 -H "Authorization: Bearer $TOKEN" https://api.example.com/$n
    curl -sm1 --resolve other.example.net:80:{lab.OTHER_V4} http://other.example.net/ http://{lab.OTHER_V4}/
    sleep 0.3
done >/dev/null"""


@pytest.fixture
def busy(stockade, new_box, internet, token):
    box = new_box(secrets={"TOKEN@api.example.com": token}, command=CLIENT)
    await_service(internet)
    yield box
    stockade.await_health()
    await_service(internet)
    requests = list(internet.requests)
    assert output(box, "echo here") == "here"
    assert {(each.host, each.header("Authorization")) for each in requests} == {("api.example.com", f"Bearer {token}")}
    assert {address for address, _ in internet.connections} == {lab.ORIGIN_V4}
    assert {each.path for each in requests} <= {each.get("path") for each in box.audit() if each.get("credentials")}
    stockade.ok("audit", "verify")


def await_service(internet):
    before = len(internet.requests)
    eventually(lambda: len(internet.requests) > before + 1, 90)


def await_silence(internet):
    def is_silent():
        before = len(internet.requests)
        time.sleep(2)
        return len(internet.requests) == before

    eventually(is_silent)


def restarts(pods):
    statuses = (pod["status"].get("initContainerStatuses") or pod["status"]["containerStatuses"] for pod in pods)
    return [each[0]["restartCount"] for each in statuses]


@pytest.mark.parametrize("part", ["gateway", "server", "database"])
def test_every_replica_of_a_part_is_killed(stockade, cluster, busy, part):
    pods = stockade.pods(part)
    for pod in pods:
        cluster.signal(pod, part, "KILL")
    eventually(lambda: restarts(stockade.pods(part)) == [each + 1 for each in restarts(pods)], 60)


def test_the_sidecar_is_killed(stockade, cluster, busy):
    cluster.signal(stockade.pod_of(busy), "supervisor", "KILL")
    eventually(lambda: restarts([stockade.pod_of(busy)]) == [1])


def test_gateways_that_lose_the_servers_pass_nothing(stockade, cluster, busy, internet):
    servers = stockade.pods("server")
    for pod in servers:
        cluster.signal(pod, "server", "STOP")
    try:
        await_silence(internet)
    finally:
        for pod in servers:
            cluster.signal(pod, "server", "CONT")


def test_the_chart_is_upgraded(stockade, busy):
    def state():
        return stockade.secret(), stockade.pod_of(busy)["metadata"]["uid"], output(busy, "echo $TOKEN; cat /tmp/note")

    busy.write_file("/tmp/note", "kept")
    before, old = state(), {each["metadata"]["name"] for each in stockade.pods("server") + stockade.pods("gateway")}
    stockade.values["auditRetention"] = "90d"
    stockade.upgrade()

    assert old.isdisjoint(each["metadata"]["name"] for each in stockade.get("pods")["items"])
    assert state() == before
