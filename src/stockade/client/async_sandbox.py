"""`AsyncSandbox`, the SDK's class for asyncio. It holds the implementation that `Sandbox` uses too."""

import builtins
import itertools
import os
from collections.abc import Coroutine, Mapping, Sequence
from typing import Any, Self, Unpack

from stockade.client import copying, creation, execution, options, trail
from stockade.client.api import Api, Query, api_for, path
from stockade.client.downloads import Download
from stockade.client.execution import AsyncExecution, ExecResult
from stockade.client.host_side import HostSide
from stockade.client.keywords import CreateOptions, ExecOptions, Server
from stockade.client.lease import Lease
from stockade.client.waiting import Waiter
from stockade.client.workspace import AsyncWorkspace
from stockade.model import limits
from stockade.model.errors import FileTooLarge, NotFound
from stockade.model.options import Options, Path, PolicySource


def in_loop() -> Waiter:
    from stockade.client.event_loop import IN_LOOP  # A program that uses `Sandbox` alone never imports asyncio.

    return IN_LOOP


def exec_request(command: Sequence[str] | str, given: ExecOptions) -> dict[str, Any]:
    request = {name: options.plain(value) for name, value in given.items() if value is not None}
    return {**request, "command": options.argv_of(command), "kill_on_close": True}


class _Creation(Coroutine[Any, Any, "AsyncSandbox"]):
    """What `AsyncSandbox.create` returns. It can be awaited, or entered at once with `async with`."""

    def __init__(self, creating: Coroutine[Any, Any, "AsyncSandbox"]) -> None:
        self._creating = creating

    def __await__(self) -> Any:
        return self._creating.__await__()

    def send(self, value: Any) -> Any:
        return self._creating.send(value)

    def throw(self, *error: Any) -> Any:
        return self._creating.throw(*error)

    def close(self) -> None:
        self._creating.close()

    async def __aenter__(self) -> "AsyncSandbox":
        self._sandbox = await self._creating
        return self._sandbox

    async def __aexit__(self, *_: object) -> None:
        await self._sandbox.__aexit__()


