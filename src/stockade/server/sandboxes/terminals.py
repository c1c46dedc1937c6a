"""The service behind `stockade attach`: starts lasting commands, finds them, and remembers how they ended."""

import asyncio
import contextlib
import dataclasses
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Iterator

from stockade.model import clock, limits
from stockade.model.errors import Conflict, InvalidInput
from stockade.server.audit.trail import Trail
from stockade.server.callers import Caller
from stockade.server.registry import Sandbox, Sandboxes
from stockade.server.requests import ExecRequest
from stockade.server.sandboxes.commands import Commands, Outcome
from stockade.server.sandboxes.lasting_terminal import LastingTerminal, Viewer


@dataclasses.dataclass(frozen=True, slots=True)
class TerminalView:
    """A lasting command that runs, or has lately ended."""

    name: str  # Of its sandbox, as are the next three.
    id: str
    owner: str
    workspace: str | None
    created: str
    remove: bool  # The sandbox is deleted when the command ends.
    is_attached: bool = False
    is_deleted: bool = False
    ended: str | None = None
    outcome: Outcome | None = None


class Terminals:
    """This server's lasting commands, at most one in a sandbox. They are in memory only, and end with the server."""

    def __init__(self, commands: Commands, sandboxes: Sandboxes, trail: Trail) -> None:
        self._commands, self._sandboxes, self._trail = commands, sandboxes, trail
        self._running: dict[Sandbox, tuple[LastingTerminal, TerminalView]] = {}
        self._tasks: dict[Sandbox, asyncio.Task[None] | None] = {}  # None while the command starts.
        self._ended: deque[TerminalView] = deque(maxlen=limits.ENDED_TERMINALS)

    def visible(self, caller: Caller) -> list[TerminalView]:
        caller.require_writer("attach to a command")
        views = [dataclasses.replace(view, is_attached=bool(each.viewer)) for each, view in self._running.values()]
        views += [dataclasses.replace(each, is_deleted=not self._sandboxes.by_id(each.id)) for each in self._ended]
        return [each for each in views if caller.sees(each.owner)]

    @contextlib.asynccontextmanager
    async def start(
        self, caller: Caller, sandbox: Sandbox, request: ExecRequest
    ) -> AsyncIterator[tuple[LastingTerminal, Viewer]]:
        """The command takes over the sandbox's lease, if there is one."""
        if request.terminal is None or not request.main or request.mirror or request.kill_on_close:
            raise InvalidInput("`lasting` needs `terminal` and `main`, and excludes `mirror` and `kill_on_close`")
        if sandbox in self._tasks:
            raise Conflict(f"a lasting command runs there already; run `stockade attach {sandbox.stored.name}`")
        self._tasks[sandbox], running = None, contextlib.AsyncExitStack()
        try:
            execution = await running.enter_async_context(self._commands.exec(caller, sandbox, request))
        except BaseException:
            del self._tasks[sandbox]
            raise
        stored, terminal = sandbox.stored, LastingTerminal(execution, request.terminal)
        now, is_leased = clock.format_time(clock.now()), stored.lease is not None
        view = TerminalView(stored.name, stored.id, stored.owner, stored.spec.any_workspace, now, is_leased)
        self._running[sandbox], sandbox.lease_ends = (terminal, view), math.inf
        self._tasks[sandbox] = asyncio.create_task(self._keep(sandbox, running))
        with self._viewed(caller, sandbox, terminal, None) as viewer:
            yield terminal, viewer

    @contextlib.asynccontextmanager
    async def attach(
        self, caller: Caller, sandbox: Sandbox, size: tuple[int, int]
    ) -> AsyncIterator[tuple[LastingTerminal, Viewer]]:
        if sandbox not in self._running:
            name = sandbox.stored.name
            raise Conflict(f"no command in {name} is left on a terminal; `stockade exec {name} -- COMMAND` starts one")
        terminal = self._running[sandbox][0]
        detail = "it takes over from another terminal" if terminal.viewer else None
        await self._trail.record(caller, "sandbox.attach", detail, sandbox.subject)
        with self._viewed(caller, sandbox, terminal, size) as viewer:
            yield terminal, viewer

    @contextlib.contextmanager
    def _viewed(
        self, caller: Caller, sandbox: Sandbox, terminal: LastingTerminal, size: tuple[int, int] | None
    ) -> Iterator[Viewer]:
        try:
            with terminal.viewed(size) as viewer:
                yield viewer
        finally:
            if sandbox in self._running:
                self._trail.note(caller, "sandbox.detach", None, sandbox.subject)

    async def _keep(self, sandbox: Sandbox, running: contextlib.AsyncExitStack) -> None:
        terminal, view = self._running[sandbox]
        try:
            async with running:
                if (lease := sandbox.stored.lease) and sandbox.stored.spec.client_workspace:
                    sandbox.change(lease=dataclasses.replace(lease, awaits_client=True))
                    await self._sandboxes.save_if_possible(sandbox)
                outcome = await terminal.run()
                self._ended.append(dataclasses.replace(view, ended=clock.format_time(clock.now()), outcome=outcome))
                del self._running[sandbox]
        finally:
            self._running.pop(sandbox, None)
            del self._tasks[sandbox]
            # A client that is there deletes the sandbox itself, after it has fetched its workspace's changes.
            is_watched = terminal.viewer is not None and not terminal.viewer.is_stalled
            sandbox.lease_ends = time.monotonic() + (limits.LEASE_SECONDS if is_watched else 0)
