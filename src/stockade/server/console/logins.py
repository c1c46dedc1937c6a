"""The console's logins: a link that works once, and the session that it is exchanged for. Only their hashes are stored.

A session is no cookie: a browser sends those to every port of a host, and so to a sandbox's exposed ports too.
The page keeps it where only its own origin can read it, and sends it as a bearer token.

On one machine a session ends with the server, since anyone may then take the port and be sent it. An open page still
finds the next server: it shows its dead session at the old port, and is sent a link to the new one. That link is
encrypted with a key that the page holds in memory and never sends, so a stranger at the port can neither read nor
forge one.
"""

import asyncio
import hashlib
import secrets
from collections.abc import Awaitable, Callable

import msgspec
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from msgspec.structs import replace

from stockade.model import clock, limits
from stockade.model.errors import Forbidden, Unauthenticated
from stockade.server.callers import WORKLOAD_TOKEN, Caller, Role
from stockade.server.platform import Platform
from stockade.server.store.tokens import Token

SESSION = "stc_"
_LINK = "stl_"
_PREFIX = "console "
_ENDED = "this session has ended; `stockade console` makes a new link"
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
    ends: int | None = None  # Of a link that continues a session: when that would have expired.
    port: int | None = None  # Of a session on one machine, as is the next: where its page will look for a server.
    key: bytes | None = None
    owns_token: bool = False  # Single sign-on made the token for this session alone.


_decode = msgspec.json.Decoder(_Login).decode


class Logins:
    """Issues, checks and ends the links and sessions of one listener."""

    def __init__(self, platform: Platform, is_local: bool) -> None:
        """`is_local`: for the loopback listener. What was made for it is good nowhere else, and the other way round."""
        self._platform, self._sealed_values, self._is_local = platform, platform.store.sealed_values, is_local

    async def link(self, caller: Caller) -> str:
        if caller.token_id == WORKLOAD_TOKEN:
            raise Forbidden("a workload's token does not open the console; use `stockade login`, or an API token")
        return await self._platform.store.database.change(self._add, _LINK, _new(caller, limits.CONSOLE_LINK_SECONDS))

    async def exchange(self, link: str, port: int | None = None) -> str:
        taken = await asyncio.to_thread(self._take, link) if link.startswith(_LINK) else None
        if taken is None or (token := await self._as_token(taken)) is None:
            raise Unauthenticated("this link has been used, or has expired; `stockade console` makes another")
        caller = Caller(token.user, Role(token.role), token_id=token.id)
        await self._platform.trail.record(caller, "console.login")
        login = _new(caller, limits.CONSOLE_SESSION_SECONDS)
        if self._is_local:
            login = replace(login, expires=_decode(taken).ends or login.expires, port=port, key=secrets.token_bytes(32))
        return await self._platform.store.database.change(self._add, SESSION, login)

    async def session_for(self, token: Token) -> str:
        """For a person who has just logged in at the provider."""
        login = _new(Caller(token.user, Role(token.role), token_id=token.id), limits.CONSOLE_SESSION_SECONDS)
        login = replace(login, expires=min(login.expires, token.expires), owns_token=True)
        return await self._platform.store.database.change(self._add, SESSION, login)

    async def key_of(self, session: str) -> bytes | None:
        """Only while the session lasts. None over TLS, where a session outlives a restart."""
        stored = (
            await asyncio.to_thread(self._sealed_values.get, _name(session)) if session.startswith(SESSION) else None
        )
        if stored is None or await self._as_token(stored) is None:
            raise Unauthenticated(_ENDED)
        return _decode(stored).key

    async def last_port(self) -> int | None:
        """Where a page that an earlier server on this machine served may still be asking."""
        known = map(_decode, (await asyncio.to_thread(self._sealed_values.under, _PREFIX)).values())
        ports = [(each.created, each.port) for each in known if each.port and each.expires > clock.now()]
        return max(ports)[1] if ports else None

    async def continue_at(self, session: str, page: Callable[[], Awaitable[str]], challenge: bytes) -> bytes:
        """Once, for an earlier server's session: a link to `page`, as a nonce of 12 bytes and then AES-GCM."""
        taken = await asyncio.to_thread(self._take, session) if session.startswith(SESSION) else None
        if taken is None or (old := _decode(taken)).key is None or old.expires <= clock.now():
            raise Unauthenticated(_ENDED)
        login = replace(_new(Caller(old.user, old.role), limits.CONSOLE_LINK_SECONDS), ends=old.expires)
        link = f"{await page()}#{await self._platform.store.database.change(self._add, _LINK, login)}"
        nonce = secrets.token_bytes(12)
        return nonce + AESGCM(old.key).encrypt(nonce, link.encode(), challenge)

    async def find(self, session: str) -> Token | None:
        """The token that it stands for, with the session's own expiry."""
        if not session.startswith(SESSION):
            return None
        return await self._as_token(await asyncio.to_thread(self._sealed_values.get, _name(session)))

    async def end(self, session: str) -> None:
        if (taken := await asyncio.to_thread(self._take, session)) and (login := _decode(taken)).owns_token:
            await self._platform.tokens.log_out(Caller(login.user, login.role, token_id=login.token_id))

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

    def _add(self, kind: str, login: _Login) -> str:
        now, text = clock.now(), kind + secrets.token_urlsafe(32)
        known = {name: _decode(each) for name, each in self._sealed_values.under(_PREFIX).items()}
        over = {name for name, each in known.items() if each.expires <= now}
        own = sorted(
            (each.created, name) for name, each in known.items() if each.user == login.user and name not in over
        )
        for name in over | {name for _, name in own[: 1 - limits.CONSOLE_LOGINS]}:
            self._sealed_values.put(name, None)
        self._sealed_values.put(_name(text), msgspec.json.encode(login))
        return text


def _new(caller: Caller, seconds: float) -> _Login:
    now = clock.now()
    return _Login(caller.user, caller.role, caller.token_id or _THIS_SERVER, now, now + int(seconds * clock.SECOND))


def _name(text: str) -> str:
    return _PREFIX + hashlib.sha256(text.encode()).hexdigest()
