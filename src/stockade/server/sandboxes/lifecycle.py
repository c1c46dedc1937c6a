"""Starts, stops and deletes sandboxes, for the API, the timers and recovery."""

import asyncio
import contextlib
import dataclasses
import logging
import shlex
import time

from stockade.drivers.driver import Instance, Plan, Runner
from stockade.model import limits
from stockade.model.errors import SandboxFailed, StockadeError, Unavailable
from stockade.model.record import Subject
from stockade.model.spec import GVISOR, State
from stockade.policy.grant import Identity
from stockade.policy.identity import new_identity
from stockade.server.audit.trail import Trail
from stockade.server.callers import THE_SERVER, Caller
from stockade.server.credentials import login_files
from stockade.server.proxies.grants import CA_KEY, PROXY_PASSWORD, Grants
from stockade.server.proxies.halt import Halt
from stockade.server.registry import Sandbox, Sandboxes
from stockade.server.sandboxes import environment, incidents
from stockade.server.sandboxes.ports import Ports
from stockade.server.sandboxes.snapshots import Snapshots
from stockade.server.store.store import Store
from stockade.server.workspaces.service import Workspaces

log = logging.getLogger(__name__)

_SHUTDOWN_SECONDS = 0.25
_ANSWER_SECONDS = 0.005  # For an answer to go out, before the work that it does not wait for competes with it.


