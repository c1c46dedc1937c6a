"""Runs commands in sandboxes, for the `exec` route and for file copies."""

import asyncio
import contextlib
import dataclasses
import posixpath
import shlex
import signal
import time
from collections.abc import AsyncIterator, Awaitable, Callable

from stockade.drivers.driver import Command, Process, Usage
from stockade.model import clock, limits
from stockade.model.errors import CommandNotFound, Conflict, InvalidInput, SandboxFailed
from stockade.model.spec import AGENT_LABEL, FILE_TOOLS, GVISOR
from stockade.server.audit.trail import Trail
from stockade.server.callers import Caller
from stockade.server.registry import Sandbox
from stockade.server.requests import ExecRequest
from stockade.server.sandboxes import denials, environment, incidents, not_found, options
from stockade.server.sandboxes.denial_watch import DenialWatch
from stockade.server.workspaces.service import Report, Workspaces

_KILLED, _TERMINATED, _NOT_FOUND = 137, 143, 127
# Runs each script that follows its size. $0 is busybox.
_MIRROR = 'while read -r size; do eval "$($0 dd bs=$size count=1 iflag=fullblock status=none)"; done'


@dataclasses.dataclass(frozen=True, slots=True)
class Outcome:
    """How a command ended, as its client is told."""

    exit_code: int
    timed_out: bool
    oom_killed: bool
    denials: list[denials.Denial]
    notices: list[str]
    sandbox_ended: bool = False


class Commands:
    """Records and starts each command, and bounds how many run at once."""

    def __init__(self, trail: Trail, workspaces: Workspaces) -> None:
        self._trail, self.workspaces = trail, workspaces
        self._deadlines: set[asyncio.Task[None]] = set()

    @contextlib.asynccontextmanager
    async def process(
        self, caller: Caller, sandbox: Sandbox, command: Command, action: str, detail: str
    ) -> AsyncIterator[Process]:
        """Every command and every copy starts here, with the agent's own privileges."""
        sandbox.running()
        if sandbox.commands >= limits.COMMANDS:
            raise Conflict(f"{limits.COMMANDS} commands are running in {sandbox.stored.name}; wait for one to end")
        sandbox.commands += 1
        try:
            await self._trail.record(caller, action, detail, sandbox.subject)
            instance = sandbox.running()  # Again, after the wait.
            try:
                process = await instance.exec(command)
            except (SandboxFailed, OSError) as error:
                if sandbox.running() is not instance:  # The better cause, if it has ended meanwhile.
                    raise Conflict(f"the sandbox {sandbox.stored.name} has just been restarted; try again") from None
                raise SandboxFailed(str(error)) from None
            with contextlib.closing(process):
                yield process
        finally:
            sandbox.commands -= 1
            sandbox.active_at = time.monotonic()

    @contextlib.asynccontextmanager
    async def exec(self, caller: Caller, sandbox: Sandbox, request: ExecRequest) -> AsyncIterator["Execution"]:
        if request.mirror:
            async with self._mirror(caller, sandbox, request) as mirroring:
                yield mirroring
            return
        image, argv = sandbox.stored.spec.image, tuple(request.command)
        if request.main:
            argv = environment.main_argv(image, argv) or environment.SHELL
        if not argv or not argv[0]:
            raise InvalidInput("there is no command to run; put one after --")
        argv, env, warnings = environment.without_secrets(sandbox, argv, options.check_env(request.env))
        command = environment.command_for(sandbox, argv, env, None, request.terminal, request.main)
        if request.workdir:
            command = dataclasses.replace(command, workdir=posixpath.join(command.workdir, request.workdir))
        mark = (await self.workspaces.sync(sandbox)).mark
        execution = Execution(self._trail, sandbox, request, warnings, lambda: self.workspaces.sync(sandbox, mark))
        try:
            async with self.process(caller, sandbox, command, "sandbox.exec", shlex.join(argv)) as process:
                self._deadlines.add(deadline := execution.follow(process))  # It holds when the client leaves, too.
                deadline.add_done_callback(self._deadlines.discard)
                yield execution
        except CommandNotFound as error:
            if not image.is_host or sandbox.stored.spec.is_build:
                raise
            cause = await asyncio.to_thread(not_found.cause_for, sandbox.stored.spec, argv[0])
            raise CommandNotFound(f"{error}; {cause}") from None

    @contextlib.asynccontextmanager
    async def _mirror(self, caller: Caller, sandbox: Sandbox, request: ExecRequest) -> AsyncIterator["Execution"]:
        """None of the sandbox's variables reach it, so that no option changes what it does."""
        if (folder := sandbox.stored.spec.client_workspace) is None:
            raise InvalidInput(f"the sandbox {sandbox.stored.name} has no workspace on a client; create it with one")
        command = Command((FILE_TOOLS, "sh", "-c", _MIRROR, FILE_TOOLS), {}, "/")
        execution = Execution(self._trail, sandbox, request, [], lambda: self.workspaces.sync(sandbox))
        sandbox.mirrors += 1
        try:
            async with self.process(caller, sandbox, command, "workspace.attach", folder) as process:
                self._deadlines.add(deadline := execution.follow(process))
                deadline.add_done_callback(self._deadlines.discard)
                yield execution
        except CommandNotFound:
            raise SandboxFailed("a client's workspace needs a static busybox on the server; install it there") from None
        finally:
            sandbox.mirrors -= 1


