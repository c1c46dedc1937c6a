"""The server's in-memory table of its sandboxes, which routes and services look them up in."""

import asyncio
import dataclasses
import logging
import os
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from stockade.drivers.driver import Access, Instance, Monitor
from stockade.model import clock, limits
from stockade.model.errors import Conflict, NotFound, SandboxEnded, Unavailable
from stockade.model.record import Subject
from stockade.model.spec import NEXT_STATES, State
from stockade.model.text import check_name, did_you_mean, quoted
from stockade.policy.grant import Grant
from stockade.policy.rules import Policy
from stockade.server.callers import Caller, Role
from stockade.server.store.quota import Quota
from stockade.server.store.sandboxes import Secrets, StoredSandbox
from stockade.server.store.store import Store

log = logging.getLogger(__name__)

_SAVED_AT_ONCE = 250  # Every other writer waits meanwhile.


@dataclass(eq=False, slots=True, weakref_slot=True)
class Sandbox:
    """One sandbox in this server: its stored row, its secrets, and its grant and instance while it runs."""

    stored: StoredSandbox
    secrets: Secrets
    own_policy: Policy | None = None  # Parsed from its own text. None if it has none, or that is unreadable.
    quota: Quota | None = None  # Of its owner, for when its row is added.
    grant: Grant | None = None
    variables: dict[str, str] = field(default_factory=dict)  # Those that hold placeholders.
    login_files: dict[str, str] = field(default_factory=dict)  # By path: those that it should have...
    written_files: dict[str, str] = field(default_factory=dict)  # ...and those that it was given.
    instance: Instance | None = None
    commands: int = 0
    mirrors: int = 0  # Those of the commands that keep a client's workspace in step.
    uncollected_since: float | None = None  # When a timer first had to wait for that client.
    lease_ends: float | None = None  # Set once a lasting command has taken its lease over from the client.
    has_lost_client: bool = False  # Its lease is over, and its processes have been killed.
    # By their number since its start: the kills for memory that a command's end has been put down to.
    claimed_oom_kills: deque[int] = field(default_factory=lambda: deque(maxlen=limits.COMMANDS))
    active_at: float = field(default_factory=time.monotonic)
    is_being_adopted: bool = False
    is_ending: bool = False
    is_deleted: bool = False
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)  # For one change of state at a time.

    @property
    def subject(self) -> Subject:
        return Subject(
            self.stored.name, self.stored.id, self.stored.owner, self.grant.policy.digest if self.grant else None
        )

    @property
    def least_budget(self) -> int | None:
        """Its own, or that of a rule in force, whichever is lower."""
        of_rules = self.grant.policy.least_budget if self.grant else None
        return min(filter(None, (self.stored.spec.budget, of_rules)), default=None)

    @property
    def access(self) -> Access | None:
        return self.instance

    @property
    def monitor(self) -> Monitor | None:
        return self.instance

    def change(self, **changes: Any) -> None:
        self.stored = dataclasses.replace(self.stored, **changes)

    def enter(self, state: State, cause: str | None = None) -> None:
        assert state in NEXT_STATES[self.stored.state], f"{self.stored.state} cannot become {state}"
        self.change(state=state, changed=clock.now(), cause=cause)

    def running(self) -> Access:
        stored = self.stored
        if self.is_deleted:
            raise NotFound(f"the sandbox {stored.name} has been deleted")
        if stored.state is State.CREATING:
            raise Conflict(f"the sandbox {stored.name} is still starting; try again in a moment")
        if self.is_ending:
            raise SandboxEnded(f"the sandbox {stored.name} is stopping; `stockade sandbox start` starts it afresh")
        if self.instance is None:
            cause = f" ({stored.cause})" if stored.cause else ""
            raise SandboxEnded(
                f"the sandbox {stored.name} has {stored.state}{cause}; run `stockade sandbox start {stored.name}`"
            )
        return self.instance


