"""Keeps each sandbox's workspace served for as long as the sandbox runs, and passes the user's commands on."""

import asyncio
import collections
import contextlib
import dataclasses
import logging
import os
import sys
from collections.abc import Coroutine
from pathlib import Path
from typing import Any, NamedTuple

from stockade.model.errors import SandboxFailed, StockadeError
from stockade.model.facts import Facts, WorkspaceChange
from stockade.model.record import Subject
from stockade.model.text import printable
from stockade.model.workspace_layout import WorkspaceLayout
from stockade.server.audit.trail import Trail
from stockade.server.callers import THE_SERVER, Caller
from stockade.server.registry import Sandbox, Sandboxes
from stockade.server.workspaces.host_process import Ended, HostProcess, Message
from stockade.workspace.paths import chosen_in
from stockade.workspace.settings import Settings
from stockade.workspace.state.places import Place, Places

log = logging.getLogger(__name__)

_RESTART_SECONDS = 1.0
_PRUNE_SECONDS = 3600.0
_ROOM_SECONDS = 2.0  # Between two looks at the free space.
_RECORDED_PATHS = 200  # The record's own bound cuts them further.


class Report(NamedTuple):
    """What has happened in a workspace since an earlier report's `mark`."""

    mark: int = 0
    line: str | None = None
    unbound: tuple[str, ...] = ()


class Recent(NamedTuple):
    """A folder and its latest sandbox. `revision` changes when more or less comes to be held there."""

    folder: str
    id: str
    sandbox: str
    revision: int


@dataclasses.dataclass
class _Served:
    place: Place
    process: HostProcess
    restarting: asyncio.Lock = dataclasses.field(default_factory=asyncio.Lock)


