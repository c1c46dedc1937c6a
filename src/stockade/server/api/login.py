"""Routes for `stockade login` and `logout`. The first two are asked with no token."""

from dataclasses import dataclass

from fastapi import APIRouter, Request

from stockade.model import clock
from stockade.server.access.login_steps import DeviceLogin, Waiting
from stockade.server.api.context import TheCaller, ThePlatform, peer_of
from stockade.server.requests import DeviceCode
from stockade.server.store.tokens import Token

router = APIRouter(tags=["tokens"])

ANONYMOUS = ("/v1/login", "/v1/login/token")


@dataclass
class LoggedIn:
    """The token that a login ends in."""

    user: str
    role: str
    token: str
    seconds: float  # How long it lasts, so that the caller's clock need not be right.


def _logged_in(token: Token, text: str) -> LoggedIn:
    return LoggedIn(token.user, token.role, text, (token.expires - clock.now()) / clock.SECOND)


@router.post("/login")
async def begin_login(platform: ThePlatform, request: Request) -> DeviceLogin:
    """Begins the provider's device flow. It needs no token."""
    return await platform.sign_on.people.begin_on_device(peer_of(request.scope))


@router.post("/login/token")
async def finish_login(platform: ThePlatform, request: Request, body: DeviceCode) -> LoggedIn | Waiting:
    """Gives a token, once the person has confirmed the code. It needs none."""
    found = await platform.sign_on.people.finish_on_device(body.device_code, peer_of(request.scope))
    return found if isinstance(found, Waiting) else _logged_in(*found)


@router.post("/login/workload")
async def exchange_token(platform: ThePlatform, caller: TheCaller) -> LoggedIn:
    """Gives an API token in exchange for a workload's own, if its issuer has a `session`."""
    return _logged_in(*await platform.sign_on.exchange(caller))


@router.post("/logout", status_code=204)
async def log_out(platform: ThePlatform, caller: TheCaller) -> None:
    """Revokes the token of this request, whatever its role."""
    await platform.whole(platform.tokens.log_out(caller))
