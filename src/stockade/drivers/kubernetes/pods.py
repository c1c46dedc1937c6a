"""A cache of the install's pods, kept current by one watch, for the Kubernetes driver."""

import asyncio
import contextlib
import logging
import weakref
from collections.abc import Callable
from typing import TypeVar

from stockade.drivers.kubernetes.api import Api
from stockade.drivers.kubernetes.manifest import Object
from stockade.model.errors import Unavailable

log = logging.getLogger(__name__)

T = TypeVar("T")

_PAGE = "500"


class Pods:
    """The pods by name, with a way to wait until one meets a condition."""

    def __init__(self, api: Api, selector: str) -> None:
        self._api, self._selector = api, selector
        self._by_name: dict[str, Object] = {}
        self._changes: weakref.WeakValueDictionary[str, asyncio.Event] = weakref.WeakValueDictionary()
        self._is_listed = asyncio.Event()

    def get(self, name: str) -> Object | None:
        return self._by_name.get(name)

    def labels(self) -> list[dict[str, str]]:
        return [each["metadata"]["labels"] for each in self._by_name.values()]

    async def until(self, name: str, look: Callable[[Object | None], T | None]) -> T:
        """The first thing that `look` finds. It gets None while there is no such pod."""
        await self._is_listed.wait()
        while (found := look(self._by_name.get(name))) is None:
            changed = self._changes.setdefault(name, asyncio.Event())
            await changed.wait()
        return found

    async def watch(self) -> None:
        while True:
            try:
                await self._follow(await self._list())
            except Unavailable as error:
                log.warning("the watch on pods broke off: %s", error)
                await asyncio.sleep(1)

    async def _list(self) -> str:
        found, more = dict[str, Object](), dict[str, str]()
        while True:
            page = await self._api.call("GET", "pods", None, labelSelector=self._selector, limit=_PAGE, **more)
            found |= {each["metadata"]["name"]: each for each in page["items"]}
            if not (token := page["metadata"].get("continue")):
                break
            more = {"continue": token}
        for name in found.keys() | self._by_name.keys():
            self._set(name, found.get(name))
        self._is_listed.set()
        return str(page["metadata"]["resourceVersion"])

    async def _follow(self, version: str) -> None:
        """Returns when the API server has forgotten `version`."""
        while True:
            watching = self._api.watch("pods", labelSelector=self._selector, resourceVersion=version)
            async with contextlib.aclosing(watching):  # type: ignore[type-var]
                async for event in watching:
                    if event["type"] == "ERROR":
                        return
                    pod = event["object"]
                    version = pod["metadata"]["resourceVersion"]
                    if event["type"] != "BOOKMARK":
                        self._set(pod["metadata"]["name"], None if event["type"] == "DELETED" else pod)

    def _set(self, name: str, pod: Object | None) -> None:
        if pod is None:
            self._by_name.pop(name, None)
        else:
            pod["metadata"].pop("managedFields", None)
            self._by_name[name] = {"metadata": pod["metadata"], "status": pod.get("status", {})}
        if changed := self._changes.pop(name, None):
            changed.set()
