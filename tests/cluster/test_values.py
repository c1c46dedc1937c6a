"""One upgrade sets many values, since each takes a roll-out. Sandboxes then run as they would under gVisor's class:
on a node whose kernel has no nf_tables, so that the boundary's own tests meet the rules for legacy iptables.
"""

import subprocess

import pytest
from boundary.conftest import box, policy_file  # noqa: F401
from boundary.test_destination import *  # noqa: F403
from boundary.test_lockdown import *  # noqa: F403
from boundary.test_names import *  # noqa: F403

from lab.box import Box
from lab.sandbox_controller import SandboxController

pytestmark = pytest.mark.slow

VALUES = {
    "ceilings": {"memory": "3G"},
    "snapshots": {"space": "12Mi", "spacePerUser": "5Mi"},
    "ceilingPolicy": 'rules: [{deny: forbidden.example.com}, {allow: ["*", "0.0.0.0/0", "::/0"]}]',
    "sandbox": {
        "permittedImages": ["registry.example.com/agents/*"],
        "k8s": {"runtimeClassName": "runc-alt", "agentSandbox": True},
    },
}


@pytest.fixture(scope="module", autouse=True)
def controller(cluster, stockade):
    with SandboxController(cluster, stockade.sandboxes) as running, cluster.without_nf_tables():
        stockade.upgrade(**VALUES)
        stockade.await_health()
        yield running


@pytest.fixture(scope="module")
def session_box(stockade, controller, policy_file):  # noqa: F811
    with Box(stockade, "--policy", policy_file) as made:
        yield made


def test_each_sandbox_is_a_sandbox_object_under_the_runtime_class(stockade, cluster, new_box):
    made = new_box()
    selector = ["-n", stockade.sandboxes, "-l", f"stockade/sandbox={made.id}"]
    [found], pod = cluster.get("sandboxes", *selector)["items"], stockade.pod_of(made)

    assert pod["metadata"]["ownerReferences"][0]["uid"] == found["metadata"]["uid"]
    assert cluster.handler_of(pod) == "runc-alt"
    made.delete()
    assert cluster.get("sandboxes,pods", *selector)["items"] == []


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


@pytest.mark.parametrize("wrong", ["gateway.replicas=0", "sandbox.k8s.runtimeClass=kata", "ceilings.memory=lots"])
def test_the_schema_refuses_a_wrong_value(cluster, wrong):
    done = subprocess.run(["helm", "template", cluster.CHART, "--set", wrong], env=cluster.env, capture_output=True)
    assert done.returncode != 0
    assert wrong.partition("=")[0].rpartition(".")[2].encode() in done.stderr