class Workspaces:
    def __init__(self, home: Path, trail: Trail, sandboxes: Sandboxes) -> None:
        self._places, self._trail, self._sandboxes = Places(f"{home}/folders"), trail, sandboxes
        self._served: dict[str, _Served] = {}
        self._spare: asyncio.Task[HostProcess] | None = None  # Started ahead, since Python takes a while to load.
        self._tasks: set[asyncio.Task[None]] = set()
        self._may_prune = asyncio.Event()
        self._revisions = collections.Counter[str]()  # By the place's path.

    async def open(self, sandbox: Sandbox) -> tuple[WorkspaceLayout | None, list[str]]:
        """Before the sandbox starts, or when it is adopted. Returns what to mount, and warnings."""
        stored = sandbox.stored
        if stored.spec.workspace is None:
            return None, []
        place = await asyncio.to_thread(self._places.of_sandbox, stored.id)
        place = place or await asyncio.to_thread(self._places.add, stored.spec.workspace, stored.id, stored.name)
        process, answer = await self._serve(sandbox, place)
        self._served[stored.id] = _Served(place, process)
        copy, folders, files, borrowed, top = answer["layout"]
        layout = WorkspaceLayout(copy, tuple(folders), tuple(files), tuple(map(tuple, borrowed)), top)
        if copy != f"{place.state}/runs/{stored.id}/copy":
            raise SandboxFailed("the workspace's copy is not where it belongs")
        return layout._replace(owner=place.uid), answer["warnings"]

    async def has_run(self, sandbox: Sandbox) -> bool:
        return await asyncio.to_thread(self._places.of_sandbox, sandbox.stored.id) is not None

    async def sync(self, sandbox: Sandbox, since: int = sys.maxsize) -> Report:
        """Returns when both sides have what the other had at the call."""
        if (served := self._served.get(sandbox.stored.id)) is None:
            return Report()
        try:
            try:
                answer = await served.process.ask({"action": "sync", "since": since})
            except Ended:
                if not await self._restart(sandbox, served):
                    return Report()
                answer = await served.process.ask({"action": "sync", "since": 0})
        except StockadeError as error:
            return Report(line=f"workspace: its changes wait in the sandbox's copy: {error}")
        return Report(answer["mark"], answer["line"], tuple(answer["unbound"]))

    async def finish(self, sandbox: Sandbox, for_good: bool) -> None:
        """Once nothing runs in the sandbox. What cannot be done now, the next command on the workspace does."""
        if sandbox.stored.spec.workspace is None:
            return
        try:
            if (served := self._served.get(sandbox.stored.id)) is not None:
                self._revisions[served.place.path] += 1
                async with served.restarting:  # A process that is starting has the run already.
                    self._served.pop(sandbox.stored.id, None)
                with contextlib.suppress(Ended), contextlib.closing(served.process):
                    await served.process.ask({"action": "finish", "release": for_good})
                    return
            if place := await asyncio.to_thread(self._places.of_sandbox, sandbox.stored.id):
                action = "release" if for_good else "catch-up"
                await self._once(THE_SERVER, place, {"action": action, "sandbox": sandbox.stored.id})
        except StockadeError as error:
            log.error("the workspace of %s was not finished: %s", sandbox.stored.name, error)
        finally:
            if for_good:
                self._may_prune.set()

    async def folders(self, caller: Caller) -> list[str]:
        caller.require_admin("see host folders")
        return [each.folder for each in await asyncio.to_thread(self._places.all)]

    async def recent(self, caller: Caller) -> list[Recent]:
        """The latest first."""
        caller.require_admin("see host folders")
        latest = await asyncio.to_thread(self._places.latest)
        return [Recent(place.folder, *run, self._revisions[place.path]) for place, run in latest.items()]

    async def command(
        self,
        caller: Caller,
        action: str,
        folder: str | None,
        name: str | None,
        chosen: list[str],
        patches: bool = True,
        **seen: object,
    ) -> Message:
        """`folder` is where the user stands, from which the `chosen` paths start. `seen` is as `commands.Seen`."""
        caller.require_admin("work on a host folder")
        place = await asyncio.to_thread(self._places.find, folder, name)
        request = {
            "action": action,
            "sandbox": name,
            "paths": chosen_in(place.folder, folder, chosen),
            "patches": patches,
            "seen": seen,
        }
        if action not in ("diff", "log"):
            await self._trail.record(caller, "workspace.request", f"{action} in {printable(place.folder)}")
        await self._sync_all(place)
        answer = await self._once(caller, place, request)
        if action not in ("diff", "log"):
            await self._sync_all(place)
        return {"folder": place.folder, **answer}

    async def forget(self, folder: str) -> None:
        """Of a scratch folder whose sandboxes have been deleted."""
        await asyncio.to_thread(self._places.forget, folder)

    async def keep(self) -> None:
        """Finishes what a crash has left, and then prunes, until cancelled."""
        try:
            for place, run_id in await asyncio.to_thread(self._places.unreleased):
                if self._sandboxes.by_id(run_id) is None:
                    with contextlib.suppress(StockadeError):
                        await self._once(THE_SERVER, place, {"action": "release", "sandbox": run_id})
            while True:
                self._may_prune.clear()
                await asyncio.to_thread(self._places.prune)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._until_pruning_helps(), _PRUNE_SECONDS)
                await asyncio.sleep(_RESTART_SECONDS)
        finally:
            served, self._served = self._served, {}
            for each in served.values():
                each.process.close()

    async def _until_pruning_helps(self) -> None:
        """A sandbox has been deleted, or spare copies lie on a nearly full disk."""
        while not self._may_prune.is_set():
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._may_prune.wait(), _ROOM_SECONDS)
            if await asyncio.to_thread(self._places.spares_must_go):
                return

    async def _serve(self, sandbox: Sandbox, place: Place) -> tuple[HostProcess, Message]:
        spec, process = sandbox.stored.spec, await self._take_process()
        settings = Settings(
            place.folder,
            sandbox.stored.name,
            spec.review,
            spec.write_back,
            spec.reveal,
            spec.read_only,
            spec.hidden,
            spec.writable_git,
            tuple(sandbox.variables.items()),
            at_host_path=spec.workspace_paths[-1] == place.folder,
            on_path=spec.callers_path,
        )
        process.on_events = lambda events: self._record(THE_SERVER, place, sandbox.subject, events)
        request = {"action": "serve", "sandbox": sandbox.stored.id, "settings": settings._asdict()}
        try:
            answer = await process.ask(_about(place) | request)
        except BaseException:
            process.close()
            raise
        process.listening.add_done_callback(lambda _: self._in_background(self._keep_served(sandbox)))
        return process, answer

    async def _keep_served(self, sandbox: Sandbox) -> None:
        while (served := self._served.get(sandbox.stored.id)) and served.process.listening.done():
            await asyncio.sleep(_RESTART_SECONDS)
            with contextlib.suppress(StockadeError, OSError):
                await self._restart(sandbox, served)

    async def _restart(self, sandbox: Sandbox, served: _Served) -> bool:
        """False if the sandbox has ended."""
        async with served.restarting:
            if self._served.get(sandbox.stored.id) is served and served.process.listening.done():
                served.process, _ = await self._serve(sandbox, served.place)
            if self._served.get(sandbox.stored.id) is not served:
                served.process.close()
                return False
            return True

    async def _sync_all(self, place: Place) -> None:
        ids = [sandbox_id for sandbox_id, served in self._served.items() if served.place.path == place.path]
        await asyncio.gather(*(self.sync(each) for each in map(self._sandboxes.by_id, ids) if each is not None))

    async def _once(self, caller: Caller, place: Place, request: Message) -> Message:
        events: list[Any] = []
        with contextlib.closing(await self._take_process()) as process:
            process.on_events = events.extend
            answer = await process.ask(_about(place) | {"paths": [], "patches": False} | request)
        if events:
            known = self._sandboxes.by_id(answer["id"])
            self._record(caller, place, known.subject if known else Subject(answer["sandbox"], answer["id"]), events)
        return answer

    async def _take_process(self) -> HostProcess:
        spare, self._spare = self._spare, None
        process = await (spare or HostProcess.start())
        asyncio.get_running_loop().call_later(_RESTART_SECONDS / 2, self._start_spare)
        return await HostProcess.start() if process.listening.done() else process

    def _start_spare(self) -> None:
        self._spare = self._spare or asyncio.create_task(HostProcess.start())

    def _record(self, caller: Caller, place: Place, subject: Subject, events: list[Any]) -> None:
        for action, changed, reason in events:
            self._revisions[place.path] += action != "write"
            detail, facts = described(place.folder, changed, len(changed), reason)
            self._trail.note(
                THE_SERVER if action in ("write", "hold") else caller, f"workspace.{action}", detail, subject, facts
            )

    def _in_background(self, work: Coroutine[None, None, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)


def described(folder: str, changed: list[str], count: int, reason: str | None) -> tuple[str, Facts]:
    """A record's detail and facts, for `count` paths of which `changed` has the first."""
    paths = tuple(changed[:_RECORDED_PATHS])
    names = ", ".join(printable(os.fsencode(each).decode(errors="backslashreplace")) for each in paths[:10])
    detail = names + (f" and {count - 10} more" if count > 10 else "") + (f": {printable(reason)}" if reason else "")
    return detail, Facts(workspace=WorkspaceChange(folder, count, paths, reason))


def _about(place: Place) -> Message:
    return {"state": place.state, "folders": [place.folder], "uid": place.uid, "gid": place.gid}
