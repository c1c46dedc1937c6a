"""Resolves names with the host's resolver, for `Egress`."""

import asyncio
import ipaddress
import socket
import time
from collections.abc import Callable
from concurrent.futures import Executor
from typing import TypeVar

from dns.rdatatype import RdataType

from stockade.model import limits
from stockade.model.record import Reason
from stockade.policy.decision import Decision
from stockade.proxy.egress import other_records
from stockade.proxy.egress.failures import NoSuchName, Refused, Unresolved

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

T = TypeVar("T")


class Resolver:
    """One sandbox's DNS lookups: cached, bounded in number, and shared by callers that want the same name."""

    def __init__(self, threads: Executor) -> None:
        self._threads = threads
        self._slots = asyncio.Semaphore(limits.LOOKUP_THREADS)
        self._waiting: dict[str, asyncio.Task[tuple[Address, ...] | Exception]] = {}
        self._cache: dict[str, tuple[float, tuple[Address, ...]]] = {}

    async def lookup(self, name: str, judge_again: Callable[[], None]) -> tuple[Address, ...]:
        """`judge_again` raises Refused if the name may no longer be looked up once a thread is free."""
        expires, addresses = self._cache.get(name, (0.0, ()))
        if time.monotonic() < expires:
            return addresses
        if name not in self._waiting:
            if len(self._waiting) >= limits.LOOKUPS_WAITING:
                raise Refused(Decision.refusal(Reason.LIMIT, f"over {limits.LOOKUPS_WAITING} lookups are waiting"))
            self._waiting[name] = asyncio.create_task(self._ask(name, judge_again))
        result = await asyncio.shield(self._waiting[name])
        if isinstance(result, Exception):
            raise result
        return result

    async def records(self, name: str, kind: RdataType, judge_again: Callable[[], None]) -> other_records.Records:
        return await self._in_thread(name, lambda: other_records.look_up(name, kind), judge_again)

    def cancel(self) -> None:
        """Give up the lookups that have not left yet."""
        for task in self._waiting.values():
            task.cancel()
        self._waiting.clear()

    async def _in_thread(self, name: str, look_up: Callable[[], T], judge_again: Callable[[], None]) -> T:
        try:
            async with self._slots:
                judge_again()
                return await asyncio.get_running_loop().run_in_executor(self._threads, look_up)
        except OSError as error:
            if error.errno in (socket.EAI_NONAME, socket.EAI_NODATA):
                raise NoSuchName(f"{name} has no address") from None
            raise Unresolved(f"the host's resolver failed for {name}: {error.strerror}") from None

    async def _ask(self, name: str, judge_again: Callable[[], None]) -> tuple[Address, ...] | Exception:
        try:
            addresses = await self._in_thread(name, lambda: _getaddrinfo(name), judge_again)
        except (Refused, Unresolved) as failure:
            return failure
        finally:
            if self._waiting.get(name) is asyncio.current_task():
                del self._waiting[name]
        if len(self._cache) >= limits.NAMES_REMEMBERED:
            del self._cache[next(iter(self._cache))]
        self._cache[name] = (time.monotonic() + limits.LOOKUP_CACHE_SECONDS, addresses)
        return addresses


def _getaddrinfo(name: str) -> tuple[Address, ...]:
    found = socket.getaddrinfo(name.encode("ascii"), None, type=socket.SOCK_STREAM)
    return tuple(dict.fromkeys(ipaddress.ip_address(str(entry[4][0]).partition("%")[0]) for entry in found))
