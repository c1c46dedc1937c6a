"""A server's account can make a sandbox's pod, and nothing that would give it a node. Every attempt is a dry run."""

import copy
import json

import pytest

import lab
from lab import sdk

pytestmark = pytest.mark.slow

AGENT, SIDECAR = "spec containers 0", "spec initContainers 0"
ANOTHERS = [{"name": "STOCKADE_CREDENTIAL", "valueFrom": {"secretKeyRef": {"name": "mirror", "key": "login"}}}]
# What is set, to what, and a word of the refusal.
CHANGES = [
    (f"{AGENT} securityContext", {"privileged": True}, "not privileged"),
    (f"{SIDECAR} securityContext", {"privileged": True}, "not privileged"),
    (f"{AGENT} securityContext seccompProfile", {"type": "Unconfined"}, "not privileged"),
    (f"{AGENT} securityContext allowPrivilegeEscalation", True, "not privileged"),
    (f"{AGENT} securityContext runAsUser", 0, "uid 1000"),
    (f"{AGENT} securityContext capabilities add", ["NET_ADMIN"], "no capability"),
    (f"{AGENT} ports", [{"containerPort": 80, "hostPort": 80}], "no port"),
    (f"{AGENT} livenessProbe", {"httpGet": {"host": "example.com", "port": 80}}, "probe"),
    (f"{AGENT} env", ANOTHERS, "no other secret"),
    (f"{AGENT} name", "other", "one agent's container"),
    (f"{SIDECAR} securityContext capabilities add", ["SYS_ADMIN"], "five capabilities"),
    (f"{SIDECAR} image", "localhost/stockade-other:local", "own program"),
    (f"{SIDECAR} command", ["sh"], "own program"),
    (f"{SIDECAR} env", [{"name": "PYTHONPATH", "value": "/pod/harness"}], "own program"),
    (f"{SIDECAR} lifecycle postStart exec command", ["sh"], "own program"),
    (f"{SIDECAR} volumeMounts 0 mountPath", "/pod/../opt", "own program"),
    ("spec volumes 0", {"name": "harness", "hostPath": {"path": "/"}}, "emptyDirs"),
    ("spec volumes 0", {"name": "harness", "secret": {"secretName": "mirror"}}, "emptyDirs"),
    ("spec volumes 0", {"name": "harness", "persistentVolumeClaim": {"claimName": "other"}}, "emptyDirs"),
    ("spec hostPID", True, "no namespace"),
    ("spec shareProcessNamespace", True, "no namespace"),
    ("spec automountServiceAccountToken", True, "token"),
    ("spec nodeName", "stockade", "scheduler"),
    ("spec runtimeClassName", "runc-alt", "runtime class"),
    ("spec priorityClassName", "system-node-critical", "priority class"),
    ("spec securityContext seccompProfile", {"type": "Unconfined"}, "seccomp"),
    ("spec securityContext supplementalGroups", [0], "seccomp"),
    ("metadata labels", {}, "label"),
    ("metadata annotations", {"io.katacontainers.config.hypervisor.path": "/bin/sh"}, "annotation"),
]


@pytest.fixture(scope="module")
def refusal(cluster, stockade):
    def of(verb, *arguments, input=None):
        as_a_server = "--as=system:serviceaccount:stockade:stockade-server", "-n", stockade.sandboxes
        try:
            cluster.kubectl(verb, *as_a_server, *arguments, input=input and json.dumps(input))
        except lab.LabError as error:
            return str(error).partition("\n")[2]

    return of


@pytest.fixture(scope="module")
def running(stockade):
    box = sdk.create(stockade)
    yield stockade.pod_of(box)
    box.delete()


@pytest.fixture
def pod(running):
    """As the server asked for it, under another name."""
    name, spec = running["metadata"]["name"], copy.deepcopy(running["spec"])
    del spec["nodeName"], spec["priority"], spec["preemptionPolicy"]
    metadata = {"name": name, "labels": running["metadata"]["labels"]}
    asked = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
    return json.loads(json.dumps(asked).replace(name, "sandbox-copy"))


def created(refusal, wanted):
    return refusal("create", "--dry-run=server", "--validate=false", "-f", "-", input=wanted)


def test_a_sandboxs_own_shape_is_admitted(refusal, pod):
    assert created(refusal, pod) is None


@pytest.mark.parametrize(("path", "value", "said"), CHANGES, ids=[each[0] for each in CHANGES])
def test_any_other_shape_is_refused(refusal, pod, path, value, said):
    *steps, last = (int(each) if each.isdigit() else each for each in path.split())
    place = pod
    for step in steps:
        place = place[step]
    place[last] = value

    assert said in created(refusal, pod).partition("denied request")[2]


def test_the_nodes_network_is_refused(refusal, pod):
    pod["spec"] |= {"hostNetwork": True, "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}}}
    assert "no namespace" in created(refusal, pod)


def test_a_server_runs_commands_in_the_agents_container_alone(cluster, stockade, running):
    def run_in(container):
        as_a_server = "--as=system:serviceaccount:stockade:stockade-server"
        # Not `kubectl exec`, which would first read the pod.
        path = f"/api/v1/namespaces/{stockade.sandboxes}/pods/{running['metadata']['name']}/exec"
        with pytest.raises(lab.LabError) as error:
            cluster.kubectl("get", as_a_server, "--raw", f"{path}?container={container}&command=true&stdout=1")
        return str(error.value)

    assert "only in an agent's container" in run_in("supervisor")
    assert "Upgrade request required" in run_in("sandbox")


def test_a_server_gets_no_accounts_token_and_no_volume_of_anothers(refusal):
    metadata = {"name": "volume-x", "annotations": {"kubernetes.io/service-account.name": "default"}}
    token = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": "kubernetes.io/service-account-token"}
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}

    assert "fill with a token" in created(refusal, token)
    assert created(refusal, claim) is None
    assert "does not pick" in created(refusal, claim | {"spec": spec | {"volumeName": "local-1"}})
