"""Builds the Kubernetes objects of a sandbox, for the driver to create. No I/O.

The chart's `admission-policy.yaml` admits only this shape. No emptyDir is mounted by `subPath`: under Kata and GKE's
gVisor its content lies in the guest, and the node would look for that path in an empty folder of its own.
"""

import base64
import json
import posixpath
import re
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from stockade.drivers.driver import Plan
from stockade.install import pod_files
from stockade.linux import harness, trust_stores
from stockade.model import limits
from stockade.model.placement import Placement
from stockade.model.secret import Secret
from stockade.model.spec import FILE_TOOLS, GID, HOME, UID, WORKSPACE

Object = dict[str, Any]

INSTALL, SANDBOX = "stockade/install", "stockade/sandbox"  # Labels.
OWNER, POOL = "stockade/owner", "stockade/made-ahead-by"  # Annotations. A spare gets the first when it is taken.
AGENT, SIDECAR, COPIER = "sandbox", "supervisor", "writable"  # Containers.

# A mesh's proxy would put rules of its own in the pod, and be a way out of it.
_NO_MESH_LABELS = {
    "sidecar.istio.io/inject": "false",
    "istio.io/dataplane-mode": "none",
    "kuma.io/sidecar-injection": "disabled",
}
_NO_MESH_ANNOTATIONS = {"linkerd.io/inject": "disabled", "consul.hashicorp.com/connect-inject": "false"}
_FILLED = {"harness": pod_files.HARNESS, "certificates": pod_files.CERTIFICATES, "anchors": pod_files.ANCHORS}
_FILLED_BYTES = 8 * limits.MIB  # Those three hold about 4 MiB, which should not count against --disk.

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
    pool: str | None = None  # The server that makes it ahead of a request.

    def secret(self) -> Object:
        """The sidecar's credential, the registry login that only the node reads, and the agent's single files."""
        logins = json.loads(self.source.login.reveal()) if self.source.login else {}
        files = {posixpath.basename(path): text.encode() for path, text in harness.ACCOUNTS.items()}
        if "cacerts" in self._single_files().values():
            files["cacerts"] = trust_stores.java_store(trust_stores.certificates(self.plan.trust_bundle))
        credential = f"{self.plan.id} {self.plan.proxy_password.reveal().decode()}"
        return {
            "metadata": self._metadata(),
            "type": "kubernetes.io/dockerconfigjson",
            "immutable": True,
            "stringData": {".dockerconfigjson": json.dumps({"auths": logins}), "credential": credential},
            "data": {name: base64.b64encode(content).decode() for name, content in files.items()},
        }

    def pod(self) -> Object:
        return {"metadata": {"name": self.name, **self._pod_metadata()}, "spec": self._pod_spec()}

    def sandbox_object(self) -> Object:
        template = {"metadata": self._pod_metadata(), "spec": self._pod_spec()}
        kind = {"apiVersion": "agents.x-k8s.io/v1beta1", "kind": "Sandbox"}
        return {**kind, "metadata": self._metadata(), "spec": {"podTemplate": template}}

    def _metadata(self) -> Object:
        whose = {POOL: self.pool} if self.pool else {OWNER: self.plan.owner}
        return {
            "name": self.name,
            "labels": {INSTALL: self.placement.install, SANDBOX: self.plan.id},
            "annotations": {"stockade/name": self.plan.name, **whose},
        }

    def _pod_metadata(self) -> Object:
        own, placement = self._metadata(), self.placement
        return {
            "labels": placement.labels | _NO_MESH_LABELS | own["labels"],
            "annotations": placement.annotations | _NO_MESH_ANNOTATIONS | own["annotations"],
        }

    def _pod_spec(self) -> Object:
        spec, placement = self.plan.spec, self.placement
        items = [{"key": name, "path": name} for name in self._single_files().values()]
        shared_memory = min(limits.SHARED_MEMORY, spec.resources.memory // 2)
        return {
            **({"runtimeClassName": placement.runtime_class} if placement.runtime_class else {}),
            "hostname": re.sub("[^a-z0-9]", "-", self.plan.name.lower()).strip("-"),
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": int(limits.STOP_SECONDS),
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "dnsPolicy": "None",  # No search suffix. Any address would reach the stub.
            "dnsConfig": {"nameservers": ["127.0.0.53"]},
            "securityContext": {
                "seccompProfile": {"type": "RuntimeDefault"},
                "sysctls": [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}],
            },
            "nodeSelector": placement.node_selector,
            "tolerations": list(placement.tolerations),
            "affinity": placement.affinity,
            "topologySpreadConstraints": list(placement.topology_spread),
            **({"priorityClassName": placement.priority_class} if placement.priority_class else {}),
            "imagePullSecrets": [{"name": each} for each in (self.name, *placement.pull_secrets)],
            "initContainers": [self._sidecar(), *([self._copier()] if self._copied() else [])],
            "containers": [self._agent()],
            "volumes": [
                *({"name": name, "emptyDir": {}} for name in _FILLED),
                *({"name": name, "emptyDir": {"sizeLimit": str(spec.resources.disk)}} for name in self._modes()),
                {"name": "files", "secret": {"secretName": self.name, "items": items}},
                {"name": "memory", "emptyDir": {"medium": "Memory", "sizeLimit": str(shared_memory)}},
                *({"name": each, "persistentVolumeClaim": {"claimName": each}} for each in dict.fromkeys(self.claims)),
            ],
        }

    def _sidecar(self) -> Object:
        folders = {f"{pod_files.SCRATCH}/{name}": mode for name, mode in self._modes().items()}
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
            "resources": {
                "requests": {"cpu": "5m", "memory": "32Mi", "ephemeral-storage": "0"},
                "limits": {"memory": "512Mi", "ephemeral-storage": str(_FILLED_BYTES)},
            },
            "volumeMounts": [
                *({"name": name, "mountPath": path} for name, path in _FILLED.items()),
                *({"name": name, "mountPath": f"{pod_files.SCRATCH}/{name}"} for name in self._modes()),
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
        places = {pod_files.STATE: scratch[pod_files.STATE][0]} | {
            f"{pod_files.STATE}/{at}": scratch[path][0] for at, path in enumerate(writable)
        }
        return {
            **self._in_the_image(COPIER),
            "command": [each.replace("$", "$$") for each in (FILE_TOOLS, "sh", "-c", _COPY, FILE_TOOLS, *writable)],
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": [
                {"name": "harness", "mountPath": pod_files.OWN, "readOnly": True},
                *({"name": name, "mountPath": path} for path, name in places.items()),
            ],
        }

    def _agent(self) -> Object:
        spec = self.plan.spec
        folders = dict.fromkeys(
            (harness.CERTIFICATES, *map(posixpath.dirname, harness.RED_HAT_BUNDLES)), "certificates"
        )
        folders |= dict.fromkeys(map(posixpath.dirname, harness.P11_KIT_ANCHORS), "anchors")
        mounts: dict[str, Object] = {
            pod_files.OWN: {"name": "harness", "readOnly": True},
            "/dev/shm": {"name": "memory"},
            **{path: {"name": name, "readOnly": True} for path, name in folders.items()},
            **{
                path: {"name": "files", "subPath": name, "readOnly": True}
                for path, name in self._single_files().items()
            },
            **{path: {"name": name} for path, (name, _) in self._scratch().items()},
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
                kind: {"cpu": f"{amounts['cpu']}m", "memory": str(amounts["memory"]), "ephemeral-storage": str(disk)}
                # The kubelet holds the sum of a pod's emptyDirs to this limit.
                for kind, amounts, disk in (("limits", most, resources.disk), ("requests", least, 0))
            },
        }

    def _single_files(self) -> dict[str, str]:
        """The secret's keys, by path: files whose folder is the image's, and must stay in sight."""
        spec, paths = self.plan.spec, list(harness.ACCOUNTS)
        if java_home := spec.env.get("JAVA_HOME") or spec.image.env.get("JAVA_HOME"):
            store = posixpath.normpath(f"/{java_home.lstrip('/')}/lib/security/cacerts")
            own = (*self._scratch(), *(each.path for each in spec.volumes))
            if not any(store.startswith(f"{each}/") for each in own if each not in spec.writable):
                paths.append(store)
        return {path: posixpath.basename(path) for path in paths}

    def _modes(self) -> dict[str, int]:
        return dict(self._scratch().values())

    def _scratch(self) -> dict[str, tuple[str, int]]:
        """The volume and mode of each folder that ends with the pod, by its path."""
        usual = {"/tmp": ("scratch-tmp", 0o1777), HOME: ("scratch-home", 0o700)}
        usual |= dict.fromkeys(self.plan.spec.workspace_paths, ("scratch-workspace", 0o755))
        writable = (*self.plan.spec.writable, *(path for path in self.plan.spec.layers if path not in usual))
        copies = {path: (f"scratch-{at}", 0o755) for at, path in enumerate(writable)}
        return {**usual, **copies, pod_files.STATE: ("scratch-state", 0o700)}
