"""A cluster's snapshots. Each is one archive of all its folders, in the database that the servers share."""

import asyncio
import builtins
import collections
import contextlib
import itertools
import logging
import os
from collections.abc import AsyncIterator, Collection, Iterable, Iterator
from typing import Protocol

from pydantic import TypeAdapter

from stockade.drivers.driver import OVER_QUOTA, Capture, Instance, Plan, Snapshot
from stockade.drivers.kubernetes import archives
from stockade.drivers.kubernetes.instance import PodInstance
from stockade.model.errors import Conflict, Forbidden, InvalidInput, NotFound, SandboxFailed, Unavailable
from stockade.model.limits import MIB
from stockade.model.spec import Layer, Layers, SandboxSpec

log = logging.getLogger(__name__)

_DOCUMENT = TypeAdapter(Snapshot)


class SnapshotTables(Protocol):
    """The server's database. Each call blocks. Those that add a user to an archive return False if it has gone."""

    def documents(self) -> list[bytes]: ...

    def save(self, snapshot_id: str, document: bytes, archive: str) -> bool:
        """False also if the id is taken."""

    def forget(self, snapshot_id: str) -> None: ...

    def begin(self, archive: str) -> None:
        """A new one, which this server holds."""

    def hold(self, archive: str) -> bool:
        """Until this server releases it, or dies."""

    def release_all_but(self, held: Collection[str]) -> None: ...

    def keep_for(self, sandbox_id: str, archive: str) -> bool:
        """Until that sandbox is deleted."""

    def append(self, archive: str, number: int, piece: bytes, most: int) -> bool:
        """False if all archives together would have over `most` bytes."""

    def piece(self, archive: str, number: int) -> bytes | None: ...

    def collect(self) -> None:
        """Removes the archives that have no user."""


class ClusterSnapshots:
    """The `SnapshotStore` on a cluster. All folders of a snapshot have the same single layer, which is its archive."""

    def __init__(self, tables: SnapshotTables, space: int) -> None:
        """`space` is for all users together, in bytes. The rest of the database's disk is left to the records."""
        self._tables, self._space = tables, space
        self._named: builtins.list[Snapshot] = []
        self._held = collections.Counter[str]()
        self._reloading, self._changing_holds = asyncio.Lock(), asyncio.Lock()

    def list(self) -> builtins.list[Snapshot]:
        return self._named

    async def reload(self) -> None:
        async with self._reloading:
            found = map(_DOCUMENT.validate_json, await asyncio.to_thread(self._tables.documents))
            self._named = sorted(found, key=lambda each: each.created)

    @contextlib.asynccontextmanager
    async def holding(self, layers: Layers) -> AsyncIterator[None]:
        archive = _archive_of(layers).id
        async with self._counted(archive):
            async with self._changing_holds:
                if not await asyncio.to_thread(self._tables.hold, archive):
                    raise NotFound("the snapshot has just been deleted; `stockade snapshot list` shows the others")
            yield

    @contextlib.asynccontextmanager
    async def take(self, instance: Instance, asked: Capture) -> AsyncIterator[Layers]:
        assert isinstance(instance, PodInstance)
        archive, numbers, size = os.urandom(12).hex(), itertools.count(), 0

        async def keep(piece: bytes) -> None:
            nonlocal size
            size += len(piece)
            if asked.quota is not None and size > asked.quota:
                raise Forbidden(OVER_QUOTA)
            if not await asyncio.to_thread(self._tables.append, archive, next(numbers), piece, self._space):
                raise Forbidden(
                    "this would take the cluster's snapshots over their space (the value snapshots.space); "
                    "delete snapshots, or sandboxes that were made from them"
                )

        await self.collect(())  # What a server that died was writing.
        async with self._counted(archive):
            async with self._changing_holds:
                await asyncio.to_thread(self._tables.begin, archive)
            await archives.pack(instance, asked, keep)
            yield dict.fromkeys(asked.places, (Layer(archive, size),))

    def check_fit(self, spec: SandboxSpec) -> None:
        """Or the kubelet would evict the pod a minute after its start."""
        if spec.layers and (size := _archive_of(spec.layers).size) > spec.resources.disk:
            raise InvalidInput(f"the snapshot has {-(-size // MIB)} MiB, which is over --disk; give the sandbox more")

    async def keep_for(self, plan: Plan) -> None:
        """Each start of the sandbox needs its archive again."""
        if plan.spec.layers and not await asyncio.to_thread(
            self._tables.keep_for, plan.id, _archive_of(plan.spec.layers).id
        ):
            raise SandboxFailed("its snapshot's files are no longer in the database; make a new sandbox")

    async def restore(self, instance: PodInstance, spec: SandboxSpec) -> None:
        async def pieces() -> AsyncIterator[bytes]:
            for number in itertools.count():
                if (piece := await asyncio.to_thread(self._tables.piece, _archive_of(spec.layers).id, number)) is None:
                    return
                yield piece

        if spec.layers:
            await archives.unpack(instance, spec, pieces())

    async def save(self, snapshot: Snapshot) -> None:
        document, archive = _DOCUMENT.dump_json(snapshot), _archive_of(snapshot.layers).id
        if not await asyncio.to_thread(self._tables.save, _id_of(snapshot), document, archive):
            raise Conflict(f"the name {snapshot.name} has just been taken; choose another")
        await self.reload()

    async def forget(self, snapshot: Snapshot) -> None:
        await asyncio.to_thread(self._tables.forget, _id_of(snapshot))
        await self.reload()

    async def collect(self, in_use: Iterable[Layers]) -> None:
        """The database knows what is in use, at the other servers too."""
        await self._release()
        with _or_later():
            await asyncio.to_thread(self._tables.collect)

    @contextlib.asynccontextmanager
    async def _counted(self, archive: str) -> AsyncIterator[None]:
        self._held[archive] += 1
        try:
            yield
        finally:
            self._held -= collections.Counter([archive])
            await self._release()

    async def _release(self) -> None:
        """Also what an earlier process of this name held, or what could not be released earlier."""
        async with self._changing_holds:
            with _or_later():
                await asyncio.to_thread(self._tables.release_all_but, set(self._held))


@contextlib.contextmanager
def _or_later() -> Iterator[None]:
    try:
        yield
    except Unavailable as error:
        log.warning("the space of unused snapshots is freed later: %s", error)


def _archive_of(layers: Layers) -> Layer:
    return next(iter(layers.values()))[0]


def _id_of(snapshot: Snapshot) -> str:
    return f"{snapshot.owner}/{snapshot.name}"
