"""Forwards an API request to the replica that runs its sandbox. The caller's token goes along, and is checked again."""

import asyncio
import contextlib
import re
import ssl
from typing import Self

import aiohttp
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Receive, Scope, Send
from yarl import URL

from stockade.concurrency.tasks import race
from stockade.model import limits
from stockade.model.errors import InvalidInput, Unavailable
from stockade.policy.hosts import join_port
from stockade.server.api import errors
from stockade.server.cluster import gathering
from stockade.server.cluster.replication import Replication

_FOR_A_SANDBOX = re.compile(r"/v1/sandboxes/([^/\0]+)")
_FOR_ALL = re.compile(r"/v1/(?:approvals(?:/[^/]+)?|terminals)")
_PASSED_ON = (b"authorization", b"content-type", b"content-length")


class Forwarding:
    """ASGI middleware that proxies HTTP and WebSocket requests to another replica."""

    def __init__(self, app: ASGIApp, replication: Replication, port: int, context: ssl.SSLContext) -> None:
        self._app, self._replication, self._port = app, replication, port
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=context, limit=0, keepalive_timeout=2),  # Shorter than uvicorn's.
            timeout=aiohttp.ClientTimeout(sock_connect=2 * limits.BEAT_SECONDS),
            auto_decompress=False,
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        found = _FOR_A_SANDBOX.match(scope["path"])
        headers = {name.decode(): value.decode("latin-1") for name, value in scope["headers"] if name in _PASSED_ON}
        forward = self._request if scope["type"] == "http" else self._websocket
        try:
            if scope["type"] == "http" and _FOR_ALL.fullmatch(scope["path"]):
                urls = [self._url(address, scope) for address in self._replication.addresses()]
                response = await gathering.ask_each(self._session, urls, headers, Request(scope, receive))
                return await response(scope, receive, send)
            while found and (address := await self._replication.address_of_replica_running(found[1])):
                try:
                    return await forward(self._url(address, scope), headers, scope, receive, send)
                except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
                    await asyncio.sleep(limits.LOOK_SECONDS)  # Nothing was sent. It comes back, or another takes over.
        except ClientDisconnect:
            return
        except (InvalidInput, Unavailable, aiohttp.ClientError) as error:
            lost = Unavailable("the sandbox's server ended meanwhile; try again")
            return await errors.reply(lost if isinstance(error, aiohttp.ClientError) else error)(scope, receive, send)
        await self._app(scope, receive, send)

    def _url(self, address: str, scope: Scope) -> URL:
        target = (scope["raw_path"] + b"?" + scope["query_string"]).decode("latin-1")
        return URL(f"https://{join_port(address, self._port)}{target}", encoded=True)

    async def _request(self, url: URL, headers: dict[str, str], scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        has_body = "transfer-encoding" in request.headers or request.headers.get("content-length", "0") != "0"
        body = request.stream() if has_body else None
        with contextlib.suppress(ClientDisconnect):
            async with self._session.request(scope["method"], url, headers=headers, data=body) as reply:
                fields = [(name, value) for name, value in reply.raw_headers if name.lower() in _PASSED_ON]
                await send({"type": "http.response.start", "status": reply.status, "headers": fields})
                with contextlib.suppress(aiohttp.ClientError):  # Cut short there, so left unfinished here.
                    while (piece := await _next_piece(reply)) is not None:
                        await send({"type": "http.response.body", "body": piece, "more_body": True})
                        if not has_body and await request.is_disconnected():
                            return
                    await send({"type": "http.response.body"})

    async def _websocket(self, url: URL, headers: dict[str, str], _: Scope, receive: Receive, send: Send) -> None:
        async with self._session.ws_connect(url, headers=headers, max_msg_size=0) as upstream:

            async def inward() -> None:
                while (message := await receive())["type"] == "websocket.receive":
                    text = message.get("text")
                    with contextlib.suppress(ConnectionError):  # What it said last is still to be read.
                        await (upstream.send_bytes(message["bytes"]) if text is None else upstream.send_str(text))

            async def outward() -> None:
                async for message in upstream:
                    if message.type in (aiohttp.WSMsgType.TEXT, aiohttp.WSMsgType.BINARY):
                        kind = "text" if message.type is aiohttp.WSMsgType.TEXT else "bytes"
                        await send({"type": "websocket.send", kind: message.data})
                await send({"type": "websocket.close"})

            await receive()
            await send({"type": "websocket.accept"})
            await race(inward(), outward())


async def _next_piece(reply: aiohttp.ClientResponse) -> bytes | None:
    """A download that failed ends with its cause, which aiohttp would drop with the connection."""
    content = reply.content
    if content.exception() is not None and content._buffer:
        return content._read_nowait(-1)
    return await content.readany() or None
