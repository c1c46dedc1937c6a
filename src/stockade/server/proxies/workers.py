"""Starts and supervises the proxy workers on one machine."""

import asyncio
import contextlib
import functools
import logging
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import IO, Any

from stockade.install import home
from stockade.install.home import home_folder
from stockade.linux.capture_listeners import Listeners
from stockade.linux.memory_trim import MemoryTrimmer
from stockade.model import limits
from stockade.model.errors import SandboxFailed, Unavailable
from stockade.model.secret import Secret
from stockade.net.channel import FOR_THE_SERVER, Answer, Channel
from stockade.net.packet_channel import PacketChannel
from stockade.policy.grant import Grant
from stockade.policy.renewal import RenewalRequest
from stockade.server.data_plane import Services
from stockade.server.settings import Settings

log = logging.getLogger(__name__)

_PROXY = 0  # The worker that serves the forward proxy, and so needs every grant.
_RESTART_SECONDS = 0.2


@dataclass(slots=True)
class _Placed:
    """What the server has given the workers for one sandbox, kept so that a replacement can be given the same."""

    grant: Grant
    home: int
    listeners: Sequence[Listeners] = ()
    ports: list[tuple[int, Secret, socket.socket]] = field(default_factory=list)


@dataclass(slots=True)
class _Process:
    """One worker process and its RPC channel."""

    process: subprocess.Popen[bytes]
    channel: Channel
    ready: asyncio.Future[Answer]


