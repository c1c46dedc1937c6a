"""Starts and supervises the proxy workers on one machine."""

import asyncio
import contextlib
import functools
import hmac
import logging
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import IO, Any

from stockade.concurrency.threads import start_thread
from stockade.install import home
from stockade.install.home import home_folder
from stockade.linux.capture_listeners import Listeners
from stockade.linux.memory_trim import MemoryTrimmer
from stockade.model import limits
from stockade.model.errors import SandboxFailed, Unavailable
from stockade.model.secret import Secret
from stockade.net.channel import FOR_THE_SERVER, Answer, Channel, close_all
from stockade.net.packet_channel import PacketChannel
from stockade.policy.grant import Grant
from stockade.policy.renewal import RenewalRequest
from stockade.server.data_plane import Services
from stockade.server.settings import Settings

log = logging.getLogger(__name__)

# Sandboxes are served in the slots from 0 up. These two serve none, and start when they are first needed:
_ROUTER = -1  # Holds the forward proxy's port, and gets no grant.
_OWN_CALLS = -2  # Carries the server's own traffic: renewals of credentials, and image pulls.
_RESTART_SECONDS = 0.2


@dataclass(slots=True)
class _Placed:
    """What the server has given the workers for one sandbox, kept so that a replacement can be given the same."""

    grant: Grant
    home: int
    listeners: Sequence[Listeners] = ()
    ports: list[tuple[int, Secret, socket.socket]] = field(default_factory=list)
    arriving: set[asyncio.Task[Any]] = field(default_factory=set)  # Connections on their way from the router.


@dataclass(slots=True)
class _Process:
    """One worker process and its RPC channel."""

    process: subprocess.Popen[bytes]
    channel: Channel
    ready: asyncio.Future[Answer]
    ending: asyncio.Future[int] | None = None  # Once it has been killed. Done when it has ended.


