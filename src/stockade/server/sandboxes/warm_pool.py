"""Keeps the spares that a cluster's values ask for (`sandbox.warmPool`). `Admission` takes them.

Each server has a pool of its own, in memory, so no two can give out the same spare. A spare has an id and a CA, and
no owner, row, record, credential or placeholder. Its grant refuses everything, until `Lifecycle` replaces it.
"""

import asyncio
import contextlib
import dataclasses
import logging
from collections.abc import Iterator, Sequence

from stockade.concurrency.tasks import race
from stockade.drivers.driver import Driver, Plan, PoolBuilder
from stockade.model import limits
from stockade.model.errors import InvalidInput, SandboxFailed, StockadeError
from stockade.model.image_names import parse_image
from stockade.model.placement import WarmPods
from stockade.model.record import Reason, Subject
from stockade.model.spec import SandboxSpec
from stockade.policy.effective import EffectivePolicy
from stockade.policy.grant import Grant
from stockade.policy.identity import new_identity
from stockade.server.callers import THE_SERVER
from stockade.server.data_plane import DataPlane
from stockade.server.registry import new_id_and_name
from stockade.server.requests import CreateRequest
from stockade.server.sandboxes import options
from stockade.server.sandboxes.spares import Spare
from stockade.server.settings import Settings

log = logging.getLogger(__name__)

_NO_EGRESS = EffectivePolicy.refusing(Reason.NO_RULE, "this pod waits in the warm pool")
_NOBODY = ""  # A spare's owner.
_REFILL_SECONDS = 0.25  # After a creation. Its first command has begun by then.


async def specs_of(wanted: Sequence[WarmPods], settings: Settings, driver: Driver) -> list[SandboxSpec]:
    """One for each spare, as a request with those options would get it. Raises InvalidInput."""
    specs = []
    for number, each in enumerate(wanted):
        try:
            request = CreateRequest.model_validate({"cpu": each.cpu, "memory": each.memory, "disk": each.disk})
            spec = options.spec_of(THE_SERVER, request, settings)
            image = await driver.images.find(_NOBODY, str(parse_image(each.image or driver.default_image)))
            if image is None:  # Any other is one user's, with their login and their digest.
                raise InvalidInput(f"the image {each.image} is not the default; add it to sandbox.nodeImages")
            specs += [await driver.check(dataclasses.replace(spec, image=image))] * each.size
        except StockadeError as error:
            raise InvalidInput(f"sandbox.warmPool[{number}]: {error}") from None
    return specs


@dataclasses.dataclass(slots=True)
class _Waiting:
    """A spare that is ready."""

    spare: Spare
    shape: SandboxSpec
    is_spent: asyncio.Event  # Set when the creation that took it is over.


class WarmPool:
    """The `SparePool` on a cluster. `keep` replaces each spare that is taken, or ends."""

    def __init__(self, specs: Sequence[SandboxSpec], builder: PoolBuilder, data_plane: DataPlane, roots: str) -> None:
        self._specs, self._builder, self._data_plane, self._roots = specs, builder, data_plane, roots
        self._ready: dict[str, _Waiting] = {}  # By id, the oldest first.
        self._unremoved: set[str] = set()  # Also those that are being built or taken.
        self._building = asyncio.Semaphore(limits.WARM_PODS_STARTING)

    @contextlib.contextmanager
    def taking(self, owner: str, spec: SandboxSpec, is_named: bool) -> Iterator[Spare | None]:
        shape = None if is_named else self._builder.shape_of(spec)
        if (waiting := next((each for each in self._ready.values() if each.shape == shape), None)) is None:
            yield None
            return
        del self._ready[waiting.spare.id]
        try:
            yield waiting.spare
        finally:
            waiting.is_spent.set()

    async def keep(self) -> None:
        async with asyncio.TaskGroup() as group:
            for spec in self._specs:
                group.create_task(self._keep_one(spec))
            await asyncio.Event().wait()  # Also with none to keep: the server ends if this does.

    async def close(self) -> None:
        self._ready.clear()
        await asyncio.gather(*map(self._remove, list(self._unremoved)))

    async def _keep_one(self, spec: SandboxSpec) -> None:
        shortest, longest = limits.WARM_POD_RETRY_SECONDS
        retry = shortest
        while True:
            sandbox_id, name = new_id_and_name()
            self._unremoved.add(sandbox_id)
            try:
                await self._offer(await self._build(Spare(sandbox_id, name, new_identity(sandbox_id)), spec), spec)
                pause, retry = _REFILL_SECONDS, shortest
            except Exception as error:  # The server would end with `keep`, and it works without spares.
                is_expected = isinstance(error, StockadeError | OSError)
                log.warning("the warm pool lacks a pod: %s", error, exc_info=not is_expected)
                pause, retry = retry, min(2 * retry, longest)
            await self._remove(sandbox_id)
            await asyncio.sleep(pause)

    async def _build(self, spare: Spare, spec: SandboxSpec) -> Spare:
        """Its sidecar needs a grant to fetch the trust bundle."""
        identity = spare.identity
        plan = Plan(spare.id, spare.name, _NOBODY, spec, identity.ca_certificate + self._roots, identity.proxy_password)
        async with self._building:
            await self._data_plane.grant(Grant(spare.id, Subject(), identity, _NO_EGRESS))
            await self._builder.build_spare(plan)
        return spare

    async def _offer(self, spare: Spare, spec: SandboxSpec) -> None:
        """Until it is spent. Raises SandboxFailed if it ends while it waits."""
        shape = self._builder.shape_of(spec)
        assert shape is not None
        self._ready[spare.id] = waiting = _Waiting(spare, shape, asyncio.Event())
        first = await race(waiting.is_spent.wait(), self._builder.until_spare_ends(spare.id))
        if self._ready.pop(spare.id, None):
            raise SandboxFailed(str(first.result()))
        await waiting.is_spent.wait()  # If it has ended meanwhile, the driver builds anew under the same id.

    async def _remove(self, sandbox_id: str) -> None:
        try:
            await self._builder.remove_spare(sandbox_id)
        except StockadeError as error:
            log.warning("a pod of the warm pool is left until the next look for orphans: %s", error)
        self._unremoved.discard(sandbox_id)
