"""Lists Kubernetes objects of one kind, and then follows their changes, for the driver's caches."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from typing import Protocol

from stockade.drivers.kubernetes.api import Api
from stockade.drivers.kubernetes.manifest import Object
from stockade.model.errors import Unavailable

log = logging.getLogger(__name__)

_PAGE = "500"


class Cache(Protocol):
    """What keeps the objects, by name."""

    def replace(self, found: dict[str, Object]) -> None: ...

    def put(self, name: str, found: Object | None) -> None: ...


async def keep_current(api: Api, kind: str, cache: Cache, **selectors: str) -> None:
    """For ever. While the API server is away, the cache stays as it is."""
    while True:
        try:
            found, version = await _list(api, kind, selectors)
            cache.replace(found)
            await _follow(api, kind, selectors, version, cache.put)
        except Unavailable as error:
            log.warning("the watch on %s broke off: %s", kind, error)
            await asyncio.sleep(1)


async def _list(api: Api, kind: str, selectors: dict[str, str]) -> tuple[dict[str, Object], str]:
    found, more = dict[str, Object](), dict[str, str]()
    while True:
        page = await api.call("GET", kind, None, limit=_PAGE, **selectors, **more)
        found |= {each["metadata"]["name"]: each for each in page["items"]}
        if not (token := page["metadata"].get("continue")):
            return found, page["metadata"]["resourceVersion"]
        more = {"continue": token}


async def _follow(
    api: Api, kind: str, selectors: dict[str, str], version: str, put: Callable[[str, Object | None], None]
) -> None:
    """Returns when the API server has forgotten `version`."""
    while True:
        watching = api.watch(kind, resourceVersion=version, **selectors)
        async with contextlib.aclosing(watching):  # type: ignore[type-var]
            async for event in watching:
                if event["type"] == "ERROR":
                    return
                found = event["object"]
                version = found["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    put(found["metadata"]["name"], None if event["type"] == "DELETED" else found)
