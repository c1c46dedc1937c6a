"""With the chart's defaults, no rule leads a sandbox to a node or to the API server."""

import json

import pytest

import lab
from lab.sdk import output
from lab.waiting import eventually
from stockade.drivers.kubernetes.cluster_addresses import of_node

pytestmark = pytest.mark.slow

BRIDGE = "10.244.0.1", "[fd00:244::1]"  # The node's too, though its status does not say so.


@pytest.fixture(scope="module")
def open_policy(tmp_path_factory):
    (file := tmp_path_factory.mktemp("open") / "policy.yaml").write_text(
        'rules: [{allow: ["*", "0.0.0.0/0", "::/0"], transport: direct}]'
    )
    return file


def test_the_api_server_and_the_kubelet_are_refused_at_each_of_their_addresses(new_box, open_policy, internet):
    box = new_box(policy=open_policy)
    places = ["kubernetes.default.svc.cluster.local", "10.96.0.1", f"{lab.HOST_V4}:6443"]
    places += [f"{each}:10250" for each in (lab.HOST_V4, f"[{lab.HOST_V6}]", *BRIDGE)]

    curl = "curl -gskm9 -o/dev/null -w '%{http_code} ' https://$each/"
    script = f"set -f; for each in {' '.join(places)} api.example.com; do {curl}; done"

    assert output(box, script).split() == ["000"] * len(places) + ["200"]
    refused = {each["host"] for each in box.audit(denied=True) if each["reason"] == "address-guard"}
    assert refused == {(each.rpartition(":")[0] or each).strip("[]") for each in places}


def test_the_guard_follows_nodes_as_they_come_and_go(cluster, new_box, open_policy, internet):
    box = new_box(policy=open_policy)
    addresses = [{"type": "ExternalIP", "address": lab.ORIGIN_V4}, {"type": "Hostname", "address": "second"}]
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "second"}, "status": {"addresses": addresses}}

    def answer():
        return output(box, f"curl -si http://{lab.ORIGIN_V4}/")

    assert answer().endswith("ok")
    cluster.kubectl("create", "-f", "-", input=json.dumps(node))
    try:
        eventually(lambda: "address-guard" in answer())
    finally:
        cluster.kubectl("delete", "node", "second")
    eventually(lambda: answer().endswith("ok"))


def test_a_nodes_tunnels_are_read_from_its_network_plugins_notes():
    notes = {
        "projectcalico.org/IPv4Address": "192.0.2.1/24",
        "projectcalico.org/IPv4VXLANTunnelAddr": "192.0.2.2",
        "network.cilium.io/ipv4-cilium-host": "192.0.2.3",
        "example.com/database": "192.0.2.4",
    }
    assert list(of_node({"metadata": {"annotations": notes}})) == ["192.0.2.1", "192.0.2.2", "192.0.2.3"]
