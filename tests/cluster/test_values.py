"""One upgrade sets many values, since each takes a roll-out. Sandboxes then run as they would under gVisor's class:
on a node whose kernel has no nf_tables, so that the boundary's own tests meet the rules for legacy iptables.
"""

import pytest
from boundary.conftest import box, policy_file  # noqa: F401
from boundary.test_destination import *  # noqa: F403
from boundary.test_lockdown import *  # noqa: F403
from boundary.test_names import *  # noqa: F403
from cluster.test_pod import test_no_connection_from_outside_reaches_the_agent  # noqa: F401

from lab.box import Box
from lab.sandbox_controller import SandboxController

pytestmark = pytest.mark.slow

LINUX = {"matchExpressions": [{"key": "kubernetes.io/os", "operator": "In", "values": ["linux"]}]}
PLACEMENT = {
    "nodeSelector": {"kubernetes.io/os": "linux"},
    "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [LINUX]}}},
    "topologySpreadConstraints": [{"maxSkew": 2, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}],
    "priorityClassName": "agents",
}
EACH_PART = PLACEMENT | {
    "tolerations": [{"key": "agents", "operator": "Exists"}],
    "podLabels": {"team": "agents"},
    "podAnnotations": {"example.com/cost": "42"},
    "pullSecrets": ["mirror"],
}
VALUES = {
    "ceilings": {"memory": "3G"},
    "snapshots": {"space": "12Mi", "spacePerUser": "5Mi"},
    "ceilingPolicy": 'rules: [{deny: forbidden.example.com}, {allow: ["*", "0.0.0.0/0", "::/0"]}]',
    "sandbox": {
        "warmPool": [{"size": 1, "disk": "777Mi"}],
        "permittedImages": ["registry.example.com/agents/*"],
        "k8s": {"runtimeClassName": "runc-alt", "agentSandbox": True, **EACH_PART},
    },
    **{part: EACH_PART | {"extraEnv": [{"name": "TEAM", "value": "agents"}]} for part in ("server", "gateway", "jobs")},
    "ingress": {"host": "stockade.example.org"},
}


@pytest.fixture(scope="module", autouse=True)
def controller(cluster, stockade):
    cluster.kubectl("create", "priorityclass", "agents", "--value=10")
    with SandboxController(cluster, stockade.sandboxes) as running, cluster.without_nf_tables():
        stockade.upgrade(**VALUES)
        stockade.await_health()
        yield running


@pytest.fixture(scope="module")
def session_box(stockade, controller, policy_file):  # noqa: F811
    with Box(stockade, "--policy", policy_file) as made:
        yield made


@pytest.mark.parametrize("disk", [None, "777Mi"], ids=["ordinary", "warm"])
def test_each_sandbox_is_a_sandbox_object_under_the_runtime_class(stockade, cluster, new_box, disk):
    spares = stockade.await_spares(2)
    made = new_box(disk=disk)
    selector = ["-n", stockade.sandboxes, "-l", f"stockade/sandbox={made.id}"]
    [found], pod = cluster.get("sandboxes", *selector)["items"], stockade.pod_of(made)

    assert pod["metadata"]["ownerReferences"][0]["uid"] == found["metadata"]["uid"]
    assert cluster.handler_of(pod) == "runc-alt"
    assert (pod["metadata"]["name"] in spares) == (disk is not None)
    made.delete()
    assert cluster.get("sandboxes,pods", *selector)["items"] == []


def test_each_part_and_each_sandbox_is_placed_and_labelled_as_the_values_say(stockade, new_box):
    parts = stockade.pods("server") + stockade.pods("gateway")
    for pod in (*parts, stockade.pod_of(new_box())):
        spec, metadata = pod["spec"], pod["metadata"]
        assert {name: spec[name] for name in PLACEMENT} == PLACEMENT
        assert EACH_PART["tolerations"][0] in spec["tolerations"] and {"name": "mirror"} in spec["imagePullSecrets"]
        assert (metadata["labels"]["team"], metadata["annotations"]["example.com/cost"]) == ("agents", "42")
    assert all({"name": "TEAM", "value": "agents"} in each["spec"]["containers"][0]["env"] for each in parts)


def test_the_ingress_leads_to_servers_whose_certificate_has_its_name(stockade, internet):
    [rule] = stockade.get("ingress", "stockade")["spec"]["rules"]
    service = stockade.get("service", rule["http"]["paths"][0]["backend"]["service"]["name"])
    internet.resolver.set(rule["host"], service["spec"]["clusterIP"])
    stockade.ok("server", "status", env={"STOCKADE_SERVER": "https://stockade.example.org:8443"})


def test_no_request_overrides_the_runtime_class(stockade):
    assert "runtimeClassName" in stockade("sandbox", "create", "--runtime", "gvisor").stderr


def test_values_bound_a_users_snapshots_and_everyones(stockade):
    user = {"STOCKADE_TOKEN": stockade.json("token", "create", "collector")["token"]}
    name = stockade.ok("sandbox", "create", env=user).strip()
    stockade.ok("exec", name, "--", "sh", "-c", "head -c 4500K /dev/zero >file")
    stockade.ok("sandbox", "snapshot", name, "first", env=user)
    assert "STOCKADE_MAX_SNAPSHOT_SPACE" in stockade("sandbox", "fork", name, env=user).stderr
    stockade.ok("sandbox", "snapshot", name, "second")
    assert "snapshots.space" in stockade("sandbox", "snapshot", name, "third").stderr
    stockade.ok("snapshot", "delete", "first", env=user)
    stockade.ok("sandbox", "snapshot", name, "third")
    stockade.ok("snapshot", "delete", "second", "third", env=user)
    stockade.ok("sandbox", "delete", name)


def test_values_set_the_ceilings_and_the_permitted_images(stockade, box):  # noqa: F811
    assert "3G" in stockade("sandbox", "create", "--memory", "4G").stderr.replace(" ", "").replace("iB", "")
    assert "registry.example.com/agents/*" in stockade("sandbox", "create", "--image", "busybox:local").stderr
    assert box.curl("https://forbidden.example.com/").returncode != 0
    assert box.curl("https://api.example.com/").stdout == "ok\n"
