"""The Kubernetes driver: a pod for each start of a sandbox."""

import asyncio
import contextlib
import dataclasses
import functools
import logging
import os
import time
from collections.abc import Awaitable, Callable, Iterator

from stockade.concurrency.tasks import race
from stockade.drivers.driver import Plan, Volume
from stockade.drivers.kubernetes import causes, spares
from stockade.drivers.kubernetes.api import Api, Refused
from stockade.drivers.kubernetes.images import ClusterImages, SealedValues
from stockade.drivers.kubernetes.instance import PodInstance
from stockade.drivers.kubernetes.manifest import INSTALL, OWNER, SANDBOX, GatewayContact, Manifest, Object
from stockade.drivers.kubernetes.pods import Pods
from stockade.drivers.kubernetes.snapshots import ClusterSnapshots
from stockade.drivers.kubernetes.volumes import Claims
from stockade.model import limits
from stockade.model.errors import InvalidInput, SandboxFailed, StockadeError, Unavailable
from stockade.model.options import DriverKind
from stockade.model.placement import Placement
from stockade.model.spec import HOST_IMAGE, SandboxSpec

log = logging.getLogger(__name__)

_LOOK_SECONDS = 1.0
_ADOPTED_AT_ONCE = 32


@dataclasses.dataclass(frozen=True, slots=True)
class Servers:
    """The ids of the install's servers, by which a spare of another's is told from one that a dead server has left."""

    own: str
    alive: Callable[[], set[str]]  # It blocks.