class Sandboxes:
    """Finds sandboxes for a caller who may see them, and saves their changes to the store."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._by_name: dict[str, Sandbox] = {}
        self._by_id: dict[str, Sandbox] = {}

    def __iter__(self) -> Iterator[Sandbox]:
        return iter(list(self._by_name.values()))

    def by_id(self, sandbox_id: str) -> Sandbox | None:
        return self._by_id.get(sandbox_id)

    def holds(self, name_or_id: str) -> bool:
        sandbox = self._by_id.get(name_or_id) or self._by_name.get(name_or_id)
        return sandbox is not None and not sandbox.is_being_adopted

    async def everywhere(self, owner: str | None) -> list[Sandbox]:
        """Also those that other servers run, as they were last saved, and only to be read."""
        others = await asyncio.to_thread(self._store.sandboxes.run_by_others, owner) if self._store.replica else []
        own = [each for each in self if owner in (None, each.stored.owner)]
        return own + [Sandbox(stored, secrets or {}) for stored, secrets in others if stored.id not in self._by_id]

    async def visible(self, caller: Caller, labels: dict[str, str]) -> list[Sandbox]:
        seen = await self.everywhere(caller.user if caller.role is Role.USER else None)
        found = [each for each in seen if labels.items() <= each.stored.spec.labels.items()]
        return sorted(found, key=lambda each: each.stored.created)

    async def count(self, caller: Caller) -> int:
        """Of those that are `visible`."""
        owner = caller.user if caller.role is Role.USER else None
        others = await asyncio.to_thread(self._store.sandboxes.count_of_others, owner) if self._store.replica else 0
        return others + sum(owner in (None, each.stored.owner) for each in self)

    def find(self, caller: Caller, name: str) -> Sandbox:
        """By name or by id. Another user's sandbox looks like none at all."""
        sandbox = self.by_id(name) or self._by_name.get(name)
        if sandbox is None or not caller.sees(sandbox.stored.owner):
            # Generated names are all alike, so the nearest would be a poor guess.
            chosen = (
                each.stored.name
                for each in self
                if caller.sees(each.stored.owner) and each.stored.name[4:] != each.stored.id[:8]
            )
            fix = did_you_mean(name, chosen, "`stockade sandbox list` shows them")
            raise NotFound(f"there is no sandbox {quoted(name)}; {fix}")
        return sandbox

    def control(self, caller: Caller, name: str) -> Sandbox:
        caller.require_writer("use or change a sandbox")
        return self.find(caller, name)

    def hold(self, sandbox: Sandbox) -> None:
        name = sandbox.stored.name
        if name in self._by_name or name in self._by_id:
            raise _taken(name)
        self._by_name[name] = self._by_id[sandbox.stored.id] = sandbox

    async def check_name(self, sandbox: Sandbox) -> None:
        """Against the other servers' too, so that no creation is recorded that cannot happen."""
        if self._store.replica and await asyncio.to_thread(self._store.sandboxes.replica_of, sandbox.stored.name):
            raise _taken(sandbox.stored.name)

    async def add(self, sandbox: Sandbox) -> None:
        row = sandbox.stored, dict(sandbox.secrets), sandbox.quota
        if not await self._store.database.change(self._store.sandboxes.add, *row):
            raise _taken(sandbox.stored.name)

    def drop(self, sandbox: Sandbox) -> None:
        sandbox.is_deleted = True
        del self._by_name[sandbox.stored.name], self._by_id[sandbox.stored.id]

    async def save(self, *sandboxes: Sandbox) -> None:
        """Changes are written in the order of their calls, so whoever writes last writes the latest."""
        for at in range(0, len(sandboxes), _SAVED_AT_ONCE):
            rows = [(each.stored, dict(each.secrets)) for each in sandboxes[at : at + _SAVED_AT_ONCE]]
            await self._store.database.change(self._store.sandboxes.save, rows)

    async def save_if_possible(self, *sandboxes: Sandbox) -> None:
        """For what has happened anyway, and would be found out again after a restart."""
        try:
            await self.save(*sandboxes)
        except Unavailable as error:
            which = sandboxes[0].stored.name + " and others" * (len(sandboxes) > 1)
            log.error("the state of %s was not saved: %s", which, error)


def new_id_and_name(name: str | None = None) -> tuple[str, str]:
    sandbox_id = os.urandom(12).hex()
    return sandbox_id, f"box-{sandbox_id[:8]}" if name is None else check_name(name, "sandbox")


def _taken(name: str) -> Conflict:
    return Conflict(f"the name {name} is taken; choose another, or run `stockade sandbox delete {name}`")
