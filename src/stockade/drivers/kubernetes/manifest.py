"""Builds the Kubernetes objects of a sandbox, for the driver to create. No I/O."""

import json
import posixpath
import re
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from stockade.drivers.driver import Plan
from stockade.install import pod_files
from stockade.linux import harness
from stockade.model import limits
from stockade.model.placement import Placement
from stockade.model.secret import Secret
from stockade.model.spec import FILE_TOOLS, GID, HOME, TRUST_BUNDLE, UID, WORKSPACE

Object = dict[str, Any]

INSTALL, SANDBOX = "stockade/install", "stockade/sandbox"  # Labels.
AGENT, SIDECAR, COPIER = "sandbox", "supervisor", "writable"  # Containers.

_UNPRIVILEGED = {
    "runAsUser": UID,
    "runAsGroup": GID,
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "readOnlyRootFilesystem": True,
    "capabilities": {"drop": ["ALL"]},
}
# $0 is busybox. Each argument is a folder, and its copy goes to the mount of the same number.
_COPY = f"""n=0; for folder; do
    test -d "$folder" || test "$folder" != {WORKSPACE} || {{ n=$((n + 1)); continue; }}
    test -d "$folder" || {{ echo "--writable $folder: the image has no such folder"; exit 1; }}
    $0 cp -a "$folder/." {pod_files.STATE}/$n 2>&1 || {{ echo "--writable $folder: uid {UID} cannot read it"; exit 1; }}
    $0 find {pod_files.STATE}/$n -type d -perm -2000 -exec $0 chmod g-s {{}} +
    n=$((n + 1))
done"""


@dataclass(frozen=True, slots=True)
class GatewayContact:
    """Where the gateways' Service is, and the certificate that it shows."""

    address: str
    sidecar_port: int
    proxy_port: int
    certificate: str


@dataclass(frozen=True, slots=True)
class Source:
    """The image reference, pull policy and login with which a node gets an image."""

    name: str
    policy: str
    login: Secret | None


