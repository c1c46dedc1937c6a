"""Tunnels: services that an administrator names, and that the address guard would otherwise refuse."""

import asyncio
from collections.abc import Awaitable, Callable

from stockade.model import clock
from stockade.model.errors import Conflict, InvalidInput, NotFound
from stockade.model.text import TUNNEL_SUFFIX, did_you_mean, quoted
from stockade.policy.grant import Tunnel
from stockade.policy.hosts import Host, Target, parse_authority
from stockade.policy.patterns import is_tunnel
from stockade.server.audit.trail import Trail
from stockade.server.callers import Caller
from stockade.server.store.store import Store
from stockade.server.store.tunnels import StoredTunnel


class Tunnels:
    """The service behind `stockade tunnel`, from which grants get their tunnels."""

    def __init__(self, store: Store, trail: Trail, on_change: Callable[[], Awaitable[None]]) -> None:
        self._store, self._trail, self._on_change = store, trail, on_change
        self._lock = asyncio.Lock()
        self._set({each.name: each for each in store.tunnels.all()})

    async def reload(self) -> None:
        async with self._lock:
            found = {each.name: each for each in await asyncio.to_thread(self._store.tunnels.all)}
            if found != self.stored:
                self._set(found)
                await self._on_change()

    async def add(self, caller: Caller, name: str, service: str, takes_credentials: bool) -> StoredTunnel:
        caller.require_admin("add a tunnel")
        tunnel = StoredTunnel(_name(name), str(_service(service)), takes_credentials, clock.now(), caller.user)
        async with self._lock:
            if tunnel.name in self.stored:
                raise Conflict(f"the tunnel {tunnel.name} exists; run `stockade tunnel delete {tunnel.name}` first")
            detail = f"{tunnel.name} to {tunnel.service}" + (
                ", with credentials over plain HTTP" if takes_credentials else ""
            )
            await self._trail.record(caller, "tunnel.add", detail)
            await asyncio.to_thread(self._store.tunnels.add, tunnel)
            self._set({**self.stored, tunnel.name: tunnel})
            await self._on_change()
        return tunnel

    async def delete(self, caller: Caller, name: str) -> None:
        caller.require_admin("delete a tunnel")
        async with self._lock:
            if (name := _name(name)) not in self.stored:
                fix = did_you_mean(name, self.stored, "`stockade tunnel list` shows them")
                raise NotFound(f"there is no tunnel {name}; {fix}")
            await asyncio.to_thread(self._store.tunnels.delete, name)
            self._trail.note(caller, "tunnel.delete", name)
            self._set({each: tunnel for each, tunnel in self.stored.items() if each != name})
            await self._on_change()

    def _set(self, stored: dict[str, StoredTunnel]) -> None:
        self.stored = stored
        self.current = {
            name + TUNNEL_SUFFIX: Tunnel(_service(each.service), each.takes_credentials)
            for name, each in stored.items()
        }


def _name(text: str) -> str:
    try:
        return Host.parse(text.lower().removesuffix(TUNNEL_SUFFIX) + TUNNEL_SUFFIX).text.removesuffix(TUNNEL_SUFFIX)
    except InvalidInput:
        raise InvalidInput(f"{quoted(text)} cannot name a tunnel; use letters, digits and hyphens") from None


def _service(text: str) -> Target:
    try:
        host, port = parse_authority(text)
    except InvalidInput:
        port = None
    if port is None or is_tunnel(host):
        raise InvalidInput(f"{quoted(text)} is not a service's HOST:PORT; write one like localhost:11434")
    return Target(host, port)