class KubernetesDriver:
    """The `Driver` and `PoolBuilder` on a cluster. It creates and deletes each sandbox's pod, secret and claims."""

    kind: DriverKind = "kubernetes"

    def __init__(
        self,
        api: Api,
        placement: Placement,
        gateway: GatewayContact,
        sealed_values: SealedValues,
        snapshots: ClusterSnapshots,
        revoke: Callable[[str], Awaitable[None]],
        servers: Servers,
    ) -> None:
        """`revoke` ends a sandbox's egress."""
        self._api, self._placement, self._gateway, self._sealed_values, self._revoke = (
            api,
            placement,
            gateway,
            sealed_values,
            revoke,
        )
        self.default_image, self.snapshots = placement.default_image, snapshots
        self.images = ClusterImages(placement, gateway, sealed_values)
        self._ours = f"{INSTALL}={placement.install}"
        self._pods, self._claims = Pods(api, self._ours), Claims(api, placement)
        self._instances: dict[str, PodInstance] = {}
        self._adopting = asyncio.Semaphore(_ADOPTED_AT_ONCE)
        self._servers = servers
        self._spares: dict[str, spares.Spare | None] = {}  # By id. None while it is being built.
        self._kinds = ("sandboxes",) * placement.uses_sandbox_objects + ("pods", "secrets")
        self.watch, self.runtime_class = self._pods.watch, placement.runtime_class

    async def check(self, spec: SandboxSpec) -> SandboxSpec:
        if spec.image.reference == HOST_IMAGE:
            raise InvalidInput("a cluster has no host image; leave --image out, or name one in a registry")
        self.snapshots.check_fit(spec)
        return dataclasses.replace(spec, resources=dataclasses.replace(spec.resources, pids=0))

    async def start(self, plan: Plan) -> PodInstance:
        spec = plan.spec
        instance = await self._take_spare(plan) or await self._start_anew(plan)
        if spec.image.digest is None:
            instance.learn_image(spec.image)
        await self.snapshots.restore(instance, spec)
        return instance

    async def _start_anew(self, plan: Plan) -> PodInstance:
        spec = plan.spec
        await self.snapshots.keep_for(plan)
        claims = [await self._claims.ensure(plan.owner, each.name, spec.resources.disk) for each in spec.volumes]
        manifest = self._manifest(plan, tuple(claims))
        with self._explaining():
            await self._api.call("POST", "secrets", await asyncio.to_thread(manifest.secret))
            await self._create_pod(manifest)
        return await self._await_start(manifest)

    def _manifest(self, plan: Plan, claims: tuple[str, ...] = (), pool: str | None = None) -> Manifest:
        name, source = f"sandbox-{plan.id}-{os.urandom(2).hex()}", self.images.source_of(plan.owner, plan.spec.image)
        return Manifest(name, plan, self._placement, self._gateway, source, claims, pool)

    async def _create_pod(self, manifest: Manifest) -> Object:
        if self._placement.uses_sandbox_objects:
            return await self._api.call("POST", "sandboxes", manifest.sandbox_object(), fieldValidation="Strict")
        return await self._api.call("POST", "pods", manifest.pod(), fieldValidation="Strict")

    async def _await_start(self, manifest: Manifest) -> PodInstance:
        plan, instance = manifest.plan, self._instance(manifest.plan.id, manifest.name)
        if (failure := (await race(instance.await_answer(), self._await_failure(manifest.name))).result()) is not None:
            if manifest.source.policy == "Never":  # So that the next attempt asks its registry again.
                await self.images.forget(plan.owner, plan.spec.image.reference)
            raise SandboxFailed(failure)
        return instance

    def shape_of(self, spec: SandboxSpec) -> SandboxSpec | None:
        return spares.shape_of(spec)

    async def build_spare(self, plan: Plan) -> None:
        """`remove_spare` follows a failure too. No row leads to its secret, so that belongs to the pod."""
        self._spares[plan.id] = None
        manifest = self._manifest(plan, pool=self._servers.own)
        secret = await asyncio.to_thread(manifest.secret)
        with self._explaining():
            made = await self._create_pod(manifest)
            owner = {"apiVersion": made["apiVersion"], "kind": made["kind"], "name": manifest.name}
            secret["metadata"]["ownerReferences"] = [owner | {"uid": made["metadata"]["uid"]}]
            await self._api.call("POST", "secrets", secret)
        self._spares[plan.id] = spares.Spare(manifest, await self._await_start(manifest))

    async def until_spare_ends(self, sandbox_id: str) -> str:
        spare = self._spares.get(sandbox_id)
        return await spare.instance.wait() if spare else causes.GONE

    async def remove_spare(self, sandbox_id: str) -> None:
        if sandbox_id in self._spares:
            del self._spares[sandbox_id]
            await self.discard(sandbox_id)

    async def _take_spare(self, plan: Plan) -> PodInstance | None:
        if (spare := self._spares.pop(plan.id, None)) is None:
            return None
        if spare.was_built_for(plan):
            name, instance = spare.manifest.name, spare.instance
            if all(await asyncio.gather(self._give(name, plan.owner), instance.answers())):
                return instance
        await self._delete_objects(plan.id)  # The grant is the sandbox's by now, and stays.
        return None

    async def _give(self, pod: str, owner: str) -> bool:
        """False if the pod is going, or cannot be marked. The admission policy lets its owner be set once."""
        try:
            marked = await self._api.call("PATCH", f"pods/{pod}", {"metadata": {"annotations": {OWNER: owner}}})
        except Unavailable as error:
            log.warning("a pod of the warm pool is not used: %s", error)
            return False
        return causes.of_ending(marked) is None

    async def _await_failure(self, name: str) -> str:
        """Why it will not start."""
        began, was_seen = time.monotonic(), False

        def outcome(pod: Object | None) -> str | None:
            nonlocal was_seen
            was_seen |= pod is not None
            return causes.of_failed_start(pod) if pod else causes.GONE if was_seen else None

        while (waited := time.monotonic() - began) < limits.POD_SECONDS:
            with contextlib.suppress(TimeoutError):
                return await asyncio.wait_for(self._pods.until(name, outcome), _LOOK_SECONDS + waited / 10)
            pod = self._pods.get(name)
            if waited > self._placement.scheduling_seconds:
                if pod is None and self._placement.uses_sandbox_objects:
                    return "no pod was made for it; check that the agent-sandbox controller runs, and read its log"
                if pod is None:
                    return "Kubernetes took its pod, and has not reported on it; check the API server, and try again"
                if cause := causes.of_waiting_for_a_node(pod):
                    return cause
            if cause := causes.in_events(await self._api.items("events", fieldSelector=f"involvedObject.name={name}")):
                return cause
        return f"its pod did not start in time; see `kubectl get events -n {self._placement.namespace}`"

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except Refused as refused:
            raise SandboxFailed(self._explained(refused)) from None

    def _explained(self, refused: Refused) -> str:
        if "RuntimeClass" in refused.said:
            return (
                f"the cluster has no runtime class {self._placement.runtime_class}; check sandbox.k8s.runtimeClassName"
            )
        if refused.answer == 404 and self._placement.uses_sandbox_objects:
            return "the cluster has no Sandbox objects; install agent-sandbox, or turn sandbox.k8s.agentSandbox off"
        return str(refused)

    async def adopt(self, sandbox_id: str, spec: SandboxSpec) -> PodInstance | None:
        async with self._adopting:
            for pod in await self._pods_of(sandbox_id):
                if causes.is_running(pod) and causes.of_ending(pod) is None:
                    instance = self._instance(sandbox_id, pod["metadata"]["name"])
                    await instance.refresh()
                    return instance
        return None

    async def _pods_of(self, sandbox_id: str) -> list[Object]:
        """Waits for the API server: a failure here would end a sandbox that is well."""
        deadline = time.monotonic() + limits.POD_SECONDS
        while True:
            try:
                return await self._api.items("pods", labelSelector=self._of(sandbox_id))
            except Unavailable:
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(_LOOK_SECONDS)

    def _instance(self, sandbox_id: str, pod: str) -> PodInstance:
        release = functools.partial(self._release, sandbox_id)
        self._instances[sandbox_id] = instance = PodInstance(self._api, self._pods, pod, release)
        return instance

    async def _release(self, sandbox_id: str, output: bytes) -> None:
        await self.discard(sandbox_id)
        if output:
            kept = (await self.read_log(sandbox_id) + output)[-limits.KEPT_LOG_BYTES :]
            await asyncio.to_thread(self._sealed_values.put, f"log {sandbox_id}", kept)

    async def discard(self, sandbox_id: str) -> None:
        """Egress ends first, since a pod's processes can outlive its object."""
        self._instances.pop(sandbox_id, None)
        await self._revoke(sandbox_id)
        await self._delete_objects(sandbox_id)

    async def _delete_objects(self, sandbox_id: str) -> None:
        for kind in self._kinds:
            try:
                await self._api.call("DELETE", kind, {"gracePeriodSeconds": 0}, labelSelector=self._of(sandbox_id))
            except Refused as refused:
                if refused.answer != 404:
                    raise

    async def remove(self, sandbox_id: str) -> None:
        await self.discard(sandbox_id)
        await asyncio.to_thread(self._sealed_values.put, f"log {sandbox_id}", None)

    async def remove_orphans(self, known: Callable[[], Awaitable[set[str]]]) -> None:
        """Spares are set aside before the rows are read, since one gets its row before it leaves its pool."""
        pods = [each for each in await self._pods.metadata() if SANDBOX in each["labels"]]
        others = await asyncio.to_thread(self._servers.alive) - {self._servers.own}
        found = {each["labels"][SANDBOX] for each in pods if spares.pool_of(each) not in others} - self._spares.keys()
        for sandbox_id in found - await known():
            await self.remove(sandbox_id)

    async def read_log(self, sandbox_id: str) -> bytes:
        earlier = b"".join((await asyncio.to_thread(self._sealed_values.under, f"log {sandbox_id}")).values())
        with contextlib.suppress(StockadeError):
            if instance := self._instances.get(sandbox_id):
                return earlier + await instance.logs()
        return earlier

    async def list_volumes(self) -> list[Volume]:
        return await self._claims.list()

    async def delete_volume(self, owner: str, name: str) -> None:
        await self._claims.delete(owner, name)

    def _of(self, sandbox_id: str) -> str:
        return f"{self._ours},{SANDBOX}={sandbox_id}"
