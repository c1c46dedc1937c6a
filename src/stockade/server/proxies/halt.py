"""The emergency halt: no traffic for any sandbox, and no process killed."""

import asyncio
import contextlib
from pathlib import Path

from stockade.model import clock, limits
from stockade.model.errors import Conflict, Unavailable
from stockade.server.audit.trail import Trail
from stockade.server.callers import Caller
from stockade.server.data_plane import DataPlane
from stockade.server.store.store import Store

HALT_SETTING = "halt"


class Halt:
    """The service behind `stockade halt` and `resume`. It tells the proxy processes, and stores the state."""

    def __init__(self, store: Store, trail: Trail, data_plane: DataPlane) -> None:
        self.since = store.setting(HALT_SETTING)  # Who and when, or None.
        self._store, self._trail, self._data_plane = store, trail, data_plane
        self._saving = asyncio.Lock()
        self._saved = self.since
        self._request: Path | None = None
        self._changing = asyncio.Lock()  # Between taking up a request and a resume.
        self._saves: set[asyncio.Task[None]] = set()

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
        self._saves.add(saving := asyncio.create_task(self._save()))
        saving.add_done_callback(self._saves.discard)
        saving.add_done_callback(lambda done: done.cancelled() or done.exception())
        try:
            await asyncio.wait_for(asyncio.shield(saving), limits.HALT_SAVE_SECONDS)
        except (Unavailable, TimeoutError) as error:
            cause = str(error) or "the database does not answer; see to that"
            raise Unavailable(f"halted, but a restart of the server would end that: {cause}; then halt again") from None

    async def resume(self, caller: Caller) -> None:
        caller.require_admin("resume")
        await self._trail.record(caller, "resume")
        async with self._changing:
            await self._forget_request()
            self.since = None
            await self._data_plane.halt(False)
            await self._save()

    async def take_request(self, file: Path, owner: Caller) -> None:
        """Carry out the halt that the command has left in `file`, if it has: this server, or the last, was frozen."""
        self._request = file
        async with self._changing:
            if await asyncio.to_thread(file.exists):
                with contextlib.suppress(Unavailable):  # The file stays until the halt is stored.
                    await (self.halt(owner) if self.since is None else self._save())
                    await self._forget_request()

    async def watch_requests(self, file: Path, owner: Caller) -> None:
        while True:
            await asyncio.sleep(limits.TIMER_SECONDS)
            await self.take_request(file, owner)

    async def _forget_request(self) -> None:
        if self._request is not None:
            await asyncio.to_thread(self._request.unlink, missing_ok=True)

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
