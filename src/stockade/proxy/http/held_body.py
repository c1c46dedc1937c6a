"""Buffers a request's body for an exchange, when an inspector, a signer or an approval needs it before it is sent."""

import asyncio
import contextlib
import hashlib
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass

from stockade.model import limits
from stockade.model.record import Reason
from stockade.policy.decision import Decision
from stockade.proxy.egress.failures import Refused
from stockade.proxy.http.streams import ClientStream
from stockade.wire.events import Headers

_PIECE_BYTES = 256 * limits.KIB
_WITHOUT_ASKING = "an `allow` rule lets it stream"


@dataclass(slots=True)
class BodyStorage:
    """The memory and disk space that one sandbox has left for buffered bodies."""

    open_file: Callable[[], Awaitable[int]]  # The descriptor of an empty file with no name. Raises Refused.
    memory: int = limits.HELD_BODY_BYTES
    disk: int = limits.ASKED_BODY_DISK_BYTES
    for_copies: int = limits.SENT_BODY_BYTES


class HeldBody:
    """One buffered body. It is read only as far as asked, into memory, or into a file if a large
    one awaits approval.
    """

    def __init__(self, client: ClientStream, storage: BodyStorage) -> None:
        self.start = b""  # As much as a question shows.
        self.size = 0  # So far.
        self.trailers: Headers | None = None  # Set once it has ended.
        self._client, self._storage = client, storage
        self._sha256: hashlib._Hash | None = hashlib.sha256()  # None while it is put off.
        self._memory = bytearray()
        self._file: int | None = None
        self._on_disk = 0
        self._keeps_reading = self._is_discarded = False
        self._arrived = asyncio.Event()
        self._may_replay = asyncio.Event()
        self._may_replay.set()

    @property
    def sha256(self) -> "hashlib._Hash":
        self._sha256 = self._sha256 or hashlib.sha256(self._memory)
        return self._sha256

    # From the client.

    def add(self, data: bytes) -> None:
        """Raises Refused if there is no room for it."""
        if self._is_discarded:
            return
        if self._file is None:
            self._keep_in_memory(data)
        else:
            self._keep_on_disk(self._file, data)
        self.size += len(data)
        self.start += data[: limits.ASKED_TEXT - len(self.start)]
        if self._sha256 is not None:
            self._sha256.update(data)
        self._client.reading(self._keeps_reading)
        self._arrived.set()

    def end(self, trailers: Headers) -> None:
        self.trailers = trailers
        self._arrived.set()

    def _keep_in_memory(self, data: bytes) -> None:
        if len(data) > self._storage.memory:
            raise _no_room(f"over {limits.HELD_BODY_BYTES} bytes of bodies are held for signatures, rules or answers")
        self._storage.memory -= len(data)
        self._memory += data

    def _keep_on_disk(self, file: int, data: bytes) -> None:
        if len(data) > self._storage.disk:
            raise _no_room(f"over {limits.ASKED_BODY_DISK_BYTES} bytes of bodies wait for answers; {_WITHOUT_ASKING}")
        with contextlib.suppress(OSError):
            disk = os.fstatvfs(file)
            leaves_room_for_records = disk.f_bavail * disk.f_frsize > limits.SPOOL_BYTES
            if leaves_room_for_records and os.write(file, data) == len(data):
                self._storage.disk -= len(data)
                self._on_disk += len(data)
                return
        raise _no_room(f"the host's disk has no room to keep this body until the answer; {_WITHOUT_ASKING}")

    # Reading.

    async def read_from(self, offset: int) -> bytes:
        """For an inspector: what has come after `offset`, once there is some. Empty at the end."""
        while len(self._memory) <= offset and self.trailers is None:
            await self._more()
        return bytes(self._memory[offset:])

    async def read_whole(self, most: int) -> bytearray | None:
        """For an inspector, which must not change it. None once it is over `most` bytes."""
        self._keeps_reading, self._sha256 = True, None  # Few of these are ever signed or asked about.
        while self.trailers is None and self.size <= most:
            await self._more()
        return self._memory if self.size <= most else None

    def replace(self, data: bytes) -> None:
        """Of one that `read_whole` has given. Raises Refused."""
        self._storage.memory += len(self._memory)
        self._memory = bytearray()
        self._keep_in_memory(data)
        self.size, self._sha256 = len(data), None

    async def read_to_end(self) -> None:
        while self.trailers is None:
            await self._more()

    async def read_for_question(self, declared_size: int | None) -> None:
        """Returns at its end, or when it pauses, as a stream does that expects a reply. The rest is read later:
        behind unread bytes, TCP does not tell that the client has closed its connection."""
        if self.trailers is None and (declared_size is None or declared_size > limits.ASKED_BODY_MEMORY_BYTES):
            self._file = await self._storage.open_file()
        self._keeps_reading = True
        with contextlib.suppress(TimeoutError):
            while self.trailers is None:
                async with asyncio.timeout(limits.ASKED_BODY_PAUSE_SECONDS):
                    await self._more()
        self._client.reading(True)
        await asyncio.sleep(0)

    async def discard(self) -> None:
        """Read it to its end, and keep no more."""
        self._is_discarded = True
        await self.read_to_end()

    async def _more(self) -> None:
        self._arrived.clear()
        self._client.reading(True)
        await self._arrived.wait()
        await asyncio.sleep(0)  # What arrived may have ended the request without a wait. Its cancellation lands here.

    # Sending it on.

    async def replay(self) -> AsyncIterator[bytes]:
        """All that is held, in pieces. Nothing more arrives meanwhile."""
        self._client.reading(False)
        in_memory = len(self._memory)
        for at in (*range(0, in_memory, _PIECE_BYTES), *range(in_memory, self.size, _PIECE_BYTES)):
            await self._may_replay.wait()
            if at < in_memory:
                yield bytes(self._memory[at : at + _PIECE_BYTES])
            elif self._file is not None:
                yield os.pread(self._file, _PIECE_BYTES, at - in_memory)
            await asyncio.sleep(0)

    def pace_replay(self, origin_has_room: bool) -> None:
        if origin_has_room:
            self._may_replay.set()
        else:
            self._may_replay.clear()

    def release(self) -> None:
        self._storage.memory += len(self._memory)
        self._storage.disk += self._on_disk
        if self._file is not None:
            os.close(self._file)


def _no_room(detail: str) -> Refused:
    return Refused(Decision.refusal(Reason.LIMIT, detail))