@dataclass(frozen=True, slots=True)
class Manifest:
    """The pod (or Sandbox object) and the secret for one start of a sandbox."""

    name: str
    plan: Plan
    placement: Placement
    gateway: GatewayContact
    source: Source
    claims: tuple[str, ...]  # One for each of the plan's volumes.

    def secret(self) -> Object:
        """The sidecar's credential, and the registry login that only the node reads."""
        logins = json.loads(self.source.login.reveal()) if self.source.login else {}
        credential = f"{self.plan.id} {self.plan.proxy_password.reveal().decode()}"
        return {
            "metadata": self._metadata(),
            "type": "kubernetes.io/dockerconfigjson",
            "immutable": True,
            "stringData": {".dockerconfigjson": json.dumps({"auths": logins}), "credential": credential},
        }

    def pod(self) -> Object:
        return {"metadata": self._metadata(), "spec": self._pod_spec()}

    def sandbox_object(self) -> Object:
        template = {"metadata": {"labels": self._metadata()["labels"]}, "spec": self._pod_spec()}
        kind = {"apiVersion": "agents.x-k8s.io/v1beta1", "kind": "Sandbox"}
        return {**kind, "metadata": self._metadata(), "spec": {"podTemplate": template}}

    def _metadata(self) -> Object:
        return {
            "name": self.name,
            "labels": {INSTALL: self.placement.install, SANDBOX: self.plan.id},
            "annotations": {"stockade/name": self.plan.name, "stockade/owner": self.plan.owner},
        }

    def _pod_spec(self) -> Object:
        spec, placement = self.plan.spec, self.placement
        shared_memory = min(limits.SHARED_MEMORY, spec.resources.memory // 2)
        return {
            **({"runtimeClassName": placement.runtime_class} if placement.runtime_class else {}),
            "hostname": re.sub("[^a-z0-9]", "-", self.plan.name.lower()).strip("-"),
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": int(limits.STOP_SECONDS),
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "dnsPolicy": "None",  # No search suffix. Any address would reach the stub.
            "dnsConfig": {"nameservers": ["127.0.0.53"], "searches": ["."]},
            "securityContext": {
                "seccompProfile": {"type": "RuntimeDefault"},
                "sysctls": [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}],
            },
            "nodeSelector": placement.node_selector,
            "tolerations": list(placement.tolerations),
            "imagePullSecrets": [{"name": each} for each in (self.name, *placement.pull_secrets)],
            "initContainers": [self._sidecar(), *([self._copier()] if self._copied() else [])],
            "containers": [self._agent()],
            "volumes": [
                {"name": "harness", "emptyDir": {}},
                {"name": "scratch", "emptyDir": {"sizeLimit": str(spec.resources.disk)}},
                {"name": "memory", "emptyDir": {"medium": "Memory", "sizeLimit": str(shared_memory)}},
                *({"name": each, "persistentVolumeClaim": {"claimName": each}} for each in dict.fromkeys(self.claims)),
            ],
        }

    def _sidecar(self) -> Object:
        folders = {f"{pod_files.SCRATCH}/{name}": mode for name, mode in self._scratch().values()}
        folders |= dict.fromkeys(self._ways_to_mounts(), 0o755)
        folders |= {f"{pod_files.VOLUMES}/{claim}/data": 0o755 for claim in self.claims}
        at_home = [claim for each, claim in zip(self.plan.spec.volumes, self.claims, strict=True) if each.path == HOME]
        home = (
            f"{pod_files.VOLUMES}/{at_home[0]}/data" if at_home else f"{pod_files.SCRATCH}/{self._scratch()[HOME][0]}"
        )
        settings = {
            "gateway": [self.gateway.address, self.gateway.sidecar_port],
            "certificate": self.gateway.certificate,
            "may_be_legacy": bool(self.placement.runtime_class),
            "folders": folders,
            "home": None if HOME in self.plan.spec.layers else home,
        }
        busybox = f"{pod_files.TOOLS}/busybox"
        await_rules = f"until test -e {pod_files.READY}; do {busybox} sleep 0.02; done"
        return {
            "name": SIDECAR,
            "image": self.placement.platform_image,
            "imagePullPolicy": self.placement.platform_pull_policy,
            "restartPolicy": "Always",
            "command": ["/opt/stockade/bin/python", "-m", "stockade.sidecar"],
            "env": [
                {"name": pod_files.SETTINGS, "value": json.dumps(settings)},
                {"name": pod_files.ADDRESSES, "valueFrom": {"fieldRef": {"fieldPath": "status.podIPs"}}},
                {"name": pod_files.CREDENTIAL, "valueFrom": {"secretKeyRef": {"name": self.name, "key": "credential"}}},
            ],
            # The kubelet starts no later container until this hook returns; a startup probe would cost a second more.
            # Invariant 1 does not rest on it: the helper that those containers run is put there after the rules.
            "lifecycle": {"postStart": {"exec": {"command": [busybox, "sh", "-c", await_rules]}}},
            "securityContext": {
                "runAsUser": 0,
                "allowPrivilegeEscalation": False,
                "readOnlyRootFilesystem": True,
                "capabilities": {"drop": ["ALL"], "add": ["NET_ADMIN", "NET_RAW", "CHOWN", "SETUID", "SETGID"]},
            },
            "resources": {"requests": {"cpu": "5m", "memory": "32Mi"}, "limits": {"memory": "512Mi"}},
            "volumeMounts": [
                {"name": "harness", "mountPath": pod_files.HARNESS},
                {"name": "scratch", "mountPath": pod_files.SCRATCH},
                *({"name": each, "mountPath": f"{pod_files.VOLUMES}/{each}"} for each in dict.fromkeys(self.claims)),
            ],
        }

    def _ways_to_mounts(self) -> list[str]:
        """The folders between one of the agent's and a mount inside it. The runtime would make them root's."""
        return sorted(
            f"{pod_files.SCRATCH}/{name}/{folder.relative_to(top)}"
            for top, (name, _) in self._scratch().items()
            for place in self.plan.spec.writable_places
            for folder in PurePosixPath(place).parents
            if PurePosixPath(top) in folder.parents
        )

    def _copied(self) -> tuple[str, ...]:
        """The image's /workspace is looked for only where there is a sign of one: the copier delays a pod's start."""
        spec = self.plan.spec
        is_taken = WORKSPACE in (*spec.writable, *(each.path for each in spec.volumes))
        copied = (*spec.writable, WORKSPACE) if spec.image.names_workspace and not is_taken else spec.writable
        return tuple(path for path in copied if path not in spec.layers)

    def _copier(self) -> Object:
        writable, scratch = self._copied(), self._scratch()
        places = {pod_files.STATE: "state"} | {
            f"{pod_files.STATE}/{at}": scratch[path][0] for at, path in enumerate(writable)
        }
        return {
            **self._in_the_image(COPIER),
            "command": [each.replace("$", "$$") for each in (FILE_TOOLS, "sh", "-c", _COPY, FILE_TOOLS, *writable)],
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": [
                {"name": "harness", "mountPath": pod_files.OWN, "readOnly": True},
                *({"name": "scratch", "mountPath": path, "subPath": name} for path, name in places.items()),
            ],
        }

    def _agent(self) -> Object:
        spec = self.plan.spec
        files = {name: name for name in ("/etc/passwd", "/etc/group", harness.CERTIFICATES)}
        files |= dict.fromkeys((*harness.RED_HAT_BUNDLES, *harness.P11_KIT_ANCHORS), TRUST_BUNDLE)
        if java_home := spec.env.get("JAVA_HOME") or spec.image.env.get("JAVA_HOME"):
            files[posixpath.join("/", java_home, "lib/security/cacerts")] = harness.JAVA_STORE
        mounts: dict[str, Object] = {
            pod_files.OWN: {"name": "harness", "readOnly": True},
            "/dev/shm": {"name": "memory"},
            **{path: {"name": "harness", "subPath": name[1:], "readOnly": True} for path, name in files.items()},
            **{path: {"name": "scratch", "subPath": name} for path, (name, _) in self._scratch().items()},
            **{
                each.path: {"name": claim, "subPath": "data"}
                for each, claim in zip(spec.volumes, self.claims, strict=True)
            },
        }
        for other in spec.workspace_paths[1:]:  # What is mounted in the workspace shows at its second path too.
            inner = [path for path in mounts if path.startswith(f"{WORKSPACE}/")]
            mounts |= {other + path.removeprefix(WORKSPACE): mounts[path] for path in inner}
        return {
            **self._in_the_image(AGENT),
            "command": [pod_files.HELPER, "init"],
            "volumeMounts": [{"mountPath": path, **mounts[path]} for path in sorted(mounts)],
        }

    def _in_the_image(self, name: str) -> Object:
        resources = self.plan.spec.resources
        most = {"cpu": resources.millicpu, "memory": resources.memory}
        usual = {"cpu": self.placement.requested_millicpu, "memory": self.placement.requested_memory}
        least = {kind: min(most[kind], usual[kind]) for kind in most}
        return {
            "name": name,
            "image": self.source.name,
            "imagePullPolicy": self.source.policy,
            "securityContext": _UNPRIVILEGED,
            # Anyone may write this file, and no limit covers it, so it lies where the agent cannot go.
            "terminationMessagePath": f"{pod_files.CLOSED}/last-words",
            "resources": {
                kind: {"cpu": f"{amounts['cpu']}m", "memory": str(amounts["memory"])}
                for kind, amounts in (("limits", most), ("requests", least))
            },
        }

    def _scratch(self) -> dict[str, tuple[str, int]]:
        """The name and mode of each folder that ends with the pod, by its path."""
        usual = {"/tmp": ("tmp", 0o1777), HOME: ("home", 0o700)}
        usual |= dict.fromkeys(self.plan.spec.workspace_paths, ("workspace", 0o755))
        writable = (*self.plan.spec.writable, *(path for path in self.plan.spec.layers if path not in usual))
        copies = {path: (f"writable-{at}", 0o755) for at, path in enumerate(writable)}
        return {**usual, **copies, pod_files.STATE: ("state", 0o700)}
