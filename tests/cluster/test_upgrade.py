import pytest

from lab.sdk import output

pytestmark = pytest.mark.slow

IMAGE = "localhost/stockade"


def test_a_running_sandbox_and_the_secrets_outlast_an_upgrade_whose_values_apply_to_new_ones(stockade, busy):
    def state():
        return stockade.secret(), stockade.pod_of(busy)["metadata"]["uid"], output(busy, "echo $TOKEN; cat /tmp/note")

    busy.write_file("/tmp/note", "kept")
    before, old = state(), {each["metadata"]["name"] for each in stockade.pods("server") + stockade.pods("gateway")}
    stockade.cluster.script("run", "ctr", "-n", "k8s.io", "images", "tag", f"{IMAGE}:local", f"{IMAGE}:next")
    stockade.upgrade(image={"tag": "next"}, sandbox={"k8s": {"runtimeClassName": "absent"}})
    stockade.await_health()

    assert old.isdisjoint(each["metadata"]["name"] for each in stockade.get("pods")["items"])
    assert state() == before
    assert "the cluster has no runtime class absent" in stockade("sandbox", "create").stderr
