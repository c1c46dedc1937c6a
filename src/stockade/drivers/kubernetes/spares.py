"""Which requests a pod that was made ahead can serve, and whose such a pod is. For the Kubernetes driver. No I/O."""

import dataclasses
from dataclasses import dataclass

from stockade.drivers.driver import Plan
from stockade.drivers.kubernetes.instance import PodInstance
from stockade.drivers.kubernetes.manifest import OWNER, POOL, Manifest, Object
from stockade.model.spec import WORKSPACE, SandboxSpec


def shape_of(spec: SandboxSpec) -> SandboxSpec | None:
    """What `Manifest` reads of a spec. None where the pod needs mounts or files of its own."""
    if spec.volumes or spec.writable or spec.layers or spec.workspace_paths != (WORKSPACE,):
        return None
    return SandboxSpec(spec.resources, spec.image, {name: spec.env[name] for name in spec.env.keys() & {"JAVA_HOME"}})


def pool_of(metadata: Object) -> str | None:
    """The server in whose pool a pod waits. None once it has an owner."""
    notes: dict[str, str] = metadata.get("annotations", {})
    return None if OWNER in notes else notes.get(POOL)


@dataclass(frozen=True, slots=True)
class Spare:
    """It is locked down, and nothing but the helper has run in it."""

    manifest: Manifest
    instance: PodInstance

    def was_built_for(self, plan: Plan) -> bool:
        """By the pod that the plan would get, so that an option that `shape_of` has missed is never ignored."""
        own = self.manifest.plan
        is_same_identity = (
            own.trust_bundle == plan.trust_bundle and own.proxy_password.reveal() == plan.proxy_password.reveal()
        )
        return is_same_identity and dataclasses.replace(self.manifest, plan=plan).pod() == self.manifest.pod()
