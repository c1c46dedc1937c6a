"""Each part is killed in turn under a steady client. Nothing leaves unjudged, and service returns."""

import time

import pytest

from lab.waiting import eventually

pytestmark = pytest.mark.slow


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
