"""The FastAPI dependencies that routes share: the platform, the caller, and label filters."""

from typing import Annotated

from fastapi import Depends, Query
from starlette.requests import HTTPConnection
from starlette.types import Scope

from stockade.model.errors import InvalidInput
from stockade.model.text import quoted
from stockade.server.callers import Caller
from stockade.server.platform import Platform

CALLER = "stockade.caller"  # The key under which a listener's middleware puts the caller in the request's scope.
LOOPBACK = "stockade.loopback"  # And the console's listener, for a caller on the Unix socket.


def bearer_of(scope: Scope) -> str:
    scheme, _, text = dict(scope["headers"]).get(b"authorization", b"").decode("latin-1").partition(" ")
    return str(text.strip()) if scheme.lower() == "bearer" else ""


def peer_of(scope: Scope) -> str:
    return str(scope["client"][0]) if scope.get("client") else "this machine"


async def _platform(connection: HTTPConnection) -> Platform:
    platform: Platform = connection.app.state.platform
    return platform


async def _caller(connection: HTTPConnection) -> Caller:
    caller: Caller = connection.scope[CALLER]
    return caller


async def _labels(
    label: Annotated[list[str] | None, Query(description="KEY=VALUE")] = None,
) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in label or ():
        key, equals, value = text.partition("=")
        if not equals or found.setdefault(key, value) != value:
            raise InvalidInput(f"--label {quoted(text)}: write KEY=VALUE, and each key once")
    return found


ThePlatform = Annotated[Platform, Depends(_platform)]
TheCaller = Annotated[Caller, Depends(_caller)]
Labels = Annotated[dict[str, str], Depends(_labels)]
