"""The service behind `stockade token`, and the lookup with which the TCP listener authenticates a request."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator

from stockade.model import clock
from stockade.model.errors import InvalidInput, NotFound
from stockade.model.quantities import parse_duration
from stockade.model.secret import Secret
from stockade.model.text import check_name, is_user, quoted
from stockade.server.audit.trail import Trail
from stockade.server.callers import THE_SERVER, WORKLOAD_TOKEN, Caller, Role
from stockade.server.requests import TokenRequest
from stockade.server.store.store import Store
from stockade.server.store.tokens import Token

_FIRST_SECONDS = 3650 * 86400


class Tokens:
    """The valid API tokens. When one expires or is revoked, the requests that are open under it end too."""

    def __init__(self, store: Store, trail: Trail) -> None:
        self._store, self._trail = store, trail
        self._in_use: dict[asyncio.Timeout, str] = {}
        self._revoked: set[str] = set()  # For a request that had looked its token up just before.

    async def create(self, caller: Caller, request: TokenRequest) -> tuple[Token, str]:
        caller.require_admin("create a token")
        if not (seconds := parse_duration(request.expires, "--expires")):
            raise InvalidInput("--expires cannot be zero; write a duration such as 30d")
        now = clock.now()
        token = Token(
            secrets.token_hex(6),
            check_name(request.user, "user"),
            request.role,
            now,
            now + int(seconds * clock.SECOND),
        )
        await self._trail.record(caller, "token.create", f"{token.id} for {token.user} as {token.role}")
        return token, await self._store.database.change(self._store.tokens.add, token)

    async def create_for_login(self, caller: Caller, seconds: float, most: int, detail: str) -> tuple[Token, str]:
        """The user keeps their latest `most`."""
        now, store = clock.now(), self._store
        token = Token(secrets.token_hex(6), caller.user, caller.role, now, now + int(seconds * clock.SECOND))
        await self._trail.record(caller, "user.login", f"{token.id} as {token.role}, {detail}")
        text = await store.database.change(store.tokens.add, token)
        if await store.database.change(store.tokens.trim, token.user, now, most):
            await self.reload()
        return token, text

    async def log_out(self, caller: Caller) -> None:
        if caller.token_id is None or caller.token_id == WORKLOAD_TOKEN:
            raise InvalidInput("this request has no token that the server made, so there is nothing to end")
        await self._store.database.change(self._store.tokens.delete, caller.token_id)
        self._trail.note(caller, "user.logout", caller.token_id)
        self._cut({caller.token_id})

    async def bind(self, user: str, account: str) -> bool:
        """A person's name belongs to the first account that logs in under it, since a provider may give it away."""
        return await self._store.database.change(self._store.tokens.bind, user, account)

    async def unbind(self, caller: Caller, user: str) -> None:
        caller.require_admin("give a person's name to another account")
        if not is_user(user) or not await asyncio.to_thread(self._store.tokens.is_bound, user):
            raise NotFound(f"nobody has logged in as {quoted(user)}; write the whole name, like sso:alice@example.com")
        await self._trail.record(caller, "user.unbind", user)
        await self._store.database.change(self._store.tokens.unbind, user)
        await self.reload()

    async def visible(self, caller: Caller) -> list[Token]:
        return [each for each in await asyncio.to_thread(self._store.tokens.all) if caller.sees(each.user)]

    async def revoke(self, caller: Caller, token_id: str) -> None:
        caller.require_writer("revoke a token")
        token = next((each for each in await self.visible(caller) if each.id == token_id), None)
        if token is None:
            raise NotFound("there is no token with that id; `stockade token list` shows them")
        await self._store.database.change(self._store.tokens.delete, token.id)
        self._trail.note(caller, "token.revoke", f"{token.id} of {token.user}")
        self._cut({token.id})

    async def adopt_first(self, text: Secret) -> None:
        """The admin's token that a cluster's install is given."""
        now = clock.now()
        token = Token(secrets.token_hex(6), "admin", Role.ADMIN, now, now + _FIRST_SECONDS * clock.SECOND)
        await self._trail.record(THE_SERVER, "token.create", f"{token.id} for admin as admin")
        await self._store.database.change(self._store.tokens.add, token, text.reveal().decode())

    async def reload(self) -> None:
        in_use = set(self._in_use.values()) - {WORKLOAD_TOKEN}
        self._cut(in_use - {each.id for each in await asyncio.to_thread(self._store.tokens.all)})

    def _cut(self, ids: set[str]) -> None:
        self._revoked |= ids
        for timeout, used in self._in_use.items():
            if used in ids and not timeout.expired():
                timeout.reschedule(asyncio.get_running_loop().time() + 0.1)  # This very request may be among them.

    async def find(self, text: str) -> Token | None:
        return self._if_valid(await asyncio.to_thread(self._store.tokens.find, text))

    async def holds(self, token_id: str) -> bool:
        return self._if_valid(await asyncio.to_thread(self._store.tokens.get, token_id)) is not None

    def _if_valid(self, token: Token | None) -> Token | None:
        return token if token and token.expires > clock.now() and token.id not in self._revoked else None

    @contextlib.asynccontextmanager
    async def while_valid(self, token: Token) -> AsyncIterator[None]:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout((token.expires - clock.now()) / clock.SECOND) as timeout:
                self._in_use[timeout] = token.id
                try:
                    yield
                finally:
                    del self._in_use[timeout]
