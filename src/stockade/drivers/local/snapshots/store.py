"""The local driver's `SnapshotStore`: which snapshots and layers there are, and which layers are still needed.

snapshots/named/OWNER/NAME.json   a `Snapshot`, which lists its layers; written last
snapshots/layers/ID/files         a layer, which never changes
"""

import asyncio
import builtins
import collections
import contextlib
import itertools
import logging
import os
import weakref
from collections.abc import AsyncIterator, Iterable, Iterator
from pathlib import Path

from pydantic import TypeAdapter

from stockade.drivers.driver import Capture, Instance, Snapshot
from stockade.drivers.local import programs
from stockade.drivers.local.files import room, trees
from stockade.drivers.local.files.stacks import Stacks
from stockade.drivers.local.instance import LocalInstance
from stockade.drivers.local.snapshots.budget import Budget
from stockade.drivers.local.snapshots.capture import capture, sync_folder
from stockade.drivers.local.snapshots.untouched import Untouched
from stockade.model import limits
from stockade.model.errors import SandboxFailed
from stockade.model.spec import Layers

log = logging.getLogger(__name__)

_DOCUMENT = TypeAdapter(Snapshot)


class LocalSnapshots:
    """Its books are kept in the event loop alone, so no layer is removed between being chosen and being held."""

    def __init__(self, home: Path, reserve: room.Reserve) -> None:
        self.stacks, self._reserve, self._documents = Stacks(home), reserve, home / "snapshots" / "named"
        self._present = {each.name for each in self.stacks.folder.glob("*")}
        self._held = collections.Counter[str]()
        # A sandbox's last snapshot, which its next builds on. That keeps no layer from being removed.
        self._latest = weakref.WeakKeyDictionary[LocalInstance, Layers]()
        self._named: dict[tuple[str, str], Snapshot] = {}
        self._untouched = Untouched()
        self._knows_all, self._keeps_all = True, False
        for file in self._documents.glob("*/*.json"):
            try:
                snapshot = _DOCUMENT.validate_json(file.read_bytes())
                self._named[snapshot.owner, snapshot.name] = snapshot
            except ValueError:
                log.error("%s is damaged, and no snapshot's space is freed; remove it, and restart the server", file)
                self._knows_all = False

    def list(self) -> builtins.list[Snapshot]:
        return sorted(self._named.values(), key=lambda each: each.created)

    async def reload(self) -> None:
        pass  # There is no other server.

    @contextlib.asynccontextmanager
    async def holding(self, layers: Layers) -> AsyncIterator[None]:
        with self._holding(_ids([layers])):
            yield

    @contextlib.asynccontextmanager
    async def take(self, instance: Instance, asked: Capture) -> AsyncIterator[Layers]:
        assert isinstance(instance, LocalInstance)
        new_ids = {path: os.urandom(12).hex() for path in asked.places}
        earlier = self._to_build_on(self._latest.get(instance, asked.spec.layers))
        with self._holding({*new_ids.values(), *_ids([earlier])}):
            self._present.update(new_ids.values())
            budget = Budget(self.stacks.folder, asked.quota, instance.killed)
            layers = await instance.with_no_new_commands(
                lambda runtime: capture(runtime, asked, self.stacks, earlier, new_ids, budget, self._untouched)
            )
            self._present -= set(new_ids.values()) - _ids([layers])
            self._latest[instance] = layers
            yield layers

    async def save(self, snapshot: Snapshot) -> None:
        def write() -> None:
            (file := self._file(snapshot)).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with (draft := file.with_suffix(".draft")).open("wb") as opened:
                opened.write(_DOCUMENT.dump_json(snapshot))
                opened.flush()
                os.fsync(opened.fileno())
            draft.rename(file)
            sync_folder(file.parent)

        try:
            await asyncio.to_thread(write)
        except OSError as error:
            raise SandboxFailed(f"cannot save the snapshot: {error.strerror}; check STOCKADE_HOME's disk") from None
        self._named[snapshot.owner, snapshot.name] = snapshot

    async def forget(self, snapshot: Snapshot) -> None:
        def remove() -> None:
            (file := self._file(snapshot)).unlink(missing_ok=True)
            sync_folder(file.parent)  # Or it could come back after a crash, without its layers.

        await asyncio.to_thread(remove)
        self._named.pop((snapshot.owner, snapshot.name), None)

    async def collect(self, in_use: Iterable[Layers]) -> None:
        def remove() -> None:
            for folder in (self.stacks.folder / each for each in unused):
                try:
                    if folder.exists():
                        trees.remove(folder)
                except programs.ProgramFailed as error:  # The next server tries again.
                    log.error("a snapshot's layer was not removed: %s", error)
            self._reserve.release()

        if self._keeps_all or not (self._present and self._knows_all):
            return
        needed = _ids(itertools.chain(in_use, (each.layers for each in self._named.values())))
        if unused := self._present - needed - self._held.keys():
            self._present -= unused
            await asyncio.to_thread(remove)

    @contextlib.contextmanager
    def keeping_all(self) -> Iterator[None]:
        """For one backup at a time: `collect` removes nothing in the block."""
        self._keeps_all = True
        try:
            yield
        finally:
            self._keeps_all = False

    async def describe_in(self, folder: Path, in_use: Iterable[Layers]) -> builtins.list[Path]:
        """Writes the documents as a home's folder `snapshots` has them. Returns the layers that a backup needs."""
        named = self.list()
        needed = _ids(itertools.chain(in_use, (each.layers for each in named))) & self._present

        def write() -> None:
            for snapshot in named:
                file = folder / self._file(snapshot).relative_to(self._documents.parent)
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(_DOCUMENT.dump_json(snapshot))

        await asyncio.to_thread(write)
        return [self.stacks.folder / each for each in sorted(needed)]

    def _to_build_on(self, layers: Layers) -> Layers:
        """The oldest layers of a stack are an earlier state of its folder. A stack that is full starts anew."""
        left = {
            path: tuple(itertools.takewhile(lambda x: x.id in self._present, each)) for path, each in layers.items()
        }
        return {path: each for path, each in left.items() if len(each) < limits.SNAPSHOT_LAYERS}

    @contextlib.contextmanager
    def _holding(self, ids: set[str]) -> Iterator[None]:
        self._held.update(ids)
        try:
            yield
        finally:
            self._held -= collections.Counter(ids)

    def _file(self, snapshot: Snapshot) -> Path:
        return self._documents / snapshot.owner / f"{snapshot.name}.json"


def _ids(several: Iterable[Layers]) -> set[str]:
    return {layer.id for layers in several for stack in layers.values() for layer in stack}
