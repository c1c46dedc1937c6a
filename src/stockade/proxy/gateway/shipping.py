"""Sends a gateway's spooled audit records to a server, which stores them. The spools outlast a crash of the process."""

import asyncio
import base64
import time
from pathlib import Path

from stockade.audit.spool_files import SpoolFile, SpoolFolder
from stockade.audit.spool_writer import LINE_FORMAT
from stockade.model import limits
from stockade.model.errors import Unavailable
from stockade.proxy.gateway.servers import ServerLinks

_SECONDS = 0.1


class SpoolShipper:
    """The gateway's task that sends what is spooled, and frees what a server has stored."""

    def __init__(self, folder: Path, servers: ServerLinks) -> None:
        self._folder, self._servers = SpoolFolder(folder), servers
        self.create = self._folder.create
        self._stored: dict[str, int] = {}
        self._ask_again_at = 0.0
        self._lock = asyncio.Lock()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_SECONDS)
            await self.ship()

    async def ship(self) -> str | None:
        """All that is spooled now. Returns what stands in the way, if anything does."""
        async with self._lock:
            if time.monotonic() >= self._ask_again_at:  # Asking for an offset keeps retention from removing it.
                self._stored, self._ask_again_at = {}, time.monotonic() + limits.SWEEP_SECONDS
            try:
                for file in self._folder.files():
                    await self._ship(file)
            except Unavailable as error:
                return str(error)
        return None

    async def _ship(self, file: SpoolFile) -> None:
        is_finished, end = file.has_no_writer(), file.size
        if file.name not in self._stored:
            self._stored[file.name] = await self._servers.ask_any("records", file.name, 0, "")
        while data := file.read(start := self._stored[file.name], end):
            text = base64.b64encode(data).decode()
            self._stored[file.name] = await self._servers.ask_any("records", file.name, start, text, LINE_FORMAT)
            file.free(self._stored[file.name])
        if is_finished:
            self._folder.remove(file)
            del self._stored[file.name]
