"""ASGI middleware that adds the headers which every reply to an authenticated caller carries."""

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stockade.model.version import version
from stockade.server.api.context import CALLER

_HEADERS = [
    (b"stockade-version", version().encode()),  # A client of another version warns its user.
    (b"x-accel-buffering", b"no"),  # Else nginx would hold back a lease's first byte, and a pull's progress.
]


def with_reply_headers(app: ASGIApp) -> ASGIApp:
    async def middleware(scope: Scope, receive: Receive, send: Send) -> None:
        async def add(message: Message) -> None:
            if message["type"] in ("http.response.start", "websocket.accept"):
                message = {**message, "headers": [*message.get("headers", ()), *_HEADERS]}
            await send(message)

        await app(scope, receive, add if CALLER in scope else send)

    return middleware
