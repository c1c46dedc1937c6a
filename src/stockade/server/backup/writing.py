"""The service behind `stockade server backup`. Sandboxes run on, and pause only while a volume of theirs is copied."""

import asyncio
import contextlib
import dataclasses
import functools
import os
import shutil
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

import msgspec

from stockade.drivers.driver import Volume
from stockade.drivers.local.driver import LocalDriver
from stockade.drivers.local.images import installations
from stockade.drivers.local.instance import LocalInstance
from stockade.drivers.local.programs import in_own_thread
from stockade.drivers.local.snapshots.capture import sync_folder
from stockade.install.home import is_rootless
from stockade.linux import kernel, no_links
from stockade.linux.homes import homes
from stockade.model import clock
from stockade.model.backup import FORMAT, Backup
from stockade.model.errors import Conflict, InvalidInput, Unavailable
from stockade.model.spec import SYSTEM_FOLDERS
from stockade.server.backup import archive
from stockade.server.callers import Caller
from stockade.server.platform import Platform
from stockade.server.registry import Sandbox
from stockade.workspace.host_folders import HostFolders


class Backups:
    """Writes one backup at a time, in a folder beside its file. It gets its name once it is whole, and checked."""

    def __init__(self, platform: Platform, driver: LocalDriver) -> None:
        self._platform, self._driver = platform, driver
        self._turn = asyncio.Lock()

    async def write(self, caller: Caller, name: str) -> Backup:
        platform = self._platform
        async with self._turn, contextlib.AsyncExitStack() as stack:
            try:
                file = await asyncio.to_thread(self._checked, name)
                draft = Path(await asyncio.to_thread(tempfile.mkdtemp, ".draft", f"{file.name}.", file.parent))
                stack.push_async_callback(asyncio.to_thread, shutil.rmtree, draft, True)
                await platform.trail.record(caller, "server.backup", str(file))
                await platform.trail.catch_up()
                for service in (platform.images, platform.snapshots):
                    stack.push_async_callback(service.collect)
                stack.enter_context(self._driver.images.keeping_all())
                stack.enter_context(self._driver.snapshots.keeping_all())
                backup = await self._fill(draft)
                await asyncio.to_thread(_publish, draft / "file", file)
            except OSError as error:
                raise Unavailable(f"cannot write {name}: {error.strerror}; check its folder and disk") from None
        return backup

    def _checked(self, name: str) -> Path:
        if not os.path.isabs(name) or "\0" in name:
            raise InvalidInput("a backup's file needs an absolute path")
        folders = HostFolders(self._platform.home)
        file = Path(folders.resolve(name, "the backup's file"))
        if os.path.lexists(name) or os.path.lexists(file):
            raise Conflict(f"{name} exists, and a backup replaces nothing; name a new file")
        if file.is_relative_to(folders.stockade_home):
            raise InvalidInput(f"{name} lies in STOCKADE_HOME, and would be lost with it; name a file outside")
        shown = (each for sandbox in list(self._platform.sandboxes) for each in sandbox.stored.spec.mounts)
        if folders.was_lent(str(file)) or any(map(file.is_relative_to, shown)) or _is_in_host_image(file):
            raise InvalidInput(f"{name} lies in a folder that sandboxes get, and would give them the key; name another")
        return file

    async def _fill(self, draft: Path) -> Backup:
        home, driver = self._platform.home, self._driver
        await asyncio.to_thread((small := draft / "small").mkdir)
        specs = await asyncio.to_thread(self._platform.store.copy_to, small)
        counts = len(driver.snapshots.list()), len(driver.images.list())
        trees = await driver.snapshots.describe_in(small / "snapshots", [each.layers for each in specs])
        trees += await driver.images.describe_in(small / "images", [each.image.digest for each in specs])
        volumes = await driver.list_volumes()
        backup = Backup(FORMAT, clock.format_time(clock.now()), is_rootless(), len(volumes), *counts)
        with await asyncio.to_thread((draft / "file").open, "xb") as file:  # With mode 600, by the server's umask.
            writer, incomplete, left_out = archive.Writer(file), list[str](), list[str]()
            try:
                await in_own_thread(lambda: _add_small_files(writer, small, home, backup))
                for volume in volumes:
                    title = f"{volume.owner}'s volume {volume.name}"
                    try:
                        async with self._at_rest(volume):
                            if await in_own_thread(functools.partial(self._add_volume, writer, volume)):
                                incomplete.append(title)
                    except Conflict:  # A sandbox must not keep all else from being saved.
                        left_out.append(title)
                names = [str(each.relative_to(home)) for each in trees]
                for name in await in_own_thread(lambda: writer.add(home, names, may_gain_links=True)):
                    incomplete += self._users_of(Path(name).name) or [name]
            finally:
                await asyncio.to_thread(writer.close)
        held, lacking = len(volumes) - len(left_out), tuple(dict.fromkeys(incomplete))
        return dataclasses.replace(backup, volumes=held, incomplete=lacking, left_out=tuple(left_out))

    def _users_of(self, tree: str) -> list[str]:
        """The snapshots and images that have this layer or these files."""
        return [
            f"{each.owner}'s snapshot {each.name}"
            for each in self._driver.snapshots.list()
            if any(layer.id == tree for stack in each.layers.values() for layer in stack)
        ] + [
            f"{each.owner}'s image {each.reference}"
            for each in self._driver.images.list()
            if each.digest.replace(":", "-") == tree
        ]

    def _add_volume(self, writer: archive.Writer, volume: Volume) -> list[str]:
        home = self._platform.home
        with self._driver.disks.flushed_volume(volume.owner, volume.name) as place:
            return writer.add(home, [str(place.relative_to(home))]) if place.exists() else []  # Or deleted by now.

    @contextlib.asynccontextmanager
    async def _at_rest(self, volume: Volume) -> AsyncIterator[None]:
        """No sandbox with this volume runs, starts or ends in the block."""

        def is_user(sandbox: Sandbox) -> bool:
            stored = sandbox.stored
            return stored.owner == volume.owner and any(each.name == volume.name for each in stored.spec.volumes)

        users: dict[str, Sandbox] = {}
        async with contextlib.AsyncExitStack() as stack:
            while new := [each for each in self._platform.sandboxes if is_user(each) and each.stored.id not in users]:
                for sandbox in new:
                    await stack.enter_async_context(sandbox.lock)
                    users[sandbox.stored.id] = sandbox
            stack.enter_context(self._driver.disks.closed_volume(volume.owner, volume.name))  # To later ones.
            for sandbox in users.values():
                if isinstance(sandbox.instance, LocalInstance):
                    await stack.enter_async_context(sandbox.instance.paused())
            yield