@dataclasses.dataclass
class Lifecycle:
    """Makes every change of a sandbox's state, under the sandbox's lock. Each leaves it running or cleaned up."""

    store: Store
    trail: Trail
    sandboxes: Sandboxes
    grants: Grants
    halt: Halt
    ports: Ports
    runner: Runner
    roots: str
    workspaces: Workspaces
    server_stopping: asyncio.Event
    snapshots: Snapshots
    _watchers: set[asyncio.Task[None]] = dataclasses.field(default_factory=set)
    _late_removals: int = 0

    async def add(self, caller: Caller, sandbox: Sandbox, identity: Identity | None = None) -> list[str]:
        """Store and start a new sandbox. Returns warnings. One that cannot start is deleted, which frees its name.

        `identity` is that of the spare whose id it has."""
        self.sandboxes.hold(sandbox)
        async with sandbox.lock:
            try:
                await self.sandboxes.check_name(sandbox)
                warnings = await self._equip(sandbox, identity)
                await self.trail.record(caller, "sandbox.create", _summary(sandbox), sandbox.subject)
                await self.sandboxes.add(sandbox)
            except BaseException:
                await self.grants.revoke(sandbox)
                self.sandboxes.drop(sandbox)
                raise
            try:
                return warnings + await self._boot(sandbox)
            except StockadeError:
                with contextlib.suppress(StockadeError, OSError):  # The first cause is the one to report.
                    await self.workspaces.finish(sandbox, for_good=True)
                    await self._remove(THE_SERVER, sandbox, "it could not be started", sandbox.subject)
                raise

    async def start(self, caller: Caller, sandbox: Sandbox) -> list[str]:
        async with sandbox.lock:
            if sandbox.is_deleted or sandbox.instance is not None:
                sandbox.running()
                return []
            self.halt.check()
            await self.trail.record(caller, "sandbox.start", _summary(sandbox), sandbox.subject)
            sandbox.enter(State.CREATING)
            sandbox.change(incidents={}, exit_code=None)
            sandbox.claimed_oom_kills.clear()
            sandbox.uncollected_since, sandbox.has_lost_client = None, False
            await self._equip(sandbox)
            await self.sandboxes.save_if_possible(sandbox)
            return await self._boot(sandbox)

    async def stop(self, caller: Caller, sandbox: Sandbox, cause: str | None = None) -> None:
        async with sandbox.lock:
            if sandbox.instance is not None:
                self.trail.note(caller, "sandbox.stop", cause, sandbox.subject)
                await self.end(sandbox, State.STOPPED, cause, limits.STOP_SECONDS)

    async def delete(self, caller: Caller, sandbox: Sandbox, cause: str | None = None) -> None:
        if sandbox.instance is not None and sandbox.stored.state is State.RUNNING:
            sandbox.instance.kill()  # Without waiting for the lock, which a `stop` may hold for seconds.
        async with sandbox.lock:
            if sandbox.is_deleted:
                return
            subject = sandbox.subject
            if sandbox.instance is not None:
                await self.end(sandbox, State.STOPPED, "it was deleted", for_good=True)
            else:
                await self.workspaces.finish(sandbox, for_good=True)
            await self._remove(caller, sandbox, cause, subject)

    async def delete_files_last(self, caller: Caller, sandbox: Sandbox, only_files_are_left: asyncio.Event) -> None:
        """Sets the event once it is killed, has no grant and is not listed, unless the caller has to wait for all."""
        spec, instance = sandbox.stored.spec, sandbox.instance
        shares_files = spec.any_workspace or spec.volumes or spec.layers
        is_crowded = self._late_removals >= limits.LATE_REMOVALS
        if instance is None or shares_files or is_crowded or self.store.replica or sandbox.lock.locked():
            return await self.delete(caller, sandbox)
        instance.kill()
        subject = sandbox.subject
        async with sandbox.lock:
            if sandbox.instance is instance:
                self._late_removals += 1
                try:
                    sandbox.is_ending = True
                    await self.grants.revoke(sandbox)
                    with contextlib.suppress(Unavailable):  # As on a full disk, where the files have to go first.
                        await self._forget(caller, sandbox, None, subject)
                        only_files_are_left.set()
                        await asyncio.sleep(_ANSWER_SECONDS)
                    await self.end(sandbox, State.STOPPED, "it was deleted", for_good=True)
                    await self.runner.remove(sandbox.stored.id)
                finally:
                    self._late_removals -= 1
        await self.delete(caller, sandbox)  # Nothing is left to do, unless a step has failed.

    async def _remove(self, caller: Caller, sandbox: Sandbox, cause: str | None, subject: Subject) -> None:
        await self.runner.remove(sandbox.stored.id)
        await self._forget(caller, sandbox, cause, subject)

    async def _forget(self, caller: Caller, sandbox: Sandbox, cause: str | None, subject: Subject) -> None:
        await self.store.database.change(self.store.sandboxes.delete, sandbox.stored.id)
        self.sandboxes.drop(sandbox)
        self.trail.note(caller, "sandbox.delete", cause, subject)
        if sandbox.stored.spec.layers:
            await self.snapshots.collect()

    async def end(
        self, sandbox: Sandbox, state: State, cause: str | None, grace: float = 0, for_good: bool = False
    ) -> None:
        """With its lock held. The CA's key and the proxy credential end here."""
        incidents.observe(sandbox)
        instance, sandbox.is_ending = sandbox.instance, True
        try:
            await (self.runner.discard(sandbox.stored.id) if instance is None else instance.end(grace))
        finally:
            if instance is not None and instance.main_status is not None:
                sandbox.change(exit_code=instance.main_status)
            sandbox.instance, sandbox.is_ending = None, False
            sandbox.enter(state, cause)
            await self.grants.revoke(sandbox)
            sandbox.change(ca_certificate=None)
            for key in (CA_KEY, PROXY_PASSWORD):
                sandbox.secrets.pop(key, None)
            await self.workspaces.finish(sandbox, for_good)
            if not for_good:
                await self.sandboxes.save_if_possible(sandbox)

    def watch(self, sandbox: Sandbox, instance: Instance) -> None:
        self._watchers.add(watcher := asyncio.create_task(self._notice_end(sandbox, instance)))
        watcher.add_done_callback(self._watchers.discard)

    async def _equip(self, sandbox: Sandbox, identity: Identity | None = None) -> list[str]:
        await self.grants.learn_shapes(sandbox)
        identity = identity or new_identity(sandbox.stored.id)
        sandbox.secrets |= {CA_KEY: identity.ca_key, PROXY_PASSWORD: identity.proxy_password}
        sandbox.change(ca_certificate=identity.ca_certificate)
        self.grants.prepare(sandbox)
        spec = sandbox.stored.spec
        command, env, warnings = environment.without_secrets(sandbox, spec.command, spec.env)
        for variable in spec.former_placeholders.keys() & sandbox.variables.keys():  # A fork has its parent's -e.
            former, own = spec.former_placeholders[variable], sandbox.variables[variable]
            env = {name: value.replace(former, own) for name, value in env.items()}
        sandbox.change(spec=dataclasses.replace(spec, command=command, env=env))
        return warnings

    async def _boot(self, sandbox: Sandbox) -> list[str]:
        stored = sandbox.stored
        try:
            await self.grants.issue(sandbox)
            trust_bundle = f"{stored.ca_certificate}{self.roots}"
            layout, warnings = await self.workspaces.open(sandbox)
            plan = Plan(
                stored.id, stored.name, stored.owner, stored.spec, trust_bundle, sandbox.secrets[PROXY_PASSWORD], layout
            )
            sandbox.instance = instance = await self.runner.start(plan)
            if instance.image is not None:
                sandbox.change(spec=dataclasses.replace(stored.spec, image=instance.image))
            sandbox.written_files = {}
            await login_files.write_new(sandbox)
            await login_files.replace_former_placeholders(sandbox)
            await login_files.write_first_settings(sandbox)
            await self.ports.expose(sandbox)
            if stored.spec.command and stored.spec.client_workspace is None:  # Else it waits for its files.
                await instance.launch(environment.command_for(sandbox, stored.spec.command))
            sandbox.enter(State.RUNNING)
            await self.sandboxes.save(sandbox)
        except Exception as error:
            if not isinstance(error, StockadeError | OSError):
                log.exception("%s failed to start", stored.name)
            self.trail.note(THE_SERVER, "sandbox.fail", str(error), sandbox.subject)
            with contextlib.suppress(StockadeError):  # The first cause is the one to report.
                await self.end(sandbox, State.FAILED, str(error))
            raise error if isinstance(error, StockadeError) else SandboxFailed(str(error)) from None
        sandbox.active_at = time.monotonic()
        self.watch(sandbox, instance)
        return warnings + instance.warnings

    async def _notice_end(self, sandbox: Sandbox, instance: Instance) -> None:
        said = await instance.wait()
        async with sandbox.lock:
            if sandbox.instance is not instance:
                return
            incidents.observe(sandbox)
            cause = said or sandbox.stored.incidents.get("memory")
            if cause is None and await self._server_stops_too():
                state, action, cause = State.STOPPED, "sandbox.stop", "it ended with the server, as in a reboot"
            else:
                state, action, cause = State.FAILED, "sandbox.fail", cause or "its first process was killed"
            self.trail.note(THE_SERVER, action, cause, sandbox.subject)
            await self.end(sandbox, state, cause)

    async def _server_stops_too(self) -> bool:
        """At a shutdown or a logout, systemd signals the server and its sandboxes in any order."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.server_stopping.wait(), _SHUTDOWN_SECONDS)
        return self.server_stopping.is_set()


def _summary(sandbox: Sandbox) -> str:
    spec = sandbox.stored.spec
    parts = [f"image {spec.image.reference}" + (f" {spec.image.digest}" if spec.image.digest else "")]
    parts += [f"snapshot {spec.snapshot}"] if spec.snapshot else []
    parts += [f"fork of {spec.forked_from}"] if spec.forked_from else []
    parts += [f"runtime {spec.runtime}"] if spec.runtime == GVISOR else []
    parts += [f"workspace {spec.workspace}"] if spec.workspace else []
    parts += [f"client's workspace {spec.client_workspace}"] if spec.client_workspace else []
    parts += ["review"] if spec.review else []
    parts += [f"write-back {each}" for each in spec.write_back] + [f"reveal {each}" for each in spec.reveal]
    parts += ["writable git"] if spec.writable_git else []
    parts += [f"mount {folder}" for folder in spec.mounts]
    parts += [f"host port {port}" for port in spec.host_ports]
    parts += [f"volume {volume.name}" for volume in spec.volumes]
    parts += [f"command {shlex.join(spec.command)}"] if spec.command else []
    return ", ".join(parts)
