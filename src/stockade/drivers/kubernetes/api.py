"""The Kubernetes driver's client of the API server. Objects stay plain JSON."""

import contextlib
import json
from collections.abc import AsyncIterator, Iterator
from typing import Any, Self

import aiohttp
from kubernetes_asyncio import client, config
from kubernetes_asyncio.stream import WsApiClient

from stockade.drivers.kubernetes.manifest import Object
from stockade.model import limits
from stockade.model.errors import Unavailable
from stockade.model.text import printable

_GROUPS = {"sandboxes": "/apis/agents.x-k8s.io/v1beta1"}
_WATCH_SECONDS = 300


class Refused(Unavailable):
    """The API server answered with an error status."""

    def __init__(self, status: int, said: str) -> None:
        super().__init__(f"Kubernetes refused: {printable(said)}")
        self.answer, self.said = status, said


class Api:
    """Calls, watches and `exec` within one namespace."""

    def __init__(self, plain: client.ApiClient, upgrading: WsApiClient, namespace: str) -> None:
        self._plain, self._upgrading, self._namespace = plain, upgrading, namespace

    @classmethod
    @contextlib.asynccontextmanager
    async def in_cluster(cls, namespace: str) -> AsyncIterator[Self]:
        settings = client.Configuration()
        config.load_incluster_config(settings)
        settings.connection_pool_maxsize = 0  # Each running command holds a connection.
        async with client.ApiClient(settings) as plain:
            upgrading = WsApiClient(settings)
            async with upgrading:
                yield cls(plain, upgrading, namespace)

    async def call(self, method: str, path: str, body: Object | None = None, **query: str) -> Object:
        """`path` begins with the kind's plural, or with / for what lies outside the namespace. Raises Unavailable."""
        with _explained():
            async with await self._ask(self._plain, method, path, body, query, limits.KUBERNETES_SECONDS) as reply:
                return _checked(reply.status, await reply.read())

    async def items(self, kind: str, **query: str) -> list[Object]:
        return list((await self.call("GET", kind, None, **query))["items"])

    async def watch(self, kind: str, **query: str) -> AsyncIterator[Object]:
        query |= {"watch": "1", "allowWatchBookmarks": "true", "timeoutSeconds": str(_WATCH_SECONDS)}
        with _explained():
            async with await self._ask(self._plain, "GET", kind, None, query, _WATCH_SECONDS + 10) as reply:
                if reply.status != 200:
                    _checked(reply.status, await reply.read())
                async for line in reply.content:
                    yield json.loads(line)

    async def exec(self, pod: str, container: str, argv: list[str]) -> "aiohttp.ClientWebSocketResponse[bool]":
        """Each message begins with its stream: 0 for input, then output, errors, and the final status."""
        query = {"container": container, "command": argv, "stdin": "1", "stdout": "1", "stderr": "1"}
        with _explained():
            connecting = await self._ask(self._upgrading, "GET", f"pods/{pod}/exec", None, query, None)
            socket: aiohttp.ClientWebSocketResponse[bool] = await connecting
        return socket

    async def _ask(
        self, through: Any, method: str, path: str, body: Object | None, query: Object, seconds: float | None
    ) -> Any:
        group = _GROUPS.get(path.partition("/")[0], "/api/v1")
        return await through.call_api(
            path if path.startswith("/") else f"{group}/namespaces/{self._namespace}/{path}",
            method,
            query_params=list(query.items()),
            header_params={"Content-Type": "application/merge-patch+json"} if method == "PATCH" else None,
            body=body,
            auth_settings=["BearerToken"],
            _preload_content=False,
            _request_timeout=seconds,
        )


def _checked(status: int, body: bytes) -> Object:
    try:
        found: Object = json.loads(body)
    except ValueError:
        found = {"message": body[: limits.RECORD_TEXT].decode(errors="replace")}
    if status >= 300:
        raise Refused(status, found.get("message") or f"status {status}")
    return found


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except aiohttp.WSServerHandshakeError as error:  # Its text would hold our token.
        raise Refused(error.status, f"a command in the pod, with status {error.status}") from None
    except (aiohttp.ClientError, OSError) as error:
        raise Unavailable(f"the Kubernetes API cannot be reached ({type(error).__name__}); try again") from None
