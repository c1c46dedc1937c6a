"""The service behind `stockade server rotate-key`, on one machine and on a cluster."""

import asyncio
import logging
from dataclasses import dataclass

from stockade.model import clock, limits
from stockade.model.errors import InvalidInput, Unavailable
from stockade.server.audit.trail import Trail
from stockade.server.callers import Caller
from stockade.server.store.keys import fingerprint_of
from stockade.server.store.rotation import digest_of
from stockade.server.store.store import SharedDatabase, Store

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Rotated:
    """The result of a rotation."""

    public_key: str  # That checks exports from now on.
    remaining_step: str | None  # On a cluster, what the admin has yet to do.


class KeyRotation:
    """Replaces the master key, and ends a rotation that a crash has interrupted."""

    def __init__(self, store: Store, trail: Trail) -> None:
        self._store, self._trail = store, trail

    async def rotate(self, caller: Caller, digest: str | None) -> Rotated:
        """On a cluster, success means that the key with this digest is in force: the admin then erases any other."""
        caller.require_admin("rotate the key")
        store = self._store
        if store.key_files is None and digest is None:
            raise InvalidInput("on a cluster, name the new key with --key-file; see docs/guides/backup.md")
        if store.key_files is not None and digest is not None:
            raise InvalidInput("this server makes its new key by itself; leave out --key-file")
        async with store.database.exclusively("key rotation"):
            await self._finish()
            await self._trail.catch_up()  # So that earlier acts stand before the rotation's record.
            try:
                if store.key_files is not None:
                    await asyncio.to_thread(store.key_files.make_next)
                if digest != digest_of((await asyncio.to_thread(store.keys)).master):
                    await store.database.change(store.rotation.switch, caller.user, digest)
                await self._finish()
            except OSError as error:
                raise Unavailable(
                    f"cannot write the key's file: {error.strerror}; nothing is lost, try again"
                ) from None
        keys = await asyncio.to_thread(store.keys)
        step = "make `next-key` the `key` of the install's Secret, and remove `next-key`"
        return Rotated(keys.public_key, None if store.key_files else step)

    async def state(self) -> tuple[str | None, list[str]]:
        """When the key was last rotated, and warnings. Nothing while the database is out of reach."""
        try:
            keys = await asyncio.to_thread(self._store.keys)
        except Unavailable:
            return None, []
        warnings = ["a rotation of the key is still sealing values anew"] * keys.is_resealing
        if (sharing := self._store.sharing) is not None:
            warnings += await asyncio.to_thread(_warnings_about_secret, sharing, keys.fingerprint)
        return clock.format_time(keys.former[-1].until) if keys.former else None, warnings

    async def keep(self) -> None:
        """Until cancelled. On a cluster, the server that began a rotation may never come back."""
        store = self._store
        while True:
            try:
                if (await asyncio.to_thread(store.keys)).is_resealing:
                    async with store.database.exclusively("key rotation"):
                        await self._finish()
            except (Unavailable, OSError) as error:
                log.warning("cannot look for an unfinished rotation of the key: %s", error)
            await asyncio.sleep(limits.ROTATION_RESUME_SECONDS)

    async def _finish(self) -> None:
        store = self._store
        keys = await asyncio.to_thread(store.keys)
        if store.key_files is not None:
            await asyncio.to_thread(store.key_files.settle, keys.fingerprint)
        steps = store.rotation.reseal()
        # Each step queues behind the changes that others have asked for.
        while keys.is_resealing and await store.database.change(lambda: next(steps, None)) is not None:
            pass


def _warnings_about_secret(sharing: SharedDatabase, in_force: str) -> list[str]:
    """`next-key` is read first, since the last step of a rotation may come between the two readings."""
    if (following := sharing.read_next_key()) is not None and fingerprint_of(following) == in_force:
        return ["the key in force is the Secret's `next-key`; make it `key`, and remove `next-key`"]
    if (given := sharing.read_key()) is not None and fingerprint_of(given) != in_force:
        return ["the Secret no longer has the key in force, so no server can start; put that back as `key`"]
    return []
