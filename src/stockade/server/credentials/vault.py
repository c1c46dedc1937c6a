"""The service behind `stockade credential`, from which grants get their values."""

import asyncio
import json
import logging
import time
from collections.abc import Awaitable, Callable, Set
from dataclasses import dataclass

from stockade.model import limits
from stockade.model.errors import Forbidden, InvalidInput, NotFound, Unavailable
from stockade.model.record import Subject
from stockade.model.secret import Secret
from stockade.model.text import did_you_mean, quoted
from stockade.policy.grant import Value
from stockade.policy.patterns import HostPattern
from stockade.server.audit.trail import Trail
from stockade.server.callers import THE_SERVER, Caller
from stockade.server.credentials import checking, sources, values
from stockade.server.credentials.history import History, Known, as_former
from stockade.server.requests import CredentialRequest
from stockade.server.store.credentials import StoredCredential
from stockade.server.store.former_values import ByCredential, CredentialId
from stockade.server.store.store import Store

log = logging.getLogger(__name__)


@dataclass(slots=True)
class Held:
    """A stored credential in memory, decrypted, with its current value."""

    stored: StoredCredential
    sealed: Secret  # The value, or what is needed to get one.
    hosts: tuple[HostPattern, ...]
    value: Value | None  # A short-lived one is fetched anew after a restart.
    failure: tuple[float, str] = (0, "")  # Of the last renewal: until when it stands, and its cause.

    @classmethod
    def of(cls, stored: StoredCredential, sealed: Secret) -> "Held":
        value = None
        if not stored.is_renewed:
            value = values.parse_aws(sealed.reveal().decode(), stored.name) if stored.aws else Value(sealed)
        return cls(stored, sealed, checking.parse_hosts(stored.hosts, "--host"), value)


