"""The API calls that create, fork, update and delete a sandbox and pull its image, for the command and the SDK."""

import contextlib
import json
import os
import threading
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from stockade.client.api import Api, as_body, path
from stockade.client.connection import lost
from stockade.client.host_side import HostSide, NewHostSide
from stockade.client.http import Reply, escape
from stockade.client.local_files import policy_request
from stockade.client.waiting import BLOCKING, finish
from stockade.model import limits
from stockade.model.errors import InvalidInput, NotFound, StockadeError, error_for
from stockade.model.options import PolicySource

Progress = Callable[[str], None]


async def fetch_image(api: Api, request: dict[str, Any], progress: Progress) -> None:
    reference = request.get("image", "host")
    if reference != "host" and not await api.acall("GET", path("images"), reference=reference):
        await pull(api, reference, progress)
    if "setup" in request:
        from stockade.client.builds import build

        await build(api, "setup", request, progress)


async def pull(api: Api, reference: str, progress: Progress) -> dict[str, str]:
    from stockade.client.logins import logins_for

    request = {"reference": reference, "logins": await api.waiter.offload(lambda: logins_for(reference))}
    pulled = None
    with await api.aopen("POST", path("images"), as_body(request)) as reply:
        while lines := await reply.next_lines():
            for message in map(json.loads, lines):
                if "code" in message:
                    raise error_for(message["code"], message["message"])
                if "digest" in message:
                    pulled = dict(message)  # Every server knows of it only when the reply ends.
                else:
                    progress(f"pulling {reference}: {message['progress']}")
    if pulled is None:
        raise lost()
    return pulled


async def create(
    api: Api, request: dict[str, Any], outlives_us: bool = False
) -> tuple[dict[str, Any], HostSide | None]:
    """The sandbox's view. With a remote server, its workspace has been sent, and is attached.

    `outlives_us`: a lasting command will take its lease over."""
    for warning in request.get("warnings", ()):
        api.warn(warning)
    request = {name: value for name, value in request.items() if name != "warnings"}
    if not (api.is_remote and "workspace" in request):
        return await _create(api, request), None
    with contextlib.closing(NewHostSide(api, request)) as new:
        view = await _create(api, request | await new.check())
        try:
            return view, await new.fill(view, is_leased="lease" in request and not outlives_us)
        except api.waiter.cancellation:
            _in_background(delete(api.using(BLOCKING), view["id"]))
            raise
        except BaseException:
            with contextlib.suppress(StockadeError):  # The first cause is the one to report.
                await delete(api, view["id"])
            raise


async def _create(api: Api, request: dict[str, Any]) -> dict[str, Any]:
    query = "" if api.is_remote else f"?path={escape(_own_path())}"
    return (await _make(api, path("sandboxes") + query, request))[0]


def fork_count(count: int) -> int:
    if not 1 <= count <= limits.FORKS:
        raise InvalidInput(f"cannot make {count} forks at once; ask for 1 to {limits.FORKS}")
    return count


async def fork(api: Api, sandbox: str, forks: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Their views."""
    return await _make(api, path("sandboxes", sandbox, "forks"), {"forks": forks})


async def snapshot(api: Api, sandbox: str, name: str | None) -> dict[str, Any]:
    view: dict[str, Any] = await api.acall("POST", path("sandboxes", sandbox, "snapshots"), {"name": name})
    for warning in view["warnings"]:
        api.warn(warning)
    return view


async def _make(api: Api, target: str, request: dict[str, Any]) -> list[dict[str, Any]]:
    """The server carries a creation through. So if the caller is cancelled, a sandbox is deleted once it is made."""
    reply = await api.send("POST", target, as_body(request))
    try:
        await api.check(reply)
        views = _views(await reply.json())
    except api.waiter.cancellation:
        _in_background(_undo_creation(api.using(BLOCKING), reply))
        raise
    except BaseException:
        reply.close()
        raise
    reply.close()
    for warning in dict.fromkeys(each for view in views for each in view["warnings"]):
        api.warn(warning)
    return views


def _views(answer: Any) -> list[dict[str, Any]]:
    return answer if isinstance(answer, list) else [answer]


def _own_path() -> str:
    """As many whole entries of PATH as the server takes."""
    entries = "".join(f"{each}:" for each in os.get_exec_path() if each.isprintable())
    return entries[: limits.CALLERS_PATH_CHARACTERS].rpartition(":")[0]


async def delete(api: Api, sandbox: str, host_side: HostSide | None = None) -> None:
    """Does nothing if it is gone already. It goes through even if the caller is cancelled."""
    try:
        with contextlib.suppress(NotFound):
            await (
                host_side.end(api.waiter, "delete") if host_side else api.acall("DELETE", path("sandboxes", sandbox))
            )
    except api.waiter.cancellation:
        _in_background(delete(api.using(BLOCKING), sandbox, host_side))
        raise


async def update(
    api: Api,
    sandbox: str,
    policy: PolicySource | None,
    allow: Sequence[str],
    auto_stop: object,
    auto_delete: object,
    budget: object,
) -> None:
    chosen = None if policy is None else await api.waiter.offload(lambda: policy_request(policy))
    request = {"policy": chosen, "allow": list(allow), "auto_stop": auto_stop, "auto_delete": auto_delete}
    request |= {} if budget is None else {"budget": budget}
    for warning in (await api.acall("PATCH", path("sandboxes", sandbox), request))["warnings"]:
        api.warn(warning)


async def expose(api: Api, sandbox: str, port: str) -> str:
    """The port's URL."""
    view = await api.acall("PUT", path("sandboxes", sandbox, "ports", port))
    return str(next(each["url"] for each in view["ports"] if each["port"] == int(port)))


async def _undo_creation(api: Api, reply: Reply) -> None:
    with reply:
        reply.connection.waiter = api.waiter
        await api.check(reply)
        for view in _views(await reply.json()):
            await delete(api, view["id"])


def _in_background(cleanup: Coroutine[Any, Any, None]) -> None:
    """In a thread that the process waits for: a task would end with its loop, which may be closing just now."""

    def run() -> None:
        with contextlib.suppress(StockadeError):
            finish(cleanup)

    threading.Thread(target=run, name="stockade-cleanup", daemon=False).start()
