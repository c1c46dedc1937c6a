"""Follows a sandbox's denials while a command runs on a terminal, so that its user is told when one happens."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from stockade.model import clock, limits
from stockade.model.errors import Unavailable
from stockade.model.facts import facts_of
from stockade.policy.allow_command import allow_command
from stockade.policy.calls import Call
from stockade.server.audit.trail import Trail
from stockade.server.registry import Sandbox
from stockade.server.store.records import Record

_STORED_WITHIN = 15 * clock.SECOND  # So that a look costs the same, however many denials came before.


class DenialWatch:
    """For one command. It tells of each host once, also across detaching and attaching."""

    def __init__(self, trail: Trail, sandbox: Sandbox) -> None:
        self._trail, self._id, self._name = trail, sandbox.stored.id, sandbox.stored.name
        self._since, self._seen = clock.now(), 0
        self._hosts: set[str] = set()

    async def arriving(self) -> AsyncIterator[str]:
        """A line for the user. Hosts that were denied close together share one."""
        while True:
            await asyncio.sleep(limits.DENIAL_LOOK_SECONDS)
            with contextlib.suppress(Unavailable):  # The summary says so.
                if found := await self._of_new_hosts():
                    yield self._line(found[0], len(found) - 1)
                    await asyncio.sleep(limits.NOTIFICATION_SECONDS - limits.DENIAL_LOOK_SECONDS)

    async def _of_new_hosts(self) -> list[Record]:
        found, now = [], clock.now()
        for record in await self._trail.latest_denials(self._id, self._since, self._seen, limits.DENIALS_LOOKED_AT):
            self._seen, host, denial = record["seq"], record["host"], facts_of(record).denial
            if not host or host in self._hosts or record["action"]:
                continue
            if not (denial and denial.quiet) and not host.endswith(".arpa") and len(self._hosts) < limits.HOSTS_TOLD:
                self._hosts.add(host)
                found.append(record)
        self._since = max(self._since, now - _STORED_WITHIN)
        return found

    def _line(self, record: Record, others: int) -> str:
        call = Call(record["host"], record["port"], record["method"], record["path"])
        command = allow_command(call, record["reason"], facts_of(record).denial, self._name)
        more = f" and {others} more" if others else ""
        if command is None:
            return f"denied {call.host}{more} ({record['reason']}), see: stockade audit --denied --sandbox {self._name}"
        return f"denied {call.host}{more}, to allow it: {command}"