class AsyncSandbox:
    """`Sandbox`, with each method to be awaited. Cancelling `exec` kills its command."""

    def __init__(
        self, api: Api, view: dict[str, Any], host_side: HostSide | None = None, lease: Lease | None = None
    ) -> None:
        self.name: str = view["name"]
        self.id: str = view["id"]
        self._api, self._lease = api, lease
        self._host_side = host_side or HostSide.of(api, self.id)

    @classmethod
    def create(cls, **given: Unpack[CreateOptions]) -> _Creation:
        return _Creation(cls._create(in_loop(), given))

    @classmethod
    async def get(cls, name: str, **server: Unpack[Server]) -> Self:
        return await cls._get(in_loop(), name, server)

    @classmethod
    async def list(cls, labels: Mapping[str, str] | None = None, **server: Unpack[Server]) -> builtins.list[Self]:
        return await cls._list(in_loop(), labels, server)

    @classmethod
    async def _create(cls, waiter: Waiter, given: CreateOptions) -> Self:
        if unknown := given.keys() - CreateOptions.__annotations__.keys():
            raise TypeError(f"there is no option {min(unknown)}; use {', '.join(CreateOptions.__annotations__)}")
        api = api_for(waiter, given)
        own = {name: value for name, value in given.items() if name in Options.__annotations__}
        request = await waiter.offload(lambda: options.creation_request(own))
        request.pop("rm", None)
        await creation.fetch_image(api, request, lambda _: None)
        if given.get("keep"):
            return cls(api, *await creation.create(api, request))
        await (lease := Lease(api, patient=True)).take()
        try:
            return cls(api, *await creation.create(api, {**request, "lease": lease.request}), lease)
        except BaseException:
            lease.release()
            raise

    @classmethod
    async def _get(cls, waiter: Waiter, name: str, server: Server) -> Self:
        api = api_for(waiter, server)
        return cls(api, await api.acall("GET", path("sandboxes", name)))

    @classmethod
    async def _list(cls, waiter: Waiter, labels: Mapping[str, str] | None, server: Server) -> builtins.list[Self]:
        api, wanted = api_for(waiter, server), [f"{key}={value}" for key, value in (labels or {}).items()]
        return [cls(api, view) for view in await api.acall("GET", path("sandboxes"), label=wanted)]

    @property
    def workspace(self) -> AsyncWorkspace:
        return AsyncWorkspace(self._api, None, self.id)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._lease is not None and not self._lease.is_inherited:
            await self.delete()

    def __repr__(self) -> str:
        return f"<AsyncSandbox {self.name}>"

    async def exec(
        self,
        command: Sequence[str] | str,
        *,
        stdin: bytes | str = b"",
        max_output: int = limits.RESULT_BYTES,
        **given: Unpack[ExecOptions],
    ) -> ExecResult:
        async with await self.stream(command, **given) as running:
            await running.write(stdin)
            await running.close_stdin()
            return await running.wait(max_output)

    async def stream(self, command: Sequence[str] | str, **given: Unpack[ExecOptions]) -> AsyncExecution:
        return await execution.start(self._api, self.id, exec_request(command, given), None, self._host_side)

    async def write_file(self, path: str, content: bytes | str) -> None:
        body = content.encode() if isinstance(content, str) else bytes(content)
        await self._sync()
        (await self._api.aopen("PUT", self._path("file"), body, path=path)).close()
        await self._sync()

    async def read_file(self, path: str, max_bytes: int = 256 * limits.MIB) -> bytes:
        content = bytearray()
        await self._sync()
        with await Download.open(self._api, self._path("file"), path) as download:
            while piece := await download.next_piece():
                content += piece
                if len(content) > max_bytes:
                    raise FileTooLarge(f"{path} is over {max_bytes} bytes; raise max_bytes, or use copy_out")
        return bytes(content)

    async def copy_in(self, source: Path, destination: str) -> None:
        api = self._api
        await self._sync()
        await api.waiter.transfer(lambda own: copying.copy_in(api.using(own), self.id, os.fspath(source), destination))
        await self._sync()

    async def copy_out(self, source: str, destination: Path) -> None:
        api = self._api
        await self._sync()
        await api.waiter.transfer(lambda own: copying.copy_out(api.using(own), self.id, source, os.fspath(destination)))

    async def info(self) -> dict[str, Any]:
        return dict(await self._api.acall("GET", self._path()))

    async def logs(self) -> bytes:
        with await self._api.aopen("GET", self._path("logs")) as reply:
            return await reply.body()

    async def url(self, port: int) -> str:
        for each in (await self.info())["ports"]:
            if each["port"] == port and each["url"]:
                return str(each["url"])
        raise NotFound(f"{self.name} does not expose port {port} now; call expose({port}) while it runs")

    async def expose(self, port: int) -> str:
        return await creation.expose(self._api, self.id, str(port))

    async def proxy_url(self) -> str:
        return str((await self._api.acall("GET", self._path("proxy-url")))["url"])

    async def audit(self, *, denied: bool = False, since: str | None = None) -> builtins.list[dict[str, Any]]:
        filters: dict[str, Query] = {"sandbox": self.name, "sandbox_id": self.id, "denied": denied, "since": since}
        return await trail.records(self._api, filters)

    async def update(
        self,
        *,
        policy: PolicySource | None = None,
        allow: Sequence[str] = (),
        auto_stop: str | float | None = None,
        auto_delete: str | float | None = None,
        budget: str | int | None = None,
    ) -> None:
        patterns = [allow] if isinstance(allow, str) else allow
        await creation.update(self._api, self.id, policy, patterns, auto_stop, auto_delete, budget)

    async def snapshot(self, name: str | None = None) -> str:
        await self._sync()
        return str((await creation.snapshot(self._api, self.id, name))["name"])

    async def fork(self, n: int = 1, *, keep: bool = False) -> builtins.list[Self]:
        count, leases = creation.fork_count(n), list[Lease]()
        await self._sync()
        try:
            for _ in range(0 if keep else count):
                await (lease := Lease(self._api, patient=True)).take()
                leases.append(lease)
            views = await creation.fork(self._api, self.id, [{"lease": each.request} for each in leases] or [{}] * n)
        except BaseException:
            for lease in leases:
                lease.release()
            raise
        return [type(self)(self._api, view, None, lease) for view, lease in itertools.zip_longest(views, leases)]

    @classmethod
    async def snapshots(cls, **server: Unpack[Server]) -> builtins.list[dict[str, Any]]:
        return await cls._snapshots(in_loop(), server)

    @classmethod
    async def delete_snapshot(cls, name: str, **server: Unpack[Server]) -> None:
        await cls._delete_snapshot(in_loop(), name, server)

    @staticmethod
    async def _snapshots(waiter: Waiter, server: Server) -> builtins.list[dict[str, Any]]:
        return list(await api_for(waiter, server).acall("GET", path("snapshots")))

    @staticmethod
    async def _delete_snapshot(waiter: Waiter, name: str, server: Server) -> None:
        await api_for(waiter, server).acall("DELETE", path("snapshots", name))

    async def exceptions(self) -> builtins.list[dict[str, Any]]:
        return list(await self._api.acall("GET", path("exceptions"), sandbox=self.id))

    async def revoke_exception(self, exception_id: str) -> None:
        await self._api.acall("DELETE", self._path("exceptions", exception_id))

    async def stop(self, *, force: bool = False) -> None:
        if self._host_side is None or force:
            await self._api.acall("POST", self._path("stop"))
        else:
            await self._host_side.end(self._api.waiter, "stop")

    async def start(self) -> None:
        await self._api.acall("POST", self._path("start"))
        await self._sync()

    async def delete(self, *, force: bool = False) -> None:
        try:
            await creation.delete(self._api, self.id, None if force else self._host_side)
        finally:
            if self._host_side is not None:
                self._host_side.detach()
            if self._lease is not None:
                self._lease.release()

    async def _sync(self) -> None:
        if self._host_side is not None and (problem := (await self._host_side.sync(self._api.waiter))["line"]):
            self._api.warn(problem)

    def _path(self, *rest: str) -> str:
        return path("sandboxes", self.id, *rest)
