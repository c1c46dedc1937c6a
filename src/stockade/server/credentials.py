"""Stored credentials: whose they are, who may use them, and what makes a valid one."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass

from stockade.model import clock, limits
from stockade.model.errors import Forbidden, InvalidInput, NotFound
from stockade.model.record import Subject
from stockade.model.secret import Secret
from stockade.model.text import check_name, is_variable, quoted
from stockade.policy.patterns import HostPattern
from stockade.server.callers import Caller
from stockade.server.requests import CredentialRequest
from stockade.server.trail import Trail
from stockade.store.credentials import StoredCredential
from stockade.store.store import Store

_FIELD_NAME = re.compile(r"[A-Za-z0-9_.~\[\]-]{1,128}")
_CONTROL = re.compile(rb"[\x00-\x1f\x7f]")
_FRAMING = (
    "host",
    "content-length",
    "transfer-encoding",
    "connection",
    "upgrade",
    "te",
    "proxy-authorization",
)


@dataclass(frozen=True, slots=True)
class Held:
    stored: StoredCredential
    value: Secret
    hosts: tuple[HostPattern, ...]


class Credentials:
    def __init__(self, store: Store, trail: Trail, on_change: Callable[[], Awaitable[None]]) -> None:
        self._store, self._trail, self._on_change = store, trail, on_change
        self._turn = asyncio.Lock()
        self._held = {
            (stored.owner, stored.name): Held(stored, value, parse_hosts(stored.hosts, "--host"))
            for stored, value in store.credentials.all()
        }

    def usable(self, user: str, name: str) -> Held | None:
        """The user's own, or else one that is shared with them."""
        shared = (each for (_, named), each in sorted(self._held.items()) if named == name and _is_shared(each, user))
        return self._held.get((user, name)) or next(shared, None)

    def visible(self, caller: Caller) -> list[StoredCredential]:
        everything = (each for _, each in sorted(self._held.items()))
        return [each.stored for each in everything if caller.sees(each.stored.owner) or _is_shared(each, caller.user)]

    async def set(self, caller: Caller, name: str, request: CredentialRequest) -> StoredCredential:
        caller.require_writer("set a credential")
        if request.share:
            caller.require_admin("share a credential")
        owner = caller.acting_for(request.owner)
        held = _checked(owner, check_name(name, "credential"), request)
        async with self._turn:
            others = sum(each == owner and named != name for each, named in self._held)
            if not caller.is_admin and others >= limits.CREDENTIALS_PER_USER:
                raise Forbidden(f"a user has at most {limits.CREDENTIALS_PER_USER} credentials; delete one first")
            sharing = f", shared with {', '.join(request.share)}" if request.share else ""
            detail = f"{name} for {', '.join(held.stored.hosts)}{sharing}"
            self._trail.record(caller, "credential.set", detail, Subject(owner=owner))
            await asyncio.to_thread(self._store.credentials.put, held.stored, held.value)
            self._held[owner, name] = held
            await self._on_change()
        return held.stored

    async def delete(self, caller: Caller, name: str, owner: str | None) -> None:
        caller.require_writer("delete a credential")
        owner = caller.acting_for(owner)
        async with self._turn:
            if (held := self._held.get((owner, name))) is None:
                raise NotFound(f"{owner} has no credential {quoted(name)}; `stockade credential list` shows them")
            await asyncio.to_thread(self._store.credentials.delete, held.stored)
            del self._held[owner, name]
            self._trail.note(caller, "credential.delete", name, Subject(owner=owner))
            await self._on_change()


def parse_hosts(texts: Iterable[str], option: str) -> tuple[HostPattern, ...]:
    try:
        patterns = tuple(map(HostPattern.parse, texts))
    except InvalidInput as error:
        raise InvalidInput(f"{option}: {error}") from None
    if any(each.matches_every_name for each in patterns):
        raise InvalidInput(f"{option}: with *, the agent could send the secret to any host; name its own hosts")
    return patterns


def parse_value(text: str, what: str) -> Secret:
    """No message here shows any of it."""
    value = text.strip().encode(errors="replace")
    if not value:
        raise InvalidInput(f"{what} is empty; give it the secret's value")
    if len(value) > limits.SECRET_BYTES:
        raise InvalidInput(f"{what} is over {limits.SECRET_BYTES} bytes, too long for a header; give the token alone")
    if _CONTROL.search(value):
        raise InvalidInput(f"{what} holds a line break or a control character; give the token alone, on one line")
    return Secret(value)


def check_variable(name: str, option: str) -> str:
    if not is_variable(name):  # Not shown: what stands here by mistake may be the secret.
        raise InvalidInput(f"{option} takes the name of a variable, in letters, digits and _, not its value")
    return name


def _checked(owner: str, name: str, request: CredentialRequest) -> Held:
    hosts = parse_hosts(request.hosts, "--host")
    if not hosts:
        raise InvalidInput("a credential needs the hosts that it may go to; add --host PATTERN")
    for field in (*request.headers, *request.query):
        if not _FIELD_NAME.fullmatch(field):
            raise InvalidInput("--header and --query take a name alone, such as X-Service-Key")
    if framing := [each for each in request.headers if each.lower() in _FRAMING]:
        raise InvalidInput(f"--header {framing[0]} belongs to the connection, and cannot carry a credential")
    stored = StoredCredential(
        owner,
        name,
        check_variable(request.env or "", "--env"),
        tuple(map(str, hosts)),
        clock.now(),
        tuple(request.headers),
        tuple(request.query),
        tuple(each if each == "*" else check_name(each, "user") for each in request.share),
    )
    return Held(stored, parse_value(request.value.get_secret_value(), "the credential's value"), hosts)


def _is_shared(held: Held, user: str) -> bool:
    return user in held.stored.shared_with or "*" in held.stored.shared_with
