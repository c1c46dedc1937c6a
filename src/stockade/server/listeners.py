"""The API's listeners, each with its authentication: the owner's Unix socket, TLS with a token, and the console's."""

import asyncio
import contextlib
import json
import re
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from stockade.install import home as home_files
from stockade.model import limits
from stockade.model.errors import InvalidInput, StockadeError, Unauthenticated, Unavailable
from stockade.server import addresses, requests
from stockade.server.api import errors, login, owner_socket
from stockade.server.api.context import CALLER, LOOPBACK, bearer_of
from stockade.server.api.reply_headers import with_reply_headers
from stockade.server.callers import Caller, Role
from stockade.server.certificates import ServedPair
from stockade.server.console.guard import ConsoleGuard
from stockade.server.console.logins import SESSION, Logins
from stockade.server.console.loopback import BoundedHttp, Loopback
from stockade.server.platform import Platform
from stockade.server.store.tokens import Token

_STREAMED = re.compile(r"/v1/sandboxes/[^/]+/(file|archive|modes)")


@contextlib.asynccontextmanager
async def opened(home: Path, platform: Platform, app: ASGIApp) -> AsyncIterator[None]:
    settings, app = platform.settings, guarded(platform, app)
    async with contextlib.AsyncExitStack() as stack:
        if settings.listen is None and "STOCKADE_SIGN_ON" in settings.variables:
            raise InvalidInput("STOCKADE_SIGN_ON is for the API over TLS; set STOCKADE_LISTEN too, or unset it")
        if settings.listen is not None:
            listener = addresses.listen_as_set("STOCKADE_LISTEN", *settings.listen)
            platform.api_address = addresses.address_of(listener)
            files = (Path(settings.variables[each]) for each in ("STOCKADE_TLS_CERT", "STOCKADE_TLS_KEY"))
            pair = platform.certificates.serve(ServedPair("api", *files))
            await stack.enter_async_context(with_tokens(platform, app, listener, pair))
        loopback = await stack.enter_async_context(
            Loopback(lambda at: _serving(console, at, http=BoundedHttp, ws="none"))
        )
        console: ASGIApp = _with_console(app, platform, None, loopback.origin)
        with contextlib.suppress(Unavailable):  # The server has to start without the console.
            if port := await Logins(platform, is_local=True).last_port():
                await loopback.reopen(port)
        # A command compares these with its own.
        variables = [("Stockade-Variables", json.dumps(home_files.comparable(settings.variables)))]
        listener = stack.enter_context(owner_socket.unix_listener(home))
        await stack.enter_async_context(
            _serving(
                _as_owner(with_reply_headers(app), loopback), listener, http=owner_socket.OwnerOnly, headers=variables
            )
        )
        yield


def guarded(platform: Platform, app: ASGIApp) -> ASGIApp:
    return _bounded(_until_stopped(app, platform))


def with_tokens(
    platform: Platform, app: ASGIApp, listener: socket.socket, pair: ServedPair
) -> contextlib.AbstractAsyncContextManager[None]:
    middleware = _with_console(with_reply_headers(app), platform, pair.names)
    return _serving(middleware, listener, http=_BrieflyLingering, ssl_context_factory=lambda *_: pair.context)


def _with_console(
    app: ASGIApp, platform: Platform, names: list[str] | None, origin: Callable[[], Awaitable[str]] | None = None
) -> ASGIApp:
    """With no certificate's `names`, the connection is not encrypted, and no API token is taken."""
    logins, workloads = Logins(platform, is_local=names is None), platform.sign_on.workloads

    async def find(text: str) -> Token | None:
        try:
            token = await (logins if names is None or text.startswith(SESSION) else platform.tokens).find(text)
        except Unavailable:  # Its details are not for a caller whom we cannot identify.
            raise Unavailable("the server cannot reach its database") from None
        if token is None and names is not None and workloads is not None and text.count(".") == 2:
            return await workloads.find(text)
        return token

    sign_on = None if names is None else platform.sign_on
    return ConsoleGuard(_with_token(app, platform, find), logins, platform.trail, names, origin, sign_on)


def _as_owner(app: ASGIApp, loopback: Loopback) -> ASGIApp:
    caller = Caller(owner_socket.own_name(), Role.ADMIN)

    async def middleware(scope: Scope, receive: Receive, send: Send) -> None:
        await app({**scope, CALLER: caller, LOOPBACK: loopback}, receive, send)

    return middleware


class _BrieflyLingering(HttpToolsProtocol):
    """An HTTP protocol that drops a refused upload soon. Closing TLS properly would discard it for half a minute."""

    def on_response_complete(self) -> None:
        if self.cycle.more_body and self.transport.is_closing():
            self.loop.call_later(limits.LINGER_SECONDS, self.transport.abort)
        super().on_response_complete()


