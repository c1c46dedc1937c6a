"""The emergency halt: no traffic for any sandbox, and no process killed."""

import asyncio

from stockade.model import clock
from stockade.model.errors import Conflict, Unavailable
from stockade.server.callers import Caller
from stockade.server.data_plane import DataPlane
from stockade.server.trail import Trail
from stockade.store.store import Store

HALT_SETTING = "halt"


class Halt:
    def __init__(self, store: Store, trail: Trail, data_plane: DataPlane) -> None:
        self.since = store.setting(HALT_SETTING)  # Who and when, or None.
        self._store, self._trail, self._data_plane = store, trail, data_plane
        self._saving = asyncio.Lock()
        self._saved = self.since

    def check(self) -> None:
        if self.since is not None:
            raise Conflict(
                f"Stockade was halted {self.since}, so nothing new starts; an admin can run `stockade resume`"
            )

    async def halt(self, caller: Caller) -> None:
        """The traffic stops first. Neither a slow database nor a full disk can hold that up."""
        caller.require_admin("halt")
        self.since = self.since or f"by {caller.user} at {clock.format_time(clock.now())}"
        self._trail.note(caller, "halt")
        await self._data_plane.halt(True)
        try:
            await self._save()
        except Unavailable as error:
            raise Unavailable(f"halted, but a restart of the server would end that: {error}; then halt again") from None

    async def resume(self, caller: Caller) -> None:
        caller.require_admin("resume")
        self._trail.record(caller, "resume")
        self.since = None
        await self._data_plane.halt(False)
        await self._save()

    async def reload(self) -> None:
        """Follow another server, unless a change that was made here is still on its way to the database."""
        async with self._saving:
            found = await asyncio.to_thread(self._store.setting, HALT_SETTING)
            if self.since == self._saved != found:
                self.since = self._saved = found
                await self._data_plane.halt(found is not None)

    async def _save(self) -> None:
        async with self._saving:
            await asyncio.to_thread(self._store.set_setting, HALT_SETTING, saving := self.since)
            self._saved = saving