class Vault:
    """All stored credentials: whose they are, who may use them, and the renewal of short-lived ones."""

    def __init__(
        self, store: Store, trail: Trail, endpoints: sources.TokenEndpoints, on_change: Callable[[str], Awaitable[None]]
    ) -> None:
        """`on_change` is told the credential's name."""
        self._store, self._trail, self._endpoints, self._on_change = store, trail, endpoints, on_change
        self._lock = asyncio.Lock()
        self._held = {
            (stored.owner, stored.name): Held.of(stored, sealed) for stored, sealed in store.credentials.all()
        }
        self._history = History()
        self._history.replace(store.credentials.former())

    async def reload(self) -> None:
        async with self._lock:
            found = {}
            for stored, sealed in await asyncio.to_thread(self._store.credentials.all):
                held = self._held.get((stored.owner, stored.name))
                if held is None or held.stored != stored:
                    held = Held.of(stored, sealed)
                held.sealed = sealed  # Another server may have rotated its refresh token.
                found[stored.owner, stored.name] = held
            # Read second, so that it has each value that has gone from the first reading.
            former = await asyncio.to_thread(self._store.credentials.former)
            before, self._held = self._held, found
            changed = {key for key in before.keys() | found.keys() if before.get(key) is not found.get(key)}
            await self._announce(changed, former)

    def usable(self, user: str, name: str) -> Held | None:
        """The user's own, or else one that is shared with them."""
        shared = (each for (_, named), each in self._held.items() if named == name and _is_shared(each, user))
        return self._held.get((user, name)) or min(shared, key=lambda each: each.stored.owner, default=None)

    def known_values(self, credential: CredentialId) -> list[Known]:
        """Its former values and its present one. It may have been deleted."""
        held = self._held.get(credential)
        return [*self._history.of(credential), *([(held.hosts, held.value)] if held and held.value else [])]

    def visible(self, caller: Caller) -> list[StoredCredential]:
        everything = (each for _, each in sorted(self._held.items()))
        return [each.stored for each in everything if caller.sees(each.stored.owner) or _is_shared(each, caller.user)]

    async def set(self, caller: Caller, name: str, request: CredentialRequest) -> Held:
        caller.require_writer("set a credential")
        held = Held.of(*checking.checked(caller, name, request))
        owner = held.stored.owner
        async with self._lock:
            others = sum(each == owner and named != name for each, named in self._held)
            if not caller.is_admin and others >= limits.CREDENTIALS_PER_USER:
                raise Forbidden(f"a user has at most {limits.CREDENTIALS_PER_USER} credentials; delete one first")
            sharing = f", shared with {', '.join(request.share)}" if request.share else ""
            detail = f"{name} ({held.stored.source}) for {', '.join(held.stored.hosts)}{sharing}"
            await self._trail.record(caller, "credential.set", detail, Subject(owner=owner))
            former = await asyncio.to_thread(self._store.credentials.put, held.stored, held.sealed)
            self._held[owner, name] = held
            await self._announce({(owner, name)}, former)
        return held

    async def delete(self, caller: Caller, name: str, owner: str | None) -> None:
        caller.require_writer("delete a credential")
        owner = caller.acting_for(owner)
        async with self._lock:
            if (held := self._held.get((owner, name))) is None:
                own = (each for whose, each in self._held if whose == owner)
                fix = did_you_mean(name, own, "`stockade credential list` shows them")
                raise NotFound(f"{owner} has no credential {quoted(name)}; {fix}")
            former = await asyncio.to_thread(self._store.credentials.delete, held.stored)
            del self._held[owner, name]
            self._trail.note(caller, "credential.delete", name, Subject(owner=owner))
            await self._announce({(owner, name)}, former)

    async def _announce(self, changed: Set[CredentialId], former: ByCredential) -> None:
        """With the lock held. `former` may also bring news from another server."""
        for name in {name for _, name in changed | self._history.replace(former)}:
            await self._on_change(name)

    async def renew(self, user: str, name: str) -> None:
        """One at a time, since a refresh token may work only once. Raises Unavailable."""
        if (held := self.usable(user, name)) is None:
            raise Unavailable("it has been deleted")
        async with self._store.database.exclusively(f"renewal of {held.stored.owner} {name}"):
            if held.value is not None and held.value.is_fresh:
                return
            if time.monotonic() < held.failure[0]:
                raise Unavailable(held.failure[1])
            if self._store.replica:
                await self.reload()
            await self._trail.record(THE_SERVER, "credential.renew", name, Subject(owner=held.stored.owner))
            try:
                await self._put_in_force(held, await self._fetch(held))
            except (Unavailable, InvalidInput, OSError) as error:
                held.failure = time.monotonic() + limits.RENEWAL_PAUSE_SECONDS, str(error)
                raise Unavailable(str(error)) from None

    async def _put_in_force(self, held: Held, value: Value) -> None:
        """Raises Unavailable: a value that a restart would forget is not sent."""
        async with self._lock:
            former = await asyncio.to_thread(
                self._store.credentials.remember, held.stored, as_former(held.stored, value)
            )
            held.value = value
            await self._announce({held.stored.id}, former)

    async def _fetch(self, held: Held) -> Value:
        stored = held.stored
        if stored.oauth is None:
            parse = values.parse_aws if stored.aws else values.parse_token
            return parse(await sources.run_command(held.sealed), "its command's output", stored.life)
        answer = await self._endpoints.ask(stored.owner, stored.oauth, held.sealed)
        if stored.oauth.grant == "refresh-token" and (rotated := values.fields_of(answer).get("refreshtoken")):
            fields = json.loads(held.sealed.reveal()) | {"refreshtoken": str(rotated)}
            await self._keep_rotated(held, Secret(json.dumps(fields).encode()))
        return values.parse_token(answer, "the access token", stored.life)

    async def _keep_rotated(self, held: Held, sealed: Secret) -> None:
        async with self._lock:
            held.sealed = sealed
            try:
                await asyncio.to_thread(self._store.credentials.reseal, held.stored, sealed)
            except Unavailable as error:
                log.error("the new refresh token of %s will not outlast this server: %s", held.stored.name, error)


def _is_shared(held: Held, user: str) -> bool:
    return user in held.stored.shared_with or "*" in held.stored.shared_with
