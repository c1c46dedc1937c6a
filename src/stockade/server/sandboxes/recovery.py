"""Adopts the running sandboxes of an earlier server or a dead replica, and cleans up after its others."""

import asyncio
import contextlib
import functools
import logging

from stockade.drivers.driver import Recovery
from stockade.model.errors import SandboxFailed, StockadeError
from stockade.model.spec import State
from stockade.policy.rules import Policy
from stockade.server.callers import THE_SERVER
from stockade.server.policies.stored import Policies
from stockade.server.registry import Sandbox
from stockade.server.sandboxes.lifecycle import Lifecycle
from stockade.server.store.sandboxes import Secrets, StoredSandbox

log = logging.getLogger(__name__)

Held = dict[Sandbox, bool]  # With whether its row is intact.


async def recover(lifecycle: Lifecycle, driver: Recovery, policies: Policies) -> None:
    rows = await asyncio.to_thread(lifecycle.store.sandboxes.own)
    await take_over(lifecycle, driver, await hold(lifecycle, policies, rows))
    await remove_orphans(lifecycle, driver)


async def hold(lifecycle: Lifecycle, policies: Policies, rows: list[tuple[StoredSandbox, Secrets | None]]) -> Held:
    """All or none."""

    def read_policies() -> list[Policy | None]:
        read = functools.cache(policies.read)
        return [read(each.policy.hash, each.policy.source) if each.policy.hash else None for each, _ in rows]

    held = Held()
    for (stored, secrets), own_policy in zip(rows, await asyncio.to_thread(read_policies), strict=True):
        lifecycle.sandboxes.hold(sandbox := Sandbox(stored, secrets or {}, own_policy, is_being_adopted=True))
        held[sandbox] = secrets is not None
    return held


async def take_over(lifecycle: Lifecycle, driver: Recovery, held: Held) -> None:
    await asyncio.gather(*(_recover(lifecycle, driver, *each) for each in held.items()))


async def remove_orphans(lifecycle: Lifecycle, driver: Recovery) -> None:
    await driver.remove_orphans(lambda: asyncio.to_thread(lifecycle.store.sandboxes.ids))


async def _recover(lifecycle: Lifecycle, driver: Recovery, sandbox: Sandbox, is_intact: bool) -> None:
    stored = sandbox.stored
    try:
        if not is_intact:
            await lifecycle.delete(THE_SERVER, sandbox, "its row in the database was changed by another program")
        elif stored.state is State.CREATING and stored.changed == stored.created:
            await lifecycle.delete(THE_SERVER, sandbox, "the server ended while it was being made")
        elif stored.state is State.CREATING:
            await lifecycle.end(sandbox, State.FAILED, "the server ended while it was starting")
        elif stored.state is State.RUNNING:
            async with sandbox.lock:
                await _adopt(lifecycle, driver, sandbox)
    except (StockadeError, OSError) as error:
        log.error("%s was not cleaned up: %s", stored.name, error)
    finally:
        sandbox.is_being_adopted = False


async def _adopt(lifecycle: Lifecycle, driver: Recovery, sandbox: Sandbox) -> None:
    found = sandbox.stored
    state, cause = State.STOPPED, "it ended while the server was down, as in a reboot"
    try:
        await lifecycle.grants.issue(sandbox)
        if sandbox.stored.spec.workspace is None or await lifecycle.workspaces.has_run(sandbox):
            sandbox.instance = await driver.adopt(sandbox.stored.id, sandbox.stored.spec)
        else:
            cause = "an earlier version started it, with its workspace mounted writable"
        if sandbox.instance is not None:
            with contextlib.suppress(SandboxFailed):  # Its folder has gone. It may still have work to save.
                await lifecycle.workspaces.open(sandbox)
            sandbox.written_files = dict(sandbox.login_files)
            await lifecycle.ports.expose(sandbox)
            if sandbox.stored != found:
                await lifecycle.sandboxes.save_if_possible(sandbox)
            lifecycle.trail.note(THE_SERVER, "sandbox.adopt", None, sandbox.subject)
            return lifecycle.watch(sandbox, sandbox.instance)
    except (StockadeError, OSError) as error:
        state, cause = State.FAILED, f"it could not be taken over after a restart: {error}"
    lifecycle.trail.note(
        THE_SERVER, "sandbox.stop" if state is State.STOPPED else "sandbox.fail", cause, sandbox.subject
    )
    await lifecycle.end(sandbox, state, cause)
