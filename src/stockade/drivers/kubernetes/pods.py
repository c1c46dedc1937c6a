"""A cache of the install's pods, kept current by one watch, for the Kubernetes driver."""

import asyncio
import contextlib
import weakref
from collections.abc import Callable
from typing import TypeVar

from stockade.drivers.kubernetes.api import Api
from stockade.drivers.kubernetes.manifest import Object
from stockade.drivers.kubernetes.watching import keep_current

T = TypeVar("T")

_LISTING_SECONDS = 2.0


class Pods:
    """The pods by name, with a way to wait until one meets a condition."""

    def __init__(self, api: Api, selector: str) -> None:
        self._api, self._selector = api, selector
        self._by_name: dict[str, Object] = {}
        self._changes: weakref.WeakValueDictionary[str, asyncio.Event] = weakref.WeakValueDictionary()
        self._is_listed = asyncio.Event()

    def get(self, name: str) -> Object | None:
        return self._by_name.get(name)

    async def metadata(self) -> list[Object]:
        """Of each pod. At a server's start it waits a little for the first list."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._is_listed.wait(), _LISTING_SECONDS)
        return [each["metadata"] for each in self._by_name.values()]

    async def until(self, name: str, look: Callable[[Object | None], T | None]) -> T:
        """The first thing that `look` finds. It gets None while there is no such pod."""
        await self._is_listed.wait()
        while (found := look(self._by_name.get(name))) is None:
            changed = self._changes.setdefault(name, asyncio.Event())
            await changed.wait()
        return found

    async def watch(self) -> None:
        await keep_current(self._api, "pods", self, labelSelector=self._selector)

    def replace(self, found: dict[str, Object]) -> None:
        for name in found.keys() | self._by_name.keys():
            self.put(name, found.get(name))
        self._is_listed.set()

    def put(self, name: str, found: Object | None) -> None:
        if found is None:
            self._by_name.pop(name, None)
        else:
            found["metadata"].pop("managedFields", None)
            self._by_name[name] = {"metadata": found["metadata"], "status": found.get("status", {})}
        if changed := self._changes.pop(name, None):
            changed.set()
