"""The service behind `stockade snapshot`, which also provides the files of forks and of `--from`."""

import contextlib
import secrets
import time
from collections.abc import AsyncIterator, Iterable

from stockade.drivers.driver import Capture, Snapshot, SnapshotStore
from stockade.model import clock, limits
from stockade.model.errors import Conflict, Forbidden, NotFound
from stockade.model.record import Subject
from stockade.model.spec import Layers
from stockade.model.text import check_name, did_you_mean, quoted
from stockade.server.audit.trail import Trail
from stockade.server.callers import Caller
from stockade.server.registry import Sandbox, Sandboxes
from stockade.server.store.database import Database
from stockade.server.workspaces.service import Workspaces


def size_of(several: Iterable[Layers]) -> int:
    """A layer that they share counts once."""
    return sum({layer.id: layer.size for layers in several for stack in layers.values() for layer in stack}.values())


class Snapshots:
    """Applies roles, quotas and the audit trail to the driver's `SnapshotStore`."""

    def __init__(
        self,
        store: SnapshotStore,
        database: Database,
        sandboxes: Sandboxes,
        workspaces: Workspaces,
        trail: Trail,
        space: int,
    ) -> None:
        self._store, self._database, self._sandboxes, self._workspaces = store, database, sandboxes, workspaces
        self._trail, self._space = trail, space
        self._names_in_change: set[tuple[str, str]] = set()

    def visible(self, caller: Caller) -> list[Snapshot]:
        return [each for each in self._store.list() if caller.sees(each.owner)]

    async def take(self, caller: Caller, sandbox: Sandbox, name: str | None) -> Snapshot:
        name = f"snapshot-{secrets.token_hex(4)}" if name is None else check_name(name, "snapshot")
        owner = sandbox.stored.owner
        async with self._turn(caller), self._changing(owner, name):
            own = self._of(owner)
            if name in own:
                raise Conflict(f"the name {name} is taken; choose another, or run `stockade snapshot delete {name}`")
            if not caller.is_admin and len(own) >= limits.SNAPSHOTS_PER_USER:
                raise Forbidden(f"a user has at most {limits.SNAPSHOTS_PER_USER} snapshots; delete one first")
            async with self._taken(caller, sandbox, name, "snapshot.create", name) as snapshot:
                await self._store.save(snapshot)
        return snapshot

    @contextlib.asynccontextmanager
    async def passing(self, caller: Caller, sandbox: Sandbox, forks: list[str]) -> AsyncIterator[Snapshot]:
        """A snapshot with no name, which lasts as long as the sandboxes that are made from it in the block."""
        async with self._turn(caller), self._taken(caller, sandbox, "", "sandbox.fork", ", ".join(forks)) as snapshot:
            yield snapshot

    @contextlib.asynccontextmanager
    async def using(self, caller: Caller, name: str) -> AsyncIterator[Snapshot]:
        """One of the caller's own. Its files stay for the block, even if it is deleted meanwhile."""
        snapshot = self._find(caller.user, name)
        try:
            async with self._store.holding(snapshot.layers):
                yield snapshot
        finally:
            if self._of(caller.user).get(name) != snapshot:
                await self.collect()

    async def delete(self, caller: Caller, name: str, owner: str | None) -> None:
        caller.require_writer("delete a snapshot")
        snapshot = self._find(caller.acting_for(owner), name)
        async with self._changing(snapshot.owner, name):
            await self._store.forget(snapshot)
        self._trail.note(caller, "snapshot.delete", name, Subject(owner=snapshot.owner))
        await self.collect()

    async def collect(self) -> None:
        """Frees the space that no snapshot and no sandbox needs any more."""
        await self._store.collect(each.stored.spec.layers for each in self._sandboxes)

    @contextlib.asynccontextmanager
    async def _taken(
        self, caller: Caller, sandbox: Sandbox, name: str, action: str, detail: str
    ) -> AsyncIterator[Snapshot]:
        if sandbox.stored.spec.is_build:
            raise Conflict(f"{sandbox.stored.name} is building an image; use that image when it is done")
        if sandbox.stored.spec.reveal:
            raise Conflict(
                f"{sandbox.stored.name} was given real secrets by --reveal, and a snapshot holds none; "
                "use a sandbox with --secret instead"
            )
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(self.collect)
            async with sandbox.lock:
                sandbox.running()
                assert sandbox.instance is not None
                await self._trail.record(caller, action, detail, sandbox.subject)
                await self._workspaces.sync(sandbox)
                stored, spec = sandbox.stored, sandbox.stored.spec
                quota = None if caller.is_admin else self._space - await self._space_of(stored.owner)
                asked = Capture(spec, frozenset({*sandbox.login_files, *sandbox.written_files}), quota)
                try:
                    layers = await stack.enter_async_context(self._store.take(sandbox.instance, asked))
                finally:
                    sandbox.active_at = time.monotonic()
            yield Snapshot(
                name,
                stored.owner,
                stored.name,
                clock.now(),
                spec.image.reference,
                spec.image.digest,
                next(iter(spec.workspace_paths[1:]), None),
                spec.former_placeholders | sandbox.variables,
                layers,
            )

    @contextlib.asynccontextmanager
    async def _turn(self, caller: Caller) -> AsyncIterator[None]:
        """One at a time for each user, among all servers, so that a quota is spent only once."""
        async with contextlib.AsyncExitStack() as stack:
            if not caller.is_admin:
                await stack.enter_async_context(self._database.exclusively(f"snapshots of {caller.user}"))
                await self._store.reload()
            yield

    @contextlib.asynccontextmanager
    async def _changing(self, owner: str, name: str) -> AsyncIterator[None]:
        if (owner, name) in self._names_in_change:
            raise Conflict(f"the snapshot {name} is being taken or deleted; try again in a moment")
        self._names_in_change.add((owner, name))
        try:
            yield
        finally:
            self._names_in_change.remove((owner, name))

    def _of(self, owner: str) -> dict[str, Snapshot]:
        return {each.name: each for each in self._store.list() if each.owner == owner}

    def _find(self, owner: str, name: str) -> Snapshot:
        if name not in (own := self._of(owner)):
            fix = did_you_mean(name, own, "`stockade snapshot list` shows them")
            raise NotFound(f"there is no snapshot {quoted(name)}; {fix}")
        return own[name]

    async def _space_of(self, owner: str) -> int:
        in_use = [each.stored.spec.layers for each in await self._sandboxes.everywhere(owner)]
        return size_of([*in_use, *(each.layers for each in self._of(owner).values())])