def _with_token(app: ASGIApp, platform: Platform, find: Callable[[str], Awaitable[Token | None]]) -> ASGIApp:
    async def middleware(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] == "/health":
            return await app(scope, receive, send)
        if scope.get("method") == "POST" and scope["path"] in login.ANONYMOUS:
            return await _login_step(app, platform, scope, receive, send)
        try:
            token = await find(text) if (text := bearer_of(scope)) else None
        except (Unavailable, Unauthenticated) as error:
            if isinstance(error, Unauthenticated):
                await platform.trail.refusal(None, f"from {scope['client'][0]}: {error}", "workload.login")
            return await errors.reply(error)(scope, receive, send)
        if token is None:
            await platform.trail.refusal(None, f"no valid token, from {scope['client'][0]}")
            fix = f"{'run `stockade login`, or ' * platform.sign_on.is_for_people}set STOCKADE_TOKEN to a valid one"
            refusal = Unauthenticated(f"the token is missing, wrong, expired or revoked; {fix}")
            return await errors.reply(refusal)(scope, receive, send)
        answer = _Answer(scope, receive, send)
        async with platform.tokens.while_valid(token):
            caller = Caller(
                token.user, Role(token.role), is_remote=True, token_id=token.id, in_console=text.startswith(SESSION)
            )
            return await app({**scope, CALLER: caller}, receive, answer.send)
        await answer.cut_short(Unauthenticated("the token expired or was revoked meanwhile; get a new one"))

    return middleware


async def _login_step(app: ASGIApp, platform: Platform, scope: Scope, receive: Receive, send: Send) -> None:
    """Anyone can ask, so it is held to less than other requests are."""
    answer = _Answer(scope, receive, send)
    try:
        platform.sign_on.count_step()
        if int(dict(scope["headers"]).get(b"content-length", 0)) > limits.LOGIN_REQUEST_BYTES:
            raise InvalidInput(f"a step of a login has at most {limits.LOGIN_REQUEST_BYTES} bytes")
        async with asyncio.timeout(limits.LOGIN_REQUEST_SECONDS):
            await app(scope, receive, answer.send)
    except TimeoutError:
        await answer.cut_short(Unavailable("this step of the login took too long; try again"))
    except StockadeError as error:
        await answer.cut_short(error)


def _until_stopped(app: ASGIApp, platform: Platform) -> ASGIApp:
    """A stopping server cancels the requests that outlast its grace period. That is no crash."""

    async def middleware(scope: Scope, receive: Receive, send: Send) -> None:
        answer = _Answer(scope, receive, send)
        try:
            await app(scope, receive, answer.send)
        except asyncio.CancelledError:
            if not platform.stopping.is_set():
                raise
            await answer.cut_short(Unavailable("the server stopped meanwhile; try again"))

    return middleware


class _Answer:
    """Wraps a request's `send`, to tell the client why it was cut short. A reply that has begun is left unfinished."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._scope, self._receive, self._send = scope, receive, send
        self._has_begun = False

    async def send(self, message: Message) -> None:
        self._has_begun = True
        await self._send(message)

    async def cut_short(self, cause: StockadeError) -> None:
        if not self._has_begun:
            await errors.reply(cause)(self._scope, self._receive, self._send)


def _bounded(app: ASGIApp) -> ASGIApp:
    """Files stream. Every other body is held in memory, so it has to say its size, and be small."""

    async def middleware(scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        too_large = b"transfer-encoding" in headers or int(headers.get(b"content-length", 0)) > limits.REQUEST_BYTES
        if too_large and not _STREAMED.fullmatch(scope["path"]):
            refusal = InvalidInput(f"a request needs a Content-Length of at most {limits.REQUEST_BYTES} bytes")
            return await errors.reply(refusal)(scope, receive, send)
        is_parsed = scope["type"] == "http" and not _STREAMED.fullmatch(scope["path"])
        await app(scope, _counting_values(receive) if is_parsed else receive, send)

    return middleware


def _counting_values(receive: Receive) -> Receive:
    body = bytearray()

    async def counted() -> Message:
        message = await receive()
        body.extend(message.get("body", b""))
        if not message.get("more_body"):
            try:
                requests.check_size(bytes(body))
            except InvalidInput as error:
                raise errors.BodyRefused(400, str(error)) from None
            body.clear()
        return message

    return counted


class _Server(uvicorn.Server):
    """A uvicorn server that leaves signals to the process."""

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The process has handlers of its own.


@contextlib.asynccontextmanager
async def _serving(
    app: ASGIApp, listener: socket.socket, ws: Any = "websockets-sansio", **options: Any
) -> AsyncIterator[None]:
    config = uvicorn.Config(
        app,
        interface="asgi3",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        ws=ws,
        ws_max_size=limits.REQUEST_BYTES,
        ws_ping_interval=None,  # A client that is suspended, or whose reader is slow, answers no ping.
        ws_per_message_deflate=False,
        timeout_graceful_shutdown=5,
        **options,
    )
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    try:
        yield
    finally:
        server.should_exit = True
        await serving
