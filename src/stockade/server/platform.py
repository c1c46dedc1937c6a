"""Constructs the server's services, and connects them to each other."""

import asyncio
import contextlib
import logging
import socket
import threading
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from stockade.drivers.driver import Capabilities, Driver, Logs, Recovery, Volumes
from stockade.model.backup import Backup
from stockade.model.errors import Unavailable
from stockade.server.access.sign_on import SignOn
from stockade.server.access.tokens import Tokens
from stockade.server.audit.trail import Trail
from stockade.server.callers import THE_SERVER, Caller
from stockade.server.certificates import Certificates
from stockade.server.credentials.sources import TokenEndpoints
from stockade.server.credentials.vault import Vault
from stockade.server.data_plane import DataPlane
from stockade.server.key_rotation import KeyRotation
from stockade.server.policies.stored import Policies
from stockade.server.policies.tunnels import Tunnels
from stockade.server.proxies.grants import Grants
from stockade.server.proxies.halt import Halt
from stockade.server.registry import Sandboxes
from stockade.server.sandboxes.admission import Admission
from stockade.server.sandboxes.approvals import Approvals
from stockade.server.sandboxes.builds import Builds
from stockade.server.sandboxes.client_workspaces import ClientWorkspaces
from stockade.server.sandboxes.commands import Commands
from stockade.server.sandboxes.exceptions import Exceptions
from stockade.server.sandboxes.files import Files
from stockade.server.sandboxes.images import Images
from stockade.server.sandboxes.lifecycle import Lifecycle
from stockade.server.sandboxes.meters import Meters
from stockade.server.sandboxes.ports import Ports
from stockade.server.sandboxes.recovery import recover
from stockade.server.sandboxes.snapshots import Snapshots
from stockade.server.sandboxes.spares import SparePool
from stockade.server.sandboxes.terminals import Terminals
from stockade.server.sandboxes.timers import Timers
from stockade.server.settings import Settings
from stockade.server.store.store import Store
from stockade.server.workspaces.service import Workspaces

log = logging.getLogger(__name__)

T = TypeVar("T")

_THREADS = 32  # They wait for the database and the disk.
_LAST_CHANGES_SECONDS = 10.0


