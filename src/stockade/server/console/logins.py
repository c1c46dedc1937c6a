"""The console's logins: a link that works once, and the session that it is exchanged for. Only their hashes are stored.

A session is no cookie: a browser sends those to every port of a host, and so to a sandbox's exposed ports too.
The page keeps it where only its own origin can read it, and sends it as a bearer token.
"""

import asyncio
import hashlib
import secrets

import msgspec

from stockade.model import clock, limits
from stockade.model.errors import Unauthenticated
from stockade.server.callers import Caller, Role
from stockade.server.platform import Platform
from stockade.server.store.tokens import Token

SESSION = "stc_"
_LINK = "stl_"
_PREFIX = "console "
# Stands in for the token of whoever came by the Unix socket. When this process ends, anyone may take its port and
# be sent a session, so those end with it.
_THIS_SERVER = f"server {secrets.token_hex(16)}"


class _Login(msgspec.Struct, frozen=True):
    """What is stored of a link or a session."""

    user: str
    role: Role
    token_id: str  # It ends with that token.
    created: int
    expires: int


_decode = msgspec.json.Decoder(_Login).decode


class Logins:
    """Issues, checks and ends the links and sessions of one listener."""

    def __init__(self, platform: Platform, is_local: bool) -> None:
        """`is_local`: for the loopback listener. What was made for it is good nowhere else, and the other way round."""
        self._platform, self._sealed_values, self._is_local = platform, platform.store.sealed_values, is_local

    async def link(self, caller: Caller) -> str:
        return await self._platform.store.database.change(self._add, _LINK, caller, limits.CONSOLE_LINK_SECONDS)

    async def exchange(self, link: str) -> str:
        taken = await asyncio.to_thread(self._take, link) if link.startswith(_LINK) else None
        if (token := await self._as_token(taken)) is None:
            raise Unauthenticated("this link has been used, or has expired; `stockade console` makes another")
        caller = Caller(token.user, Role(token.role), token_id=token.id)
        await self._platform.trail.record(caller, "console.login")
        return await self._platform.store.database.change(self._add, SESSION, caller, limits.CONSOLE_SESSION_SECONDS)

    async def find(self, session: str) -> Token | None:
        """The token that it stands for, with the session's own expiry."""
        if not session.startswith(SESSION):
            return None
        return await self._as_token(await asyncio.to_thread(self._sealed_values.get, _name(session)))

    async def end(self, session: str) -> None:
        await asyncio.to_thread(self._take, session)

    async def _as_token(self, stored: bytes | None) -> Token | None:
        if stored is None or (login := _decode(stored)).expires <= clock.now():
            return None
        if not (
            login.token_id == _THIS_SERVER if self._is_local else await self._platform.tokens.holds(login.token_id)
        ):
            return None
        return Token(login.token_id, login.user, login.role, login.created, login.expires)

    def _take(self, text: str) -> bytes | None:
        # A stranger's guess does not get as far as the writers' lock.
        return self._sealed_values.get(_name(text)) and self._sealed_values.take(_name(text))

    def _add(self, kind: str, caller: Caller, seconds: float) -> str:
        now, text = clock.now(), kind + secrets.token_urlsafe(32)
        known = {name: _decode(each) for name, each in self._sealed_values.under(_PREFIX).items()}
        over = {name for name, each in known.items() if each.expires <= now}
        own = sorted(
            (each.created, name) for name, each in known.items() if each.user == caller.user and name not in over
        )
        for name in over | {name for _, name in own[: 1 - limits.CONSOLE_LOGINS]}:
            self._sealed_values.put(name, None)
        login = _Login(
            caller.user, caller.role, caller.token_id or _THIS_SERVER, now, now + int(seconds * clock.SECOND)
        )
        self._sealed_values.put(_name(text), msgspec.json.encode(login))
        return text


def _name(text: str) -> str:
    return _PREFIX + hashlib.sha256(text.encode()).hexdigest()