class Workers:
    """The `DataPlane` on one machine: a pool of workers, in which one that dies or hangs is replaced.

    A grant goes to one worker only, its *home*.
    """

    services: Services

    def __init__(self, settings: Settings, proxy: socket.socket, new_spool: Callable[[], int], halted: bool) -> None:
        self.restarts = 0
        self._settings, self._proxy, self._new_spool, self._halted = settings, proxy, new_spool, halted
        self._trimmer = MemoryTrimmer()
        self._placed: dict[str, _Placed] = {}
        self._processes: dict[int, _Process] = {}
        self._slots: set[int] = set()  # Each has a worker, or is about to get one.
        self._starting: set[asyncio.Task[None]] = set()
        # One thread that lasts, since the kernel kills a worker when the thread that started it ends.
        self._launcher = ThreadPoolExecutor(1)
        self._most = min(len(os.sched_getaffinity(0)), limits.WORKERS)
        self._resumes = 0
        self._closing = False

    def open(self) -> None:
        """Before the server serves. Blocks until the first worker's process is there."""
        launch = self._launcher.submit(_start_worker, self._new_spool)
        if error := launch.exception():
            raise Unavailable(f"cannot start a worker: {error}")
        self._slots.add(0)
        self._attach(0, *launch.result())
        asyncio.get_running_loop().add_reader(self._proxy.fileno(), self._start_router)

    @property
    def pids(self) -> list[int]:
        return [each.process.pid for each in self._processes.values() if each.channel.is_open]

    @property
    def count(self) -> int:
        return sum(each.channel.is_open for slot, each in self._processes.items() if slot >= 0)

    async def grant(self, grant: Grant) -> None:
        if placed := self._placed.get(grant.id):
            placed.grant = grant
        else:
            slot = self._least_loaded() if grant.subject.sandbox else self._need(_OWN_CALLS)
            placed = self._placed[grant.id] = _Placed(grant, slot)
        await self._tell([placed.home], "grant", grant)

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
        if not await self._is_up(slot := self._placed[grant_id].home):
            raise Unavailable("no worker could be started to ask for it; see the server's log")
        status, body, is_ours = (await self._processes[slot].channel.call("post", grant_id, form)).value
        return int(status), str(body), bool(is_ours)

    async def revoke(self, sandbox_id: str) -> None:
        if placed := self._placed.pop(sandbox_id, None):
            for family in placed.listeners:
                family.close()
            self._trimmer.soon()
            try:
                await self._tell([placed.home], "revoke", sandbox_id)
            finally:
                for _, _, listener in placed.ports:
                    with listener:  # The worker closes its copy only after it has answered.
                        listener.shutdown(socket.SHUT_RDWR)

    async def halt(self, halted: bool) -> None:
        self._halted = halted
        self._resumes += not halted
        seconds = limits.HALT_SECONDS if halted else limits.WORKER_SECONDS
        await self._tell(self._processes, "halt", halted, seconds=seconds)

    async def flush(self) -> str | None:
        failures = await self._tell(self._started(), "flush")
        return next((str(each) for each in failures if each), None)

    async def settle(self, sandbox_id: str, since: int) -> tuple[str | None, bool]:
        slots = [placed.home] if (placed := self._placed.get(sandbox_id)) else []
        for failure, may_have_denials in await self._tell(slots, "settle", sandbox_id, since):
            return str(failure) if failure else None, bool(may_have_denials)
        return None, True

    async def active(self) -> set[str]:
        return {each for answer in await self._tell(self._started(), "active") for each in answer or ()}

    async def close(self) -> None:
        await self._tell(self._started(), "flush", seconds=1)
        self._closing = True
        asyncio.get_running_loop().remove_reader(self._proxy.fileno())
        for each in self._processes.values():
            each.channel.close()

    def _started(self) -> list[int]:
        return [slot for slot, each in self._processes.items() if each.ready.done()]

    def _least_loaded(self) -> int:
        """Among those that are ready. Another is started, for later sandboxes, when none would be left free."""
        loads = dict.fromkeys([slot for slot in self._started() if slot >= 0] or [0], 0)
        for placed in self._placed.values():
            if placed.home in loads:
                loads[placed.home] += 1
        if len(loads) == sum(slot >= 0 for slot in self._slots) < self._most and list(loads.values()).count(0) < 2:
            self._need(len(loads))
        return min(loads, key=loads.__getitem__)

    def _need(self, slot: int) -> int:
        if slot not in self._slots:
            self._slots.add(slot)
            self._start_soon(slot)
        return slot

    def _start_router(self) -> None:
        asyncio.get_running_loop().remove_reader(self._proxy.fileno())
        self._need(_ROUTER)

    async def _is_up(self, slot: int) -> bool:
        """Waits for one that is being started or replaced."""
        with contextlib.suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(limits.WORKER_SECONDS):
                while slot not in self._processes or not self._processes[slot].channel.is_open:
                    await asyncio.sleep(_RESTART_SECONDS / 10)
                await asyncio.shield(self._processes[slot].ready)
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
        workers = [self._processes[slot] for slot in slots if slot in self._processes]
        calls = {each.channel.call(name, *arguments, descriptors=descriptors): each for each in workers}
        if not calls:
            return []
        done, late = await asyncio.wait(calls, timeout=seconds)
        for call in late:
            calls[call].channel.close()
        # One that waits for the disk cannot end yet, but runs no further instruction either.
        if ending := [each.ending for each in workers if each.ending and not each.ending.done()]:
            await asyncio.wait(ending, timeout=limits.HALT_SECONDS)
        return [call.result().value for call in done if not call.exception()]

    def _start_soon(self, slot: int, delay: float = 0) -> None:
        self._starting.add(task := asyncio.create_task(self._start(slot, delay)))
        task.add_done_callback(self._starting.discard)

    async def _start(self, slot: int, delay: float) -> None:
        await asyncio.sleep(delay)
        if self._closing:
            return
        resumes = self._resumes
        try:
            process, peer, is_halt_requested = await asyncio.wrap_future(
                self._launcher.submit(_start_worker, self._new_spool)
            )
        except OSError as error:
            log.error("cannot start a worker: %s", error)
            return self._start_soon(slot, 5 * _RESTART_SECONDS)
        self._attach(slot, process, peer, is_halt_requested and resumes == self._resumes)

    def _attach(self, slot: int, process: subprocess.Popen[bytes], peer: socket.socket, must_halt: bool) -> None:
        """Tells a new worker all that its slot has to know."""
        self._halted |= must_halt  # The command's `halt` may have killed the worker that this one replaces.
        handlers: dict[str, Callable[..., Any]] = {
            "connect": functools.partial(self._connect, slot),
            "renew": functools.partial(self._renew, slot),
            "ask": functools.partial(self._ask, slot),
            "admit": functools.partial(self._admit, slot),
            "spend": functools.partial(self._spend, slot),
            "open_file": _open_file,
        }
        if slot == _ROUTER:
            handlers = {"hand_over": self._hand_over}
        channel = PacketChannel(peer, FOR_THE_SERVER, handlers, lambda: self._lost(slot))
        self._processes[slot] = worker = _Process(process, channel, asyncio.Future())
        worker.ready = channel.call("configure", self._settings.roots, self._settings.corporate_proxy, self._halted)
        for sandbox_id, placed in self._placed.items():
            if placed.home == slot:
                channel.call("grant", placed.grant)
                if placed.listeners:
                    channel.call("serve_listeners", sandbox_id, descriptors=_descriptors(placed.listeners))
                for port, token, listener in placed.ports:
                    channel.call("expose", sandbox_id, port, token, descriptors=[listener.fileno()])
        if slot == _ROUTER:
            channel.call("route", descriptors=[self._proxy.fileno()])

    def _lost(self, slot: int) -> None:
        worker = self._processes[slot]
        worker.process.kill()
        worker.ending = asyncio.wrap_future(start_thread(worker.process.wait))
        if not self._closing:
            log.warning("worker %d ended or did not answer; starting another", worker.process.pid)
            self.restarts += 1
            self._start_soon(slot, _RESTART_SECONDS)

    async def _hand_over(self, user: str, password: str, descriptors: list[int]) -> bool:
        """What the router asks: to pass a connection, unread, to the worker of the sandbox whose credential this is."""
        with contextlib.ExitStack() as unless_passed:
            unless_passed.callback(close_all, descriptors)
            placed = self._placed.get(user)
            if not (placed and hmac.compare_digest(placed.grant.identity.proxy_password.reveal().hex(), password)):
                return False
            if len(placed.arriving) >= limits.CONNECTIONS:
                raise Unavailable("its worker takes no connections")
            # The router does not wait for the worker: one that hangs must not hold up the others' callers.
            placed.arriving.add(task := asyncio.create_task(self._pass_connection(placed.home, descriptors)))
            task.add_done_callback(placed.arriving.discard)
            unless_passed.pop_all()
        return True

    async def _pass_connection(self, slot: int, descriptors: list[int]) -> None:
        try:
            if await self._is_up(slot):
                await self._tell([slot], "take_connection", descriptors=descriptors)
        finally:
            close_all(descriptors)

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

    async def _admit(self, slot: int, sandbox_id: str, admission: object) -> object:
        self._require_served(slot, sandbox_id)
        return await self.services.admit(sandbox_id, admission)

    async def _spend(self, slot: int, sandbox_id: str, spending: object) -> None:
        if sandbox_id in self._placed:  # Else it has just stopped, which has ended its last calls.
            self._require_served(slot, sandbox_id)
        await self.services.spend(sandbox_id, spending)

    def _require_served(self, slot: int, sandbox_id: str) -> None:
        if (placed := self._placed.get(sandbox_id)) is None or placed.home != slot:
            raise Unavailable("the sandbox has ended")


async def _open_file() -> IO[bytes]:
    """A worker can write nowhere by itself."""
    try:
        return await asyncio.wrap_future(start_thread(lambda: tempfile.TemporaryFile(dir=home_folder())))
    except OSError as error:
        raise Unavailable(error.strerror) from None


def _start_worker(new_spool: Callable[[], int]) -> tuple[subprocess.Popen[bytes], socket.socket, bool]:
    """Blocks. Also whether a halt is requested: one that is requested later finds this process, and kills it."""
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
    return process, ours, home.is_halt_requested()


def _descriptors(listeners: Sequence[Listeners]) -> list[int]:
    return [each.fileno() for family in listeners for each in family.sockets]
