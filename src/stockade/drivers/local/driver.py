"""The local driver: builds a sandbox's namespaces, firewall and files, and passes its traffic to a proxy worker."""

import asyncio
import contextlib
import dataclasses
import logging
import os
import shutil
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Protocol

from stockade.concurrency.threads import start_thread
from stockade.drivers.driver import Plan, Volume
from stockade.drivers.local import harness, lockdown, programs, spares
from stockade.drivers.local.files import earlier_mounts, room
from stockade.drivers.local.files.disks import Disks
from stockade.drivers.local.images import user_tools
from stockade.drivers.local.images.layers import SharedLayers
from stockade.drivers.local.images.store import LocalImages
from stockade.drivers.local.instance import LocalInstance
from stockade.drivers.local.launcher import program as launcher
from stockade.drivers.local.log import Log
from stockade.drivers.local.programs import in_own_thread
from stockade.drivers.local.root_folder import RootFolder
from stockade.drivers.local.runtimes import cgroups, choice, pause, runsc
from stockade.drivers.local.runtimes.oci import Runtime
from stockade.drivers.local.snapshots.store import LocalSnapshots
from stockade.linux import apparmor, containers, kernel, user_namespace
from stockade.linux.capture_listeners import Listeners
from stockade.linux.homes import homes
from stockade.model import limits
from stockade.model.errors import InvalidInput, SandboxFailed
from stockade.model.options import DriverKind
from stockade.model.paths import lies_in
from stockade.model.spec import GVISOR, HOST_IMAGE, SYSTEM_FOLDERS, SandboxSpec
from stockade.workspace.host_folders import HostFolders

log = logging.getLogger(__name__)

_STARTS_AT_ONCE = 8  # More only compete for the same cores and kernel locks.


class CaptureWorkers(Protocol):
    """What the driver needs from the server's pool of proxy workers."""

    async def serve_listeners(self, sandbox_id: str, listeners: Sequence[Listeners]) -> None:
        """Takes over the listeners, and serves them until the sandbox's grant is revoked."""


