"""Keeps a few sandboxes built ahead, for options that are asked for again and again. `Admission` takes them.

A spare has an id and a CA of its own, and no row, record, grant, credential or placeholder. It gets those from
`Lifecycle`, as any sandbox does, before a command can run in it."""

import asyncio
import contextlib
import logging
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from stockade.concurrency.tasks import to_its_end
from stockade.drivers.driver import Plan, SpareBuilder
from stockade.model import limits
from stockade.model.errors import StockadeError
from stockade.model.spec import SandboxSpec
from stockade.policy.grant import Identity
from stockade.policy.identity import new_identity
from stockade.server.registry import new_id_and_name

log = logging.getLogger(__name__)

_IDLE_SECONDS = 0.1  # Since a sandbox was last asked for. Its first command has begun by then.
_REMEMBERED = 16  # Requests.

_Kind = tuple[str, SandboxSpec]  # An owner, and a shape.


@dataclass(frozen=True, slots=True)
class Spare:
    """What a sandbox takes over from the spare that it gets."""

    id: str
    name: str
    identity: Identity


class SparePool(Protocol):
    """Where `Admission` gets spares: `Spares` on one machine, and `WarmPool` on a cluster."""

    def taking(self, owner: str, spec: SandboxSpec, is_named: bool) -> contextlib.AbstractContextManager[Spare | None]:
        """For the whole of a creation. A name that the user chose is the host's name inside, so no spare has it."""

    async def keep(self) -> None:
        """Until cancelled. `close` comes next."""

    async def close(self) -> None: ...


@dataclass(frozen=True, slots=True)
class _Ready(Spare):
    """One that waits for a request."""

    kind: _Kind
    expires: float


class Spares:
    """The `SparePool` on one machine. `keep` fills it while no sandbox is being created."""

    def __init__(self, builder: SpareBuilder, roots: str) -> None:
        self._builder, self._roots = builder, roots
        self._ready: list[_Ready] = []  # The oldest first.
        self._asked: deque[tuple[_Kind, float]] = deque(maxlen=_REMEMBERED)
        self._wanted: deque[_Kind] = deque(maxlen=limits.SPARES // limits.SPARES_ALIKE)
        self._unused: list[_Ready] = []  # Taken by a creation that then failed.
        self._creating, self._idle_from = 0, 0.0
        self._wake = asyncio.Event()

    @contextlib.contextmanager
    def taking(self, owner: str, spec: SandboxSpec, is_named: bool) -> Iterator[Spare | None]:
        shape = None if is_named else self._builder.shape_of(spec)
        spare = None if shape is None else self._take((owner, shape))
        self._creating += 1
        try:
            yield spare
        except BaseException:
            self._unused += [spare] if spare else []
            raise
        finally:
            self._creating -= 1
            self._idle_from = time.monotonic() + _IDLE_SECONDS
            self._wake.set()

    def _take(self, kind: _Kind) -> _Ready | None:
        now = time.monotonic()
        is_repeated = any(each == kind and now - at < limits.SPARE_SECONDS for each, at in self._asked)
        if is_repeated and kind not in self._wanted:
            self._wanted.append(kind)
        self._asked.append((kind, now))
        if spare := next((each for each in self._ready if each.kind == kind), None):
            self._ready.remove(spare)
        return spare

    async def keep(self) -> None:
        while True:
            self._wake.clear()
            now = time.monotonic()
            if self._unused:
                await to_its_end(self._remove(self._unused.pop()))
            elif self._ready and self._ready[0].expires <= now:
                await to_its_end(self._remove(self._ready.pop(0)))
            elif self._wanted and not self._creating and self._idle_from <= now:
                await self._work_on(self._wanted[-1])
            else:
                times = [each.expires for each in self._ready[:1]]
                times += [self._idle_from] if self._wanted and not self._creating else []
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(max(min(times) - now, 0.001) if times else None):
                        await self._wake.wait()

    async def close(self) -> None:
        left, self._ready, self._unused = self._ready + self._unused, [], []
        await asyncio.gather(*map(self._remove, left))

    async def _work_on(self, kind: _Kind) -> None:
        """It decides before it waits, since a request can change what is wanted."""
        if sum(each.kind == kind for each in self._ready) >= limits.SPARES_ALIKE:
            self._wanted.remove(kind)
        elif len(self._ready) >= limits.SPARES:
            await to_its_end(self._remove(self._ready.pop(0)))
        else:
            await to_its_end(self._add(kind))

    async def _add(self, kind: _Kind) -> None:
        (sandbox_id, name), (owner, shape) = new_id_and_name(), kind
        identity = new_identity(sandbox_id)
        plan = Plan(sandbox_id, name, owner, shape, identity.ca_certificate + self._roots, identity.proxy_password)
        try:
            await self._builder.build_spare(plan)
        except (StockadeError, OSError) as error:  # A request that meets the same is told of it.
            log.debug("no spare was built: %s", error)
            return self._wanted.clear()
        except Exception:  # The server would end with `keep`, and it does as well without spares.
            log.exception("no spare was built")
            return self._wanted.clear()
        self._ready.append(_Ready(sandbox_id, name, identity, kind, time.monotonic() + limits.SPARE_SECONDS))

    async def _remove(self, spare: Spare) -> None:
        try:
            await self._builder.remove_spare(spare.id)
        except Exception:
            log.exception("a spare was not removed")