def _is_in_host_image(file: Path) -> bool:
    """Where its mode is no protection: an ordinary user's sandboxes run as that user."""
    if not is_rootless():
        return False
    systems, covered = set(map(os.path.realpath, SYSTEM_FOLDERS)), homes()
    for folder in map(str, file.parents):
        if folder in systems or folder in covered:
            return folder in systems
        kind = installations.kind_of(folder)
        parts = (
            installations.parts_of(folder, kind) if kind else installations.matches(folder, *installations.BESIDE_A_BIN)
        )
        if any(map(file.is_relative_to, parts)):
            return True
    return False


def _add_small_files(writer: archive.Writer, folder: Path, home: Path, backup: Backup) -> None:
    (folder / archive.MANIFEST).write_bytes(msgspec.json.encode(backup))
    with contextlib.suppress(FileNotFoundError):
        shutil.copyfile(home / "workspaces", folder / "workspaces")
    with contextlib.suppress(FileNotFoundError):
        shutil.copytree(home / "confirmed", folder / "confirmed")
    writer.add(folder, [archive.MANIFEST, *(each for each in archive.PARTS if (folder / each).exists())])


def _publish(draft: Path, file: Path) -> None:
    with draft.open("rb") as written:
        os.fsync(written.fileno())
        try:
            archive.check(written)
        except InvalidInput as error:
            raise InvalidInput(f"no backup was made: it {error}") from None
    with no_links.opened(str(draft.parent)) as source, no_links.opened(str(file.parent)) as target:
        kernel.rename(source, draft.name, target, file.name, kernel.NO_REPLACE)
    sync_folder(file.parent)