class Workers:
    """The `DataPlane` on one machine: a pool of workers, in which one that dies or hangs is replaced."""

    services: Services

    def __init__(self, settings: Settings, proxy: socket.socket, new_spool: Callable[[], int], halted: bool) -> None:
        self.restarts = 0
        self._settings, self._proxy, self._new_spool, self._halted = settings, proxy, new_spool, halted
        self._trimmer = MemoryTrimmer()
        self._placed: dict[str, _Placed] = {}
        self._processes: dict[int, _Process] = {}
        self._most = min(len(os.sched_getaffinity(0)), limits.WORKERS)
        self._closing = False
        self._spawn(0)

    @property
    def pids(self) -> list[int]:
        return [each.process.pid for each in self._processes.values() if each.channel.is_open]

    @property
    def count(self) -> int:
        return len(self.pids)

    async def grant(self, grant: Grant) -> None:
        if placed := self._placed.get(grant.id):
            placed.grant = grant
        else:
            placed = self._placed[grant.id] = _Placed(grant, self._least_loaded())
        await self._tell({_PROXY, placed.home}, "grant", grant)

    async def serve_listeners(self, sandbox_id: str, listeners: Sequence[Listeners]) -> None:
        placed = self._placed[sandbox_id]
        placed.listeners = listeners
        await self._tell([placed.home], "serve_listeners", sandbox_id, descriptors=_descriptors(listeners))
        if not await self._is_up(placed.home):
            raise SandboxFailed("no worker could be started to judge its traffic; see the server's log")

    async def expose(self, sandbox_id: str, port: int, token: Secret, listener: socket.socket | None) -> None:
        assert listener is not None
        placed = self._placed[sandbox_id]
        placed.ports.append((port, token, listener))
        await self._tell([placed.home], "expose", sandbox_id, port, token, descriptors=[listener.fileno()])

    async def post(self, grant_id: str, form: RenewalRequest) -> tuple[int, str, bool]:
        status, body, is_ours = (await self._processes[_PROXY].channel.call("post", grant_id, form)).value
        return int(status), str(body), bool(is_ours)

    async def revoke(self, sandbox_id: str) -> None:
        if placed := self._placed.pop(sandbox_id, None):
            for family in placed.listeners:
                family.close()
            for _, _, listener in placed.ports:
                listener.close()
            self._trimmer.soon()
            await self._tell({_PROXY, placed.home}, "revoke", sandbox_id)

    async def halt(self, halted: bool) -> None:
        self._halted = halted
        seconds = limits.HALT_SECONDS if halted else limits.WORKER_SECONDS
        await self._tell(self._processes, "halt", halted, seconds=seconds)

    async def flush(self) -> str | None:
        failures = await self._tell(self._started(), "flush")
        return next((str(each) for each in failures if each), None)

    async def active(self) -> set[str]:
        return {each for answer in await self._tell(self._started(), "active") for each in answer or ()}

    async def close(self) -> None:
        await self._tell(self._started(), "flush", seconds=1)
        self._closing = True
        for each in self._processes.values():
            each.channel.close()

    def _started(self) -> list[int]:
        return [slot for slot, each in self._processes.items() if each.ready.done()]

    def _least_loaded(self) -> int:
        """Among those that are ready. Another is started, for later sandboxes, when none would be left free."""
        loads = dict.fromkeys(self._started() or [0], 0)
        for placed in self._placed.values():
            if placed.home in loads:
                loads[placed.home] += 1
        if len(loads) == len(self._processes) < self._most and list(loads.values()).count(0) < 2:
            asyncio.get_running_loop().call_soon(self._grow)
        return min(loads, key=loads.__getitem__)

    def _grow(self) -> None:
        if len(self._processes) < self._most:
            self._spawn(len(self._processes))

    async def _is_up(self, slot: int) -> bool:
        if not self._processes[slot].channel.is_open:
            await asyncio.sleep(2 * _RESTART_SECONDS)
        with contextlib.suppress(Unavailable, TimeoutError):
            await asyncio.wait_for(asyncio.shield(self._processes[slot].ready), limits.WORKER_SECONDS)
            return self._processes[slot].channel.is_open
        return False

    async def _tell(
        self,
        slots: Iterable[int],
        name: str,
        *arguments: object,
        descriptors: Sequence[int] = (),
        seconds: float = limits.WORKER_SECONDS,
    ) -> list[Any]:
        """On return, each of these workers has done it or is dead. Its successor starts from what we keep."""
        channels = [self._processes[slot].channel for slot in slots]
        calls = {each.call(name, *arguments, descriptors=descriptors): each for each in channels}
        if not calls:
            return []
        done, late = await asyncio.wait(calls, timeout=seconds)
        for call in late:
            calls[call].close()
        return [call.result().value for call in done if not call.exception()]

    def _spawn(self, slot: int) -> None:
        if self._closing:
            return
        try:
            process, peer = _start_worker(self._new_spool)
        except OSError as error:
            if not self._processes:
                raise Unavailable(f"cannot start a worker: {error}") from None
            log.error("cannot start a worker: %s", error)
            if slot in self._processes:
                asyncio.get_running_loop().call_later(5 * _RESTART_SECONDS, self._spawn, slot)
            return
        handlers: dict[str, Callable[..., Any]] = {
            "connect": functools.partial(self._connect, slot),
            "renew": functools.partial(self._renew, slot),
            "ask": functools.partial(self._ask, slot),
            "open_file": _open_file,
        }
        self._halted |= home.is_halt_requested()  # Then `halt` may have killed the worker that this one replaces.
        channel = PacketChannel(peer, FOR_THE_SERVER, handlers, lambda: self._lost(slot, process))
        self._processes[slot] = _Process(
            process,
            channel,
            channel.call("configure", self._settings.roots, self._settings.corporate_proxy, self._halted),
        )
        for sandbox_id, placed in self._placed.items():
            if slot in (_PROXY, placed.home):
                channel.call("grant", placed.grant)
            if slot == placed.home and placed.listeners:
                channel.call("serve_listeners", sandbox_id, descriptors=_descriptors(placed.listeners))
            for port, token, listener in placed.ports if slot == placed.home else ():
                channel.call("expose", sandbox_id, port, token, descriptors=[listener.fileno()])
        if slot == _PROXY:
            channel.call("proxy", descriptors=[self._proxy.fileno()])

    def _lost(self, slot: int, process: subprocess.Popen[bytes]) -> None:
        process.kill()
        process.wait()
        if not self._closing:
            log.warning("worker %d ended or did not answer; starting another", process.pid)
            self.restarts += 1
            asyncio.get_running_loop().call_later(_RESTART_SECONDS, self._spawn, slot)

    # What a worker may ask, and only about its own sandboxes.

    async def _connect(self, slot: int, sandbox_id: str, port: int) -> socket.socket:
        placed = self._placed.get(sandbox_id)
        if placed is None or placed.home != slot or port not in (each for each, _, _ in placed.ports):
            raise Unavailable("the sandbox has ended")
        return await self.services.connect(sandbox_id, port)

    async def _renew(self, slot: int, sandbox_id: str, name: str) -> None:
        self._require_served(slot, sandbox_id)
        await self.services.renew(sandbox_id, name)

    async def _ask(self, slot: int, sandbox_id: str, question: object) -> tuple[str, str | None]:
        self._require_served(slot, sandbox_id)
        return await self.services.ask(sandbox_id, question)

    def _require_served(self, slot: int, sandbox_id: str) -> None:
        if (placed := self._placed.get(sandbox_id)) is None or slot not in (placed.home, _PROXY):
            raise Unavailable("the sandbox has ended")


async def _open_file() -> IO[bytes]:
    """A worker can write nowhere by itself."""
    try:
        return await asyncio.to_thread(lambda: tempfile.TemporaryFile(dir=home_folder()))
    except OSError as error:
        raise Unavailable(error.strerror) from None


def _start_worker(new_spool: Callable[[], int]) -> tuple[subprocess.Popen[bytes], socket.socket]:
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, spool := new_spool())
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        stack.enter_context(theirs)
        # No search domains: a name that was judged must not be looked up as another.
        env = {name: os.environ[name] for name in ("PATH", "HOME", "PYTHONPATH", "STOCKADE_HOME") if name in os.environ}
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", home.WORKER_MODULE, str(theirs.fileno()), str(spool)],
            stdin=subprocess.DEVNULL,
            pass_fds=(theirs.fileno(), spool),
            env={**env, "LOCALDOMAIN": "."},
            start_new_session=True,
        )
    return process, ours


def _descriptors(listeners: Sequence[Listeners]) -> list[int]:
    return [each.fileno() for family in listeners for each in family.sockets]
