"""The server's part in a workspace that lies on a client's machine, for the API and the timers.

The client's host side keeps the sandbox's folder in step through an `exec`. The server opens no file of either.
"""

import asyncio
import contextlib
import hmac
import json
import logging
import time
from dataclasses import dataclass

from stockade.drivers.driver import STDOUT, Command
from stockade.model import limits
from stockade.model.errors import CommandNotFound, Conflict, Forbidden, InvalidInput, StockadeError
from stockade.model.record import Subject
from stockade.model.spec import FILE_TOOLS
from stockade.model.workspace_layout import COLLECTED
from stockade.server.callers import THE_SERVER, Caller
from stockade.server.registry import Sandbox
from stockade.server.requests import WorkspaceReport
from stockade.server.sandboxes import environment
from stockade.server.sandboxes.lifecycle import Lifecycle
from stockade.server.workspaces.service import described

log = logging.getLogger(__name__)

# $0 is busybox. Our own programs are spared, since on a cluster they report how the main command ends.
_ASK_TO_END = f"""signal() {{
    for each in /proc/[0-9]*; do
        name=$($0 head -c 11 $each/cmdline)
        [ -n "$name" -a "$name" != /.stockade/ ] && kill -$1 ${{each#/proc/}} && echo one
    done
}}
signal TERM; end=$(($($0 date +%s) + {int(limits.STOP_SECONDS)}))
while [ -n "$(signal 0)" -a $($0 date +%s) -le $end ]; do $0 sleep 0.1; done"""
_KILL = "read -r _; kill -KILL -1"  # It waits: on a cluster it also kills the helper that reports its start.
_SCRIPT_SECONDS = 60.0


@dataclass
class Attachment:
    """What a host side needs to know of a running sandbox."""

    started: int  # Differs from one start to the next, each of which begins with an empty folder.
    paths: list[str]
    mounted: list[str]  # Volumes and writable copies, which are no part of the workspace.
    placeholders: dict[str, str]  # Of each `--secret`.
    receipt: str  # With it, changes can be reported after the sandbox's deletion too.


class ClientWorkspaces:
    def __init__(self, lifecycle: Lifecycle) -> None:
        self._trail, self._key = lifecycle.trail, lifecycle.store.receipt_key

    def describe(self, sandbox: Sandbox) -> Attachment:
        stored, spec = sandbox.stored, sandbox.stored.spec
        about = json.dumps([stored.name, stored.id, stored.owner, _folder_of(sandbox)])
        return Attachment(
            stored.changed,
            list(spec.workspace_paths),
            [*spec.writable, *spec.mounts, *(each.path for each in spec.volumes)],
            {variable: sandbox.variables[variable] for variable in stored.secret_hosts},
            f"{self._signature(about)} {about}",
        )

    async def launch(self, sandbox: Sandbox) -> None:
        """The main command, which has waited for its files. Once for each start."""
        async with sandbox.lock:
            _folder_of(sandbox)
            instance = sandbox.instance
            assert instance is not None
            if (command := sandbox.stored.spec.command) and not instance.main_running and instance.main_status is None:
                await instance.launch(environment.command_for(sandbox, command))

    async def end_processes(self, caller: Caller, sandbox: Sandbox, gently: bool) -> None:
        """Its files stay, so that the last round finds them at rest."""
        _folder_of(sandbox)
        self._trail.note(caller, "workspace.request", "end every process, before the last round", sandbox.subject)
        if gently:
            await _run(sandbox, _ASK_TO_END)
        await _run(sandbox, _KILL)

    async def may_end(self, sandbox: Sandbox, has_lost_client: bool) -> bool:
        """For a timer. Not while the sandbox has changes that are nowhere else, up to a bound."""
        if sandbox.stored.spec.client_workspace is None or sandbox.instance is None:
            return True
        try:
            if has_lost_client and not sandbox.has_lost_client:
                await self.end_processes(THE_SERVER, sandbox, gently=False)
                sandbox.has_lost_client = True
            is_in_use = has_lost_client and sandbox.commands
            if not is_in_use and await _run(sandbox, f"[ -e {COLLECTED} ] || exit; . {COLLECTED}") != b"differs":
                return True
        except (Conflict, CommandNotFound):  # It has ended, or could never be given a file.
            return True
        except (StockadeError, OSError) as error:  # It may have changes.
            log.warning("cannot tell whether %s has changes to fetch: %s", sandbox.stored.name, error)
        if sandbox.uncollected_since is None:
            sandbox.uncollected_since = time.monotonic()
            self._trail.note(THE_SERVER, "workspace.wait", "it stays until its changes are fetched", sandbox.subject)
        if sandbox.stored.lease is not None and sandbox.stored.lease.awaits_client:
            return False
        return time.monotonic() - sandbox.uncollected_since > limits.UNCOLLECTED_SECONDS

    def record(self, caller: Caller, report: WorkspaceReport) -> None:
        """On the caller's word, so each record has them as its actor."""
        caller.require_writer("report on a workspace")
        signature, _, about = report.receipt.partition(" ")
        if not hmac.compare_digest(signature.encode(), self._signature(about).encode()):
            raise Forbidden("the report is about no sandbox of this server's; check STOCKADE_SERVER")
        name, sandbox_id, owner, folder = json.loads(about)
        caller.acting_for(owner)
        for each in report.events:
            detail, facts = described(folder, each.paths, max(each.count, len(each.paths)), each.reason)
            self._trail.note(caller, f"workspace.{each.action}", detail, Subject(name, sandbox_id, owner), facts)

    def _signature(self, about: str) -> str:
        return hmac.new(self._key.reveal(), about.encode(), "sha256").hexdigest()


def _folder_of(sandbox: Sandbox) -> str:
    sandbox.running()
    if (folder := sandbox.stored.spec.client_workspace) is None:
        raise InvalidInput(f"the sandbox {sandbox.stored.name} has no workspace on a client; create it with one")
    return folder


async def _run(sandbox: Sandbox, script: str) -> bytes:
    """The start of its output. It has the agent's privileges, and the agent may keep it from ending."""
    output = b""
    process = await sandbox.running().exec(Command((FILE_TOOLS, "sh", "-c", script, FILE_TOOLS), {}, "/"))
    with contextlib.closing(process):
        process.end_input()
        try:
            async with asyncio.timeout(_SCRIPT_SECONDS):
                async for stream, data in process.output():
                    output = (output + data)[:100] if stream == STDOUT else output
        except TimeoutError:
            await process.kill_tree()
    return output.strip()
