"""Stands in for agent-sandbox: a CRD that takes any fields, and a pod for each object."""

import json
import threading

from lab.namespaces import LabError

GROUP = "agents.x-k8s.io"
VERSION = {"name": "v1beta1", "served": True, "storage": True}
DEFINITION = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": f"sandboxes.{GROUP}", "annotations": {"api-approved.kubernetes.io": "unapproved"}},
    "spec": {
        "group": GROUP,
        "scope": "Namespaced",
        "names": {"kind": "Sandbox", "plural": "sandboxes"},
        "versions": [
            VERSION | {"schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}}
        ],
    },
}


class SandboxController:
    def __init__(self, cluster, namespace):
        self._cluster, self._namespace = cluster, namespace

    def __enter__(self):
        self._cluster.kubectl("apply", "-f", "-", input=json.dumps(DEFINITION))
        self._cluster.kubectl("wait", "--for=condition=Established", f"crd/sandboxes.{GROUP}")
        path = f"/apis/{GROUP}/v1beta1/namespaces/{self._namespace}/sandboxes?watch=1"
        self._watch = self._cluster.popen("kubectl", "get", "--raw", path)
        self._thread = threading.Thread(target=self._follow)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._watch.kill()
        self._thread.join()
        self._watch.communicate()

    def _follow(self):
        for event in map(json.loads, self._watch.stdout):
            if event["type"] == "ADDED":
                self._make_pod(event["object"])

    def _make_pod(self, sandbox):
        name, template = sandbox["metadata"]["name"], sandbox["spec"]["podTemplate"]
        owner = {
            "apiVersion": sandbox["apiVersion"],
            "kind": "Sandbox",
            "name": name,
            "uid": sandbox["metadata"]["uid"],
        }
        metadata = template["metadata"] | {"name": name, "ownerReferences": [owner]}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}
        try:
            self._cluster.kubectl("create", "-n", self._namespace, "-f", "-", input=json.dumps(pod))
        except LabError as refusal:
            print(refusal)  # The real one logs it too, and tries again later.
