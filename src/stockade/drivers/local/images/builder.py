"""The local driver's `ImageBuilder`: gives a build its root folder, and afterwards makes an image of its changes."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import Protocol

from stockade.drivers.driver import Plan
from stockade.drivers.image_builder import FinishedBuild
from stockade.drivers.local import programs
from stockade.drivers.local.files.disks import Disks
from stockade.drivers.local.images import changes, host_base
from stockade.drivers.local.images.build_root import BuildRoot
from stockade.drivers.local.images.layers import SharedLayers
from stockade.linux import kernel
from stockade.model.errors import SandboxFailed
from stockade.model.spec import Image

Fill = Callable[[Path], Awaitable[bytes]]  # Makes the folder of an image's files, and returns its configuration.


class _Store(Protocol):
    """What the builder needs of `LocalImages`."""

    def stored_files_of(self, image: Image) -> Path | None: ...

    def built_from(self, owner: str, reference: str) -> str | None: ...

    async def add_built(self, build: FinishedBuild, fill: Fill) -> Image: ...


class LocalBuilder:
    """Holds each build's disk from its start until its sandbox is removed."""

    def __init__(self, store: _Store) -> None:
        self._store = store
        self._changes: dict[str, changes.Changes] = {}

    def make_root(self, folder: Path, plan: Plan, disks: Disks, layers: SharedLayers, hidden: Iterable[str]) -> Path:
        """In the thread that starts the sandbox."""
        self.release(plan.id)
        base = self._store.stored_files_of(plan.spec.image)
        root, self._changes[plan.id] = BuildRoot(folder / "disk", plan, disks, base, layers).build(hidden)
        return root

    def release(self, sandbox_id: str) -> None:
        """Blocks. Does nothing for a sandbox that is no build."""
        if (held := self._changes.pop(sandbox_id, None)) is not None:
            os.close(held.disk)

    async def version_of(self, base: Image) -> str:
        return base.digest or await asyncio.to_thread(host_base.version)

    def built_from(self, owner: str, reference: str) -> str | None:
        return self._store.built_from(owner, reference)

    async def keep(self, build: FinishedBuild) -> Image:
        try:
            return await self._store.add_built(
                build, lambda files: programs.in_own_thread(lambda: self._fill(build, files))
            )
        except OSError as error:
            raise SandboxFailed(f"cannot keep the image: {error.strerror}; check the disk, and build again") from None

    def _fill(self, build: FinishedBuild, files: Path) -> bytes:
        kernel.unshare(kernel.CLONE_FS)  # So that the umask is this thread's own.
        os.umask(0o022)
        if (base := self._store.stored_files_of(build.base)) is None:
            for name in ("etc", "var"):
                (files / name).mkdir(parents=True)
            config = b"{}"
        else:
            programs.run(["cp", "--archive", "--link", str(base), str(files)])
            config = base.with_name("config.json").read_bytes()
        changes.apply(self._changes[build.sandbox_id], build, files)
        return config
