"""The service behind `stockade policy set` and the ceiling, from which grants get their policies."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Set
from dataclasses import dataclass

from stockade.model.errors import InvalidInput, NotFound
from stockade.model.text import check_name, did_you_mean, quoted
from stockade.policy.loader import Loaded, load
from stockade.policy.rules import Policy
from stockade.server.audit.trail import Trail
from stockade.server.callers import Caller
from stockade.server.store.policies import CEILING, Version
from stockade.server.store.store import Store

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Current:
    """The latest version of a stored policy, parsed."""

    version: Version
    policy: Policy | None  # None if its text cannot be read any more.


class Policies:
    """The named policies and the ceiling, parsed once and cached. The store keeps every version."""

    def __init__(self, store: Store, trail: Trail, on_change: Callable[[Set[str]], Awaitable[None]]) -> None:
        """`on_change` is told the names."""
        self._store, self._trail, self._on_change = store, trail, on_change
        self._lock = asyncio.Lock()
        self.current: dict[str, Current] = {}
        self.current = self._stored()

    async def reload(self) -> None:
        async with self._lock:
            if (found := await asyncio.to_thread(self._stored)) != self.current:
                before, self.current = self.current, found
                await self._on_change({name for name in before | found if before.get(name) is not found.get(name)})

    def _stored(self) -> dict[str, Current]:
        latest = {version.name: version for version in self._store.policies.versions()}
        known = {each.version: each for each in self.current.values()}
        return {
            name: known.get(version) or Current(version, self.read(version.hash, _source(name)))
            for name, version in latest.items()
            if version.hash
        }

    def read(self, text_hash: str, source: str) -> Policy | None:
        """A stored text. Blocks."""
        try:
            return load(self._store.policies.text(text_hash) or "", source).policy
        except InvalidInput:
            log.error("the stored text of the policy %s is missing or damaged", source)
            return None

    def named(self, name: str) -> Current:
        if name == CEILING or name not in self.current:
            fix = did_you_mean(name, self.current.keys() - {CEILING}, "`stockade policy list` shows the names")
            raise NotFound(f"there is no policy {quoted(name)}, and no such file; {fix}")
        return self.current[name]

    async def parse(self, text: str, name: str) -> Loaded:
        return await asyncio.to_thread(load, text, _source(name))

    async def set(self, caller: Caller, name: str, text: str, policy: Policy) -> Version:
        caller.require_admin("change a shared policy")
        if name != CEILING:
            check_name(name, "policy")
        elif policy.credentials:
            place = policy.where_credential(min(policy.credentials))
            raise InvalidInput(f"{place}: a ceiling only narrows, and grants no credential; remove `credentials`")
        return await self._add(caller, "policy.set", name, text, policy)

    async def delete(self, caller: Caller, name: str) -> None:
        caller.require_admin("delete a shared policy")
        if name != CEILING:
            self.named(name)
        if name in self.current:
            await self._add(caller, "policy.delete", name, None, None)

    async def _add(self, caller: Caller, action: str, name: str, text: str | None, policy: Policy | None) -> Version:
        async with self._lock:
            await self._trail.record(caller, action, name)
            version = await asyncio.to_thread(self._store.policies.add_version, name, text, caller.user)
            if text is None:
                self.current.pop(name, None)
            else:
                self.current[name] = Current(version, policy)
            await self._on_change({name})
        return version


def _source(name: str) -> str:
    return "ceiling" if name == CEILING else name
