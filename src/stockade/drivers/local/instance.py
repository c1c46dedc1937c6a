"""Runs commands in a local sandbox, reads its usage and ends it, for the local driver."""

import asyncio
import contextlib
import functools
import os
import signal
import socket
import subprocess
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from pathlib import Path
from typing import TypeVar

from stockade.drivers.driver import STDERR, STDOUT, Command, Usage
from stockade.drivers.local.files.disks import Disks
from stockade.drivers.local.launch_requests import Launcher, NotLaunched
from stockade.drivers.local.log import Log
from stockade.drivers.local.output import DISCARD
from stockade.drivers.local.process import LocalProcess
from stockade.drivers.local.programs import in_own_thread
from stockade.drivers.local.runtimes.oci import Runtime, Stdio
from stockade.linux import kernel
from stockade.linux.descriptors import WatchedProcess, start_time_of
from stockade.model.errors import StockadeError
from stockade.model.limits import DIAL_SECONDS, MIB, STOP_SECONDS

T = TypeVar("T")
_Started = tuple[WatchedProcess, int, dict[int, int]]  # With its input, and the stream of each of its outputs.


class LocalInstance:
    """The `Instance` of one running container."""

    image = None

    def __init__(
        self,
        runtime: Runtime,
        folder: Path,
        first_pid: int,
        release: Callable[[], Awaitable[None]],
        disks: Disks,
    ) -> None:
        self.warnings: list[str] = []
        self._runtime, self._release = runtime, release
        self._disk_space = functools.partial(disks.space, folder)
        self._first = WatchedProcess(first_pid)
        runtime.watch(first_pid)
        self._accounts = runtime.accounts
        self.launcher = Launcher(self._first, runtime) if runtime.has_launcher else None
        self._log, self._main_file = Log(folder), folder / "main.pid"
        self._main: WatchedProcess | None = None
        self._main_status: int | None = None
        self._collector: asyncio.Task[None] | None = None
        self._starting: set[asyncio.Task[object]] = set()
        self.killed = threading.Event()  # Tells the thread that takes a snapshot to give up.
        self._first.ended.add_done_callback(lambda _: self.killed.set())
        self._entering = 0  # Commands that are being started.
        self._may_enter = asyncio.Event()
        self._may_enter.set()

    @property
    def main_running(self) -> bool:
        return self._main is not None and not self._main.ended.done()

    @property
    def main_status(self) -> int | None:
        return self._main_status

    async def exec(self, command: Command) -> LocalProcess:
        # The start goes on if the caller is cancelled: a child that nobody reaps would keep the sandbox alive.
        starting = self._track(self._exec(command))
        try:
            return await asyncio.shield(starting)
        except asyncio.CancelledError:
            starting.add_done_callback(_let_go)
            raise

    def _track(self, start: Coroutine[None, None, T]) -> asyncio.Task[T]:
        """`end` waits for it."""
        self._starting.add(starting := asyncio.create_task(start))
        starting.add_done_callback(self._starting.discard)
        return starting

    async def with_no_new_commands(self, work: Callable[[Runtime], T]) -> T:
        """For one `work` at a time that pauses the sandbox, in a thread of its own. New commands wait for its end."""
        async with self._no_new_commands():
            return await in_own_thread(lambda: work(self._runtime))

    @contextlib.asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        """For one caller at a time. None of its processes runs in the block, and new commands wait."""
        stack = contextlib.ExitStack()
        async with self._no_new_commands():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # It ended just now.
                await in_own_thread(lambda: stack.enter_context(self._runtime.paused()))
            try:
                yield
            finally:
                await asyncio.to_thread(stack.close)

    @contextlib.asynccontextmanager
    async def _no_new_commands(self) -> AsyncIterator[None]:
        self._may_enter.clear()
        try:
            while self._entering:
                await asyncio.sleep(0.005)
            yield
        finally:
            self._may_enter.set()

    @contextlib.asynccontextmanager
    async def _starting_command(self) -> AsyncIterator[None]:
        while not self._may_enter.is_set():
            await self._may_enter.wait()
        self._entering += 1
        try:
            yield
        finally:
            self._entering -= 1

    async def _enter(self, start: Callable[[], T]) -> T:
        async with self._starting_command():
            return await in_own_thread(start)

    async def _exec(self, command: Command) -> LocalProcess:
        if command.terminal is not None:
            return await self._exec_in_tree(command, self._on_terminal)
        if self.launcher is not None:
            with contextlib.suppress(NotLaunched):
                return await self._exec_in_tree(command, functools.partial(self._on_pipes, self.launcher.start))
        return await self._exec_in_tree(command, functools.partial(self._on_pipes, self._through_runtime))

    async def _exec_in_tree(
        self, command: Command, start: Callable[[Command, str], Awaitable[_Started]]
    ) -> LocalProcess:
        tree = f"command-{os.urandom(6).hex()}"
        try:
            async with self._starting_command():
                watched, stdin, outputs = await start(command, tree)
        except BaseException:
            self._accounts.retire_tree(tree)
            raise
        watched.ended.add_done_callback(lambda _: self._accounts.retire_tree(tree))
        log = self._log.append if command.logged else None
        return LocalProcess(
            watched, stdin, outputs, self._runtime, tree, log, lambda held: self._track(self._discard_output(held))
        )

    async def _on_terminal(self, command: Command, tree: str) -> _Started:
        pid, terminal = await in_own_thread(lambda: self._runtime.exec_on_terminal(command, tree))
        return WatchedProcess(pid), os.dup(terminal), {terminal: STDOUT}

    async def _through_runtime(self, command: Command, stdio: Stdio, tree: str) -> WatchedProcess:
        return WatchedProcess(await in_own_thread(lambda: self._runtime.exec(command, stdio, tree)))

    async def _discard_output(self, descriptors: list[int]) -> None:
        """Takes over one or two descriptors. A sandbox that has ended or can start nothing just has them closed."""
        tree = f"discard-{os.urandom(6).hex()}"
        with contextlib.ExitStack() as stack, contextlib.suppress(StockadeError, OSError):
            stack.callback(self._accounts.retire_tree, tree)
            for each in descriptors:
                stack.callback(os.close, each)
                os.set_blocking(each, True)
            stdio = descriptors[0], subprocess.DEVNULL, descriptors[1] if descriptors[1:] else subprocess.DEVNULL
            if not self._first.ended.done():
                pid = await self._enter(lambda: self._runtime.exec(DISCARD, stdio, tree))
                watched = WatchedProcess(pid)
                with contextlib.suppress(TimeoutError):  # The agent can stop it.
                    await asyncio.wait_for(watched.wait(), STOP_SECONDS)

    async def _on_pipes(
        self, start: Callable[[Command, Stdio, str], Awaitable[WatchedProcess]], command: Command, tree: str
    ) -> _Started:
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:
            ends = []
            for reads in (True, False, False):
                their_end, our_end = os.pipe() if reads else os.pipe()[::-1]
                theirs.callback(os.close, their_end)
                ours.callback(os.close, our_end)
                ends.append((their_end, our_end))
            stdio = (ends[0][0], ends[1][0], ends[2][0])
            watched = await start(command, stdio, tree)
            ours.pop_all()
        return watched, ends[0][1], {ends[1][1]: STDOUT, ends[2][1]: STDERR}

    async def launch(self, command: Command) -> None:
        def start() -> int:
            # Opened twice, since gVisor changes the flags of one stream and would then find them on the other.
            with open(self._log.open_pipe(), "wb", 0) as output, open(self._log.open_pipe(), "wb", 0) as errors:
                return self._runtime.exec(command, (subprocess.DEVNULL, output.fileno(), errors.fileno()), "main")

        self._collector = await self._log.start_collecting()
        pid = await self._enter(start)
        self._main = WatchedProcess(pid)
        self._main.ended.add_done_callback(self._note_status)
        await asyncio.to_thread(self._main_file.write_text, f"{pid} {start_time_of(pid)}")

    def _note_status(self, ended: asyncio.Future[int | None]) -> None:
        self._main_status = self._runtime.status_of(ended.result() or 0)

    async def find_main(self) -> None:
        """Pick up the main command that an earlier server launched."""
        with contextlib.suppress(FileNotFoundError, ProcessLookupError, ValueError):
            pid, started = map(int, (await asyncio.to_thread(self._main_file.read_text)).split())
            self._collector = await self._log.start_collecting()
            if start_time_of(pid) == started:
                self._main = WatchedProcess(pid)

    async def connect(self, port: int) -> socket.socket:
        try:
            return await self._connect(socket.AF_INET, ("127.0.0.1", port))
        except ConnectionRefusedError:  # `localhost` is often ::1 alone.
            return await self._connect(socket.AF_INET6, ("::1", port))

    async def _connect(self, family: socket.AddressFamily, address: tuple[str, int]) -> socket.socket:
        first = self._first.duplicate()  # Not its id, which a process on the host could have by then.

        def make() -> socket.socket:
            with first:
                kernel.setns(first.fileno(), kernel.CLONE_NEWNET)
            return socket.socket(family, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)

        inside = await in_own_thread(make)
        try:
            async with asyncio.timeout(DIAL_SECONDS):
                await asyncio.get_running_loop().sock_connect(inside, address)
        except BaseException:
            inside.close()
            raise
        return inside

    async def refresh(self) -> None:
        pass

    def usage(self) -> Usage | None:
        accounts = self._accounts
        try:
            try:
                disk = os.statvfs(self._runtime.root) if not self._first.ended.done() else None
            except FileNotFoundError:
                disk = None
            withheld = space.withheld if (space := self._disk_space()) else 0
            return Usage(
                memory=accounts.memory_bytes(),
                pids=accounts.process_count(),
                disk=space.used if space else 0 if disk is None else (disk.f_blocks - disk.f_bfree) * disk.f_frsize,
                cpu_seconds=accounts.cpu_seconds(),
                oom_kills=accounts.oom_kills(),
                forks_refused=accounts.forks_refused(),
                disk_full=disk is not None
                and (disk.f_bavail * disk.f_frsize + withheld < 2 * MIB or not disk.f_favail),
                disk_shortages=space.shortages if space else 0,
            )
        except OSError:
            return None

    async def wait(self) -> str | None:
        await self._first.wait()
        return await asyncio.to_thread(self._runtime.last_words)

    def kill(self) -> None:
        self.killed.set()
        self._first.signal(signal.SIGKILL)  # The kernel then kills every other process of its namespace.

    async def end(self, grace: float) -> None:
        if grace:
            await self._ask_to_stop(grace)
        self.kill()
        await self._first.wait()
        await asyncio.gather(*self._starting, return_exceptions=True)
        if self._main is not None:
            await self._main.wait()
        if self._collector is not None:
            self._collector.cancel()
            await asyncio.wait([self._collector])
        await self._release()

    async def _ask_to_stop(self, grace: float) -> None:
        await asyncio.to_thread(self._runtime.ask_to_stop)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(grace):
                while await asyncio.to_thread(self._runtime.has_commands):
                    await asyncio.sleep(0.02)


def _let_go(started: asyncio.Task[LocalProcess]) -> None:
    if not started.cancelled() and started.exception() is None:
        started.result().close()