class LocalDriver:
    """The `Driver` on one machine. Each sandbox is an OCI container, with a folder under STOCKADE_HOME."""

    kind: DriverKind = "local"
    default_image, runtime_class = HOST_IMAGE, None

    def __init__(self, home: Path, workers: CaptureWorkers, roots: str, required_runtime: str | None) -> None:
        """`roots` are the certificates that registries are checked against."""
        self._workers, self._required_runtime = workers, required_runtime
        self._home, self._sandboxes = home, home / "sandboxes"
        self._folders, self.disks, self._layers = HostFolders(home), Disks(home), SharedLayers(home)
        self.images = LocalImages(home / "images", roots, workers.serve_listeners)
        self.snapshots = LocalSnapshots(home, self.disks.reserve)
        self._start_slots, self._starting = asyncio.Semaphore(_STARTS_AT_ONCE), 0
        self._spares: dict[str, spares.Spare] = {}
        self._unsaid = choice.warnings_about_host()
        self._sandboxes.mkdir(exist_ok=True)
        kernel.become_subreaper()

    async def check(self, spec: SandboxSpec) -> SandboxSpec:
        return await asyncio.to_thread(lambda: self._with_tools(self._check(spec)))

    def _with_tools(self, spec: SandboxSpec) -> SandboxSpec:
        tools = self._tools_for(spec)
        image = dataclasses.replace(spec.image, env=spec.image.env | tools.env)
        return dataclasses.replace(spec, image=image, not_lent=tools.not_lent)

    def _tools_for(self, spec: SandboxSpec) -> user_tools.Tools:
        return user_tools.find(spec, self._folders.stockade_home, self._folders.was_lent)

    def _check(self, spec: SandboxSpec) -> SandboxSpec:
        runtime = choice.checked(spec, self._required_runtime)
        workspace = spec.workspace and self._folders.check(spec.workspace, "--workspace")
        mounts = tuple(dict.fromkeys(self._folders.check(folder, "--mount") for folder in spec.mounts))
        if workspace in mounts:
            raise InvalidInput(f"{workspace} is both --workspace and --mount; keep one")
        for path in spec.writable if spec.image.reference == HOST_IMAGE else ():
            if not any(lies_in(path, folder) for folder in SYSTEM_FOLDERS):
                raise InvalidInput(f"--writable {path}: the host image has only /usr and /opt; use --workspace")
            self._folders.check(path, "--writable")
        tools = (folder if folder.endswith("/bin") else f"{folder}/bin" for folder in mounts)
        stand_ins = [harness.STAND_INS] if runtime == GVISOR and runsc.breaks_ls() else []
        tool_folders = (*filter(os.path.isdir, tools), *stand_ins)
        spec = dataclasses.replace(spec, runtime=runtime, unenforced=tuple(choice.unenforced()))
        return dataclasses.replace(spec, workspace=workspace, mounts=mounts, tool_folders=tool_folders)

    async def start(self, plan: Plan) -> LocalInstance:
        instance, listeners = await self._take_spare(plan) or await self._start_anew(plan)
        await self._workers.serve_listeners(plan.id, listeners)
        instance.warnings += self._unsaid
        self._unsaid = []
        return instance

    async def _start_anew(self, plan: Plan) -> tuple[LocalInstance, list[Listeners]]:
        self._starting += 1
        try:
            async with self._start_slots:
                pid, listeners, warnings = await in_own_thread(lambda: self._build(plan))
        except OSError as error:
            raise SandboxFailed(f"cannot build the sandbox: {error}{containers.advice()}") from None
        except programs.ProgramFailed as error:
            raise SandboxFailed(f"{error}{containers.advice()}") from None
        finally:
            self._starting -= 1
        instance = await self._instance_of(plan.id, pid)
        instance.warnings = warnings
        return instance, listeners

    def shape_of(self, spec: SandboxSpec) -> SandboxSpec | None:
        return spares.shape_of(spec)

    async def build_spare(self, plan: Plan) -> None:
        host = await asyncio.to_thread(self._look_at_host, plan.spec)
        async with contextlib.AsyncExitStack() as on_failure:
            on_failure.push_async_callback(self.remove, plan.id)
            instance, listeners = await self._start_anew(plan)
            on_failure.push_async_callback(instance.end, 0)
            for family in listeners:
                on_failure.callback(family.close)
            assert instance.launcher is not None
            self._spares[plan.id] = spares.Spare(plan, host, instance, listeners, instance.launcher.tether())
            on_failure.pop_all()

    def _look_at_host(self, spec: SandboxSpec) -> object:
        """Raises SandboxFailed while there should be no spare."""
        if room.available(self._home) < limits.SPARES_ROOM:
            raise SandboxFailed(room.ADVICE)
        files = self.images.stored_files_of(spec.image)
        return spares.look_at_host(spec, self._tools_for(spec), files), self.images.warnings_about(spec.image)

    async def _take_spare(self, plan: Plan) -> tuple[LocalInstance, list[Listeners]] | None:
        if (spare := self._spares.get(plan.id)) is None:
            return None

        def is_current() -> bool:
            with contextlib.suppress(SandboxFailed, OSError):
                return self._look_at_host(plan.spec) == spare.host and self._layers.are_current(folder)
            return False

        folder = self._sandboxes / plan.id
        if spare.was_built_for(plan) and await asyncio.to_thread(is_current) and spare.untie():
            del self._spares[plan.id]
            return spare.instance, spare.listeners
        await self.remove_spare(plan.id)
        return None

    async def remove_spare(self, sandbox_id: str) -> None:
        if spare := self._spares.pop(sandbox_id, None):
            spare.close()
            await spare.instance.end(0)
            await self.remove(sandbox_id)

    def _build(self, plan: Plan) -> tuple[int, list[Listeners], list[str]]:
        """Invariant 1, top to bottom. The first process is ours, and commands can start only after this."""
        spec = self._check(plan.spec)  # Again, for a sandbox that starts long after it was made.
        programs.require(programs.REQUIRED + (programs.FOR_GVISOR if spec.runtime == GVISOR else ()))
        folder = self._sandboxes / plan.id
        folder.mkdir(exist_ok=True)
        choice.note(folder, spec)
        launcher.note(folder, spec)
        with contextlib.ExitStack() as always, contextlib.ExitStack() as on_failure:
            coming = start_thread(lambda: lockdown.Network.build(spec.host_ports))  # It mostly waits for the kernel.
            try:
                root, warnings = self._build_root(plan, folder)
            finally:
                network = coming.result()
                always.callback(os.close, network.descriptor)
                for family in network.listeners:
                    on_failure.callback(family.close)
            pid = choice.runtime_of(self._home, plan.id).run(plan, root, programs.path_for_children(network.descriptor))
            on_failure.pop_all()
        return pid, network.listeners, warnings

    def _build_root(self, plan: Plan, folder: Path) -> tuple[Path, list[str]]:
        kernel.enter_private_mounts()
        os.umask(0o022)  # The thread has its own by now.
        if plan.spec.workspace is not None:
            self._folders.lend(plan.spec.workspace)
        hidden, image = {self._folders.stockade_home, *homes()}, plan.spec.image
        if plan.spec.is_build:
            return self.images.builder.make_root(folder, plan, self.disks, self._layers, hidden), []
        files, stacks = self.images.files_of(image), self.snapshots.stacks
        root = RootFolder(folder / "disk", plan, self.disks, files, self._layers, stacks)
        root.warnings += self.images.warnings_about(image)
        return root.build(hidden, self._tools_for(plan.spec), self.images.host_layer_of(image)), root.warnings

    async def adopt(self, sandbox_id: str, spec: SandboxSpec) -> LocalInstance | None:
        def capture_again() -> tuple[int, list[Listeners]] | None:
            pause.resume_if_paused(self._sandboxes / sandbox_id)
            pid = choice.runtime_of(self._home, sandbox_id).first_pid()
            if pid is None or earlier_mounts.has_any(self._sandboxes / sandbox_id):
                return None
            try:
                self.disks.adopt(self._sandboxes / sandbox_id)
            except (SandboxFailed, OSError) as error:  # What it holds stays safe, so it may run on.
                log.error("the disks of %s cannot grow until it is started again: %s", sandbox_id, error)
            # On fresh ports: the agent may have taken the old ones meanwhile.
            with open(f"/proc/{pid}/ns/net") as network:
                kernel.setns(network.fileno(), kernel.CLONE_NEWNET)
            return pid, lockdown.capture(spec.host_ports)

        try:
            async with self._start_slots:
                found = await in_own_thread(capture_again)
            if found is None:
                return None
            instance = await self._instance_of(sandbox_id, found[0])
            await self._workers.serve_listeners(sandbox_id, found[1])
        except (FileNotFoundError, ProcessLookupError):  # It ended just now.
            return None
        await instance.find_main()
        return instance

    async def _instance_of(self, sandbox_id: str, pid: int) -> LocalInstance:
        folder = self._sandboxes / sandbox_id

        def read_notes() -> Runtime:
            (runtime := choice.runtime_of(self._home, sandbox_id)).read_state()
            return runtime

        runtime = await asyncio.to_thread(read_notes)
        return LocalInstance(runtime, folder, pid, lambda: self.discard(sandbox_id), self.disks)

    async def discard(self, sandbox_id: str) -> None:
        def discard() -> None:
            pause.resume_if_paused(self._sandboxes / sandbox_id)  # On cgroup v1, nothing frozen can be killed.
            choice.runtime_of(self._home, sandbox_id).delete()
            earlier_mounts.tidy(self._sandboxes / sandbox_id)
            for name in ("main.pid", "log.pipe", "config.json"):
                (self._sandboxes / sandbox_id / name).unlink(missing_ok=True)
            launcher.forget(self._sandboxes / sandbox_id)
            self._layers.release(self._sandboxes / sandbox_id)
            self.disks.release(self._sandboxes / sandbox_id)

        await self.remove_spare(sandbox_id)  # If the sandbox that took it has failed before its start.
        await in_own_thread(discard)
        if not self._starting:
            cgroups.remove_group(self._home)

    async def remove(self, sandbox_id: str) -> None:
        def remove() -> None:
            self.images.builder.release(sandbox_id)
            # Its mounts were never in this namespace, so this cannot reach into a workspace.
            shutil.rmtree(self._sandboxes / sandbox_id, ignore_errors=True)
            self.disks.reserve.release()

        await self.discard(sandbox_id)
        await in_own_thread(remove)

    async def remove_orphans(self, known: Callable[[], Awaitable[set[str]]]) -> None:
        for sandbox_id in set(await asyncio.to_thread(os.listdir, self._sandboxes)) - await known():
            await self.remove(sandbox_id)

    async def read_log(self, sandbox_id: str) -> bytes:
        return await Log(self._sandboxes / sandbox_id).read()

    async def list_volumes(self) -> list[Volume]:
        return await asyncio.to_thread(self.disks.volumes)

    async def delete_volume(self, owner: str, name: str) -> None:
        await asyncio.to_thread(self.disks.delete_volume, owner, name)


def enter_user_namespace(home: Path) -> None:
    """What an ordinary user's server does first, while it has one thread."""
    apparmor.enter_profile()
    for folder in home.glob("sandboxes/*"):
        if (pid := choice.runtime_of(home, folder.name).first_pid()) and user_namespace.enter_that_of(pid):
            return
    user_namespace.enter_new()