class Platform:
    """All the services of one server. Routes reach them through it, and it runs their background tasks."""

    def __init__(
        self,
        home: Path,
        settings: Settings,
        store: Store,
        driver: Driver,
        data_plane: DataPlane,
        proxy_address: str,
        spares: SparePool,
        ports_url: str | None = None,
    ) -> None:
        self.home, self.settings, self.store = home, settings, store
        self.capabilities: Capabilities = driver
        self.recovery: Recovery = driver
        self.logs: Logs = driver
        self.volumes: Volumes = driver
        self.data_plane, self.proxy_address = data_plane, proxy_address
        self.api_address: str | None = None
        self.back_up: Callable[[Caller, str], Coroutine[None, None, Backup]] | None = (
            None  # Only one machine's server can.
        )
        self.stopping = asyncio.Event()
        self.trail = trail = Trail(store, data_plane, settings.retention, settings.exports)
        self.key_rotation, self.certificates = KeyRotation(store, trail), Certificates()
        self.sandboxes = Sandboxes(store)
        self.policies = Policies(store, trail, lambda names: self.grants.refresh_under(names))
        self.tunnels = Tunnels(store, trail, lambda: self.grants.refresh_all())
        endpoints = TokenEndpoints(data_plane, self.policies, self.tunnels)
        self.credentials = Vault(store, trail, endpoints, lambda name: self.grants.refresh_users_of(name))
        self.grants: Grants = Grants(store, self.sandboxes, self.policies, self.credentials, self.tunnels, data_plane)
        self.exceptions = Exceptions(self.sandboxes, self.grants, trail)
        self.approvals = Approvals(self.sandboxes, self.exceptions, trail)
        self.halt = Halt(store, trail, data_plane)
        self.ports = Ports(data_plane, settings.ports_host, ports_url)
        self.workspaces = Workspaces(home, trail, self.sandboxes)
        self.snapshots = Snapshots(
            driver.snapshots, store.database, self.sandboxes, self.workspaces, trail, settings.snapshot_space
        )
        self.lifecycle = Lifecycle(
            store,
            trail,
            self.sandboxes,
            self.grants,
            self.halt,
            self.ports,
            driver,
            settings.roots,
            self.workspaces,
            self.stopping,
            self.snapshots,
        )
        self.images = Images(driver.images, self.lifecycle, data_plane, settings.corporate_proxy)
        self._spares = spares
        self.admission = Admission(settings, self.lifecycle, self.images, self.capabilities, self.volumes, self._spares)
        self.commands = Commands(trail, self.workspaces)
        self.terminals = Terminals(self.commands, self.sandboxes, trail)
        self.files = Files(self.commands)
        self.client_workspaces = ClientWorkspaces(self.lifecycle)
        self.timers = Timers(self.lifecycle, data_plane, self.client_workspaces)
        self.builds = Builds(
            driver.images.builder, self.images, self.admission, self.lifecycle, self.commands, self.timers, self.whole
        )
        self.meters = Meters(self.sandboxes)
        self.tokens = Tokens(store, trail)
        self.sign_on = SignOn(settings.sign_on, self.tokens, trail, settings.roots, settings.corporate_proxy)
        self._changes: set[asyncio.Task[Any]] = set()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
        self.store.database.loop_thread = threading.get_ident()
        self.trail.note(THE_SERVER, "server.start")
        await recover(self.lifecycle, self.recovery, self.policies)
        await self.snapshots.collect()  # What a server that died was writing.
        chores = [
            asyncio.create_task(each)
            for each in (self.trail.keep(), self.timers.run(), self.workspaces.keep(), self.stopping.wait())
        ]
        chores += map(asyncio.create_task, (self.key_rotation.keep(), self.certificates.keep()))
        chores.append(sparing := asyncio.create_task(self._spares.keep()))
        stopper = asyncio.create_task(self._stop_with_any(chores))
        try:
            yield
        finally:
            self.stopping.set()
            await stopper
            if self._changes:
                await asyncio.wait(self._changes, timeout=_LAST_CHANGES_SECONDS)
            await self.meters.saved()
            await asyncio.wait([sparing], timeout=_LAST_CHANGES_SECONDS)
            await self._spares.close()
            await self.trail.catch_up()

    async def _stop_with_any(self, chores: list[asyncio.Task[Any]]) -> None:
        """A server whose trail or timers have failed must not go on. The next command starts another."""
        done, pending = await asyncio.wait(chores, return_when=asyncio.FIRST_COMPLETED)
        self.stopping.set()
        for chore in pending:
            chore.cancel()
        for error in filter(None, (chore.exception() for chore in done)):
            log.error("the server stops", exc_info=error)

    async def whole(self, change: Coroutine[None, None, T]) -> T:
        """Carry a change through, even if its caller goes away meanwhile."""
        self._changes.add(task := asyncio.create_task(change))
        task.add_done_callback(self._changes.discard)
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        return await asyncio.shield(task)

    async def connect(self, sandbox_id: str, port: int) -> socket.socket:
        if (sandbox := self.sandboxes.by_id(sandbox_id)) is None or sandbox.access is None:
            raise Unavailable("the sandbox has ended")
        try:
            return await sandbox.access.connect(port)
        except OSError:
            raise Unavailable(f"nothing answers on port {port} of the sandbox's localhost") from None

    async def ask(self, sandbox_id: str, question: object) -> tuple[str, str | None]:
        return await self.approvals.ask(sandbox_id, question)

    async def admit(self, sandbox_id: str, admission: object) -> object:
        return await self.meters.admit(sandbox_id, admission)

    async def spend(self, sandbox_id: str, spending: object) -> None:
        self.meters.spend(sandbox_id, spending)

    async def renew(self, sandbox_id: str, name: str) -> None:
        sandbox = self.sandboxes.by_id(sandbox_id)
        if sandbox is None or sandbox.grant is None or name not in (each.name for each in sandbox.grant.credentials):
            raise Unavailable("it has been withdrawn")
        await self.whole(self.credentials.renew(sandbox.stored.owner, name))
