"""A stand-in for Kubernetes' API server and its nodes. A pod runs at once, and every command in it ends with 0."""

import asyncio
import contextlib
import json
import ssl
import struct
from collections.abc import Callable
from typing import Any

from aiohttp import web

from stockade.drivers.kubernetes.manifest import AGENT, SANDBOX, SIDECAR

_RUNNING = {
    "phase": "Running",
    "initContainerStatuses": [{"name": SIDECAR, "state": {"running": {}}}],
    "containerStatuses": [{"name": AGENT, "state": {"running": {}}}],
}


class Kubernetes:
    def __init__(self, start_sidecar: Callable[[str], Any]) -> None:
        """`start_sidecar` is awaited with the credential of each new pod."""
        self.variables: dict[str, dict[str, str]] = {}  # By sandbox: those of its main command.
        self._start_sidecar = start_sidecar
        self._credentials: dict[str, str] = {}
        self._pods: dict[str, dict[str, Any]] = {}  # By sandbox.
        self._watches: set[asyncio.Queue[bytes]] = set()

    async def listen(self, address: str, port: int, context: ssl.SSLContext) -> None:
        app, place = web.Application(), "/api/v1/namespaces/{namespace}"
        app.router.add_post(f"{place}/secrets", self._add_secret)
        app.router.add_post(f"{place}/pods", self._add_pod)
        app.router.add_get(f"{place}/pods/{{name}}/exec", self._exec)
        app.router.add_get("/{path:.*}", self._get)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, address, port, ssl_context=context, backlog=4096).start()

    async def close(self) -> None:
        await self._runner.cleanup()

    async def _add_secret(self, request: web.Request) -> web.Response:
        secret = await request.json()
        self._credentials[secret["metadata"]["name"]] = secret["stringData"]["credential"]
        return web.json_response({})

    async def _add_pod(self, request: web.Request) -> web.Response:
        pod = await request.json()
        await self._start_sidecar(self._credentials.pop(pod["metadata"]["name"]))
        pod["metadata"]["resourceVersion"], pod["status"] = str(len(self._pods) + 1), _RUNNING
        line = _added(pod)
        self._pods[pod["metadata"]["labels"][SANDBOX]] = pod
        for watch in self._watches:
            watch.put_nowait(line)
        return web.json_response(pod)

    async def _get(self, request: web.Request) -> web.StreamResponse:
        are_pods, query = request.path.endswith("/pods"), request.query
        if "watch" in query:
            await (reply := web.StreamResponse()).prepare(request)
            lines = asyncio.Queue[bytes]()
            if are_pods:
                self._watches.add(lines)
                for pod in list(self._pods.values())[int(query["resourceVersion"]) :]:
                    lines.put_nowait(_added(pod))
            try:
                async with asyncio.timeout(int(query["timeoutSeconds"])):
                    while True:
                        await reply.write(await lines.get())
            except (TimeoutError, ConnectionError):
                self._watches.discard(lines)
                return reply
        found, more = list(self._pods.values()) if are_pods else [], {}
        if sandbox := query.get("labelSelector", "").partition(f"{SANDBOX}=")[2]:
            found = [self._pods[sandbox]] if are_pods else []
        elif "limit" in query:
            end = (start := int(query.get("continue", 0))) + int(query["limit"])
            found, more = found[start:end], {"continue": str(end)} if end < len(found) else {}
        return web.json_response({"metadata": {"resourceVersion": str(len(self._pods)), **more}, "items": found})

    async def _exec(self, request: web.Request) -> web.WebSocketResponse:
        await (socket := web.WebSocketResponse(protocols=["v4.channel.k8s.io"])).prepare(request)
        if (message := await socket.receive()).type is not web.WSMsgType.BINARY:
            return socket  # Its server has ended.
        fields = message.data[6:].decode().split("\0")
        if int(fields[4]):
            sandbox = request.match_info["name"].split("-")[1]
            self.variables[sandbox] = dict(each.split("=", 1) for each in fields[5 + int(fields[4]) : -1])
        with contextlib.suppress(ConnectionError):
            await socket.send_bytes(b"\1" + _frame(b"R", b"") + _frame(b"X", bytes(4) + b"workdir\0/\0"))
        await socket.close()
        return socket


def _added(pod: dict[str, Any]) -> bytes:
    return json.dumps({"type": "ADDED", "object": pod}).encode() + b"\n"


def _frame(kind: bytes, body: bytes) -> bytes:
    return struct.pack(">cI", kind, len(body)) + body
