"""Routes for API tokens."""

from dataclasses import dataclass

from fastapi import APIRouter

from stockade.model.clock import format_time
from stockade.server.api.context import TheCaller, ThePlatform
from stockade.server.requests import TokenRequest
from stockade.server.store.tokens import Token

router = APIRouter(tags=["tokens"])


@dataclass
class TokenView:
    """An API token, without its secret."""

    id: str
    user: str
    role: str
    created: str
    expires: str


@dataclass
class NewToken(TokenView):
    """A token that was just created, with its secret."""

    token: str


def _fields(token: Token) -> tuple[str, str, str, str, str]:
    return token.id, token.user, token.role, format_time(token.created), format_time(token.expires)


@router.post("/tokens", status_code=201)
async def create_token(platform: ThePlatform, caller: TheCaller, request: TokenRequest) -> NewToken:
    """The only reply that holds the token."""
    token, text = await platform.tokens.create(caller, request)
    return NewToken(*_fields(token), text)


@router.get("/tokens")
async def list_tokens(platform: ThePlatform, caller: TheCaller) -> list[TokenView]:
    return [TokenView(*_fields(each)) for each in await platform.tokens.visible(caller)]


@router.delete("/tokens/{token_id}", status_code=204)
async def revoke_token(platform: ThePlatform, caller: TheCaller, token_id: str) -> None:
    await platform.whole(platform.tokens.revoke(caller, token_id))


@router.delete("/bindings/{user}", status_code=204)
async def unbind_name(platform: ThePlatform, caller: TheCaller, user: str) -> None:
    """Revokes a person's tokens, and lets the next account that has their name at the provider log in under it."""
    await platform.whole(platform.tokens.unbind(caller, user))