class Execution:
    """One `exec` from its start to its outcome, with its time-out."""

    process: Process

    def __init__(
        self,
        trail: Trail,
        sandbox: Sandbox,
        request: ExecRequest,
        warnings: list[str],
        write_back: Callable[[], Awaitable[Report]],
    ) -> None:
        self.warnings, self._write_back = warnings, write_back
        self._trail, self._sandbox, self._request = trail, sandbox, request
        self._began, self._before = clock.now(), incidents.observe(sandbox)
        self._instance, self._tokens_before = sandbox.access, sandbox.stored.tokens
        self.denial_watch = None if request.terminal is None else DenialWatch(trail, sandbox)
        self._timed_out = self._was_told_to_die = False

    def follow(self, process: Process) -> asyncio.Task[None]:
        self.process = process
        self._deadline = asyncio.create_task(self._enforce_deadline())
        return self._deadline

    async def _enforce_deadline(self) -> None:
        try:
            async with asyncio.timeout(self._request.timeout):
                await self.process.wait()
        except TimeoutError:
            self._timed_out = True
            await self.process.kill_tree()

    def signal(self, number: int) -> None:
        self._was_told_to_die |= number == signal.SIGKILL
        self.process.signal(number)

    async def kill(self) -> None:
        self._was_told_to_die = True
        await self.process.kill_tree()

    async def client_left(self) -> None:
        if self._request.kill_on_close and not self._deadline.done():
            await self.process.kill_tree()

    async def outcome(self) -> Outcome:
        sandbox, status = self._sandbox, await self.process.wait()
        await asyncio.shield(self._deadline)
        before, after = self._before, incidents.observe(sandbox)
        if self._request.main:
            sandbox.change(exit_code=status)
        met, oom_killed = [], False
        if before is not None and after is not None:
            oom_killed = status == _KILLED and self._claim_oom_kill(before, after)
            signs = {
                "memory": after.oom_kills > before.oom_kills,
                "pids": after.forks_refused > before.forks_refused,
                "disk": after.disk_full,
                "host disk": after.disk_shortages > before.disk_shortages,
            }
            met = [limit for limit, sign in signs.items() if sign]
        notices = [sandbox.stored.incidents[limit] for limit in met] + self.process.notices
        if status == _NOT_FOUND and sandbox.stored.spec.image.is_host and not sandbox.stored.spec.is_build:
            notices.append(f"a command was not found; {not_found.possible_causes(sandbox.stored.spec)}")
        has_ended = self._ended_with_sandbox(status)
        if has_ended and status == _KILLED:
            notices.append("the sandbox ended while the command ran")
        most = limits.DENIALS_LISTED
        found, problem = await self._trail.denials(sandbox.stored.id, self._began, limits.DENIALS_READ + 1)
        explained = denials.explain(found, [source for source, _ in sandbox.stored.policy.added])
        if problem:
            notices.append(problem)
        if len(explained) > most or len(found) > limits.DENIALS_READ:
            notices.append(f"more was denied; see `stockade audit --denied --sandbox {sandbox.stored.name}`")
        if (used := sandbox.stored.tokens - self._tokens_before).calls:
            notices.append(used.summary(sandbox.stored.tokens, sandbox.least_budget))
        workspace = await self._write_back()
        unbound = workspace.unbound or tuple(self._request.unbound)
        if unbound and (found or await self._trail.was_turned_away(sandbox.stored.id, self._began)):
            notices.append(_unbound(unbound))
        notices += [workspace.line] if workspace.line else []
        agent = sandbox.stored.spec.labels.get(AGENT_LABEL)
        if agent and self._request.main and self._request.terminal:  # Its last line is often a command to resume.
            notices.append(
                f"to resume, put the agent's words after `stockade agent {agent} --`; alone it has no sandbox"
            )
        return Outcome(status, self._timed_out, oom_killed, explained[:most], notices, has_ended)

    def _ended_with_sandbox(self, status: int) -> bool:
        sandbox = self._sandbox
        if sandbox.is_ending or sandbox.access is not self._instance:
            return status in (_KILLED, _TERMINATED)
        # One that was killed shows only in its lock at first. But a snapshot holds that too.
        return status == _KILLED and sandbox.lock.locked() and not (self._timed_out or self._was_told_to_die)

    def _claim_oom_kill(self, before: Usage, after: Usage) -> bool:
        """For a command that SIGKILL ended. The kernel counts its kills and names no victim, so each kill during the
        command explains at most one such end."""
        if self._timed_out or self._was_told_to_die:
            return False
        kills, claimed = range(before.oom_kills, after.oom_kills), self._sandbox.claimed_oom_kills
        if self._sandbox.stored.spec.runtime == GVISOR:  # One kill ends its kernel, and so every command.
            return bool(kills)
        kill = next((each for each in reversed(kills) if each not in claimed), None)
        if kill is not None:
            claimed.append(kill)
        return kill is not None


def _unbound(variables: tuple[str, ...]) -> str:
    """It names no host: the agent chose those that were called."""
    options = " or ".join(f"--secret {each}@HOST" for each in variables[:3]) + (", and so on" if variables[3:] else "")
    return f"the workspace's secrets are placeholders inside; if a call needed one, add {options}"
