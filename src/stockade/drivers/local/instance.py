"""A local sandbox while it runs."""

import asyncio
import contextlib
import os
import signal
import socket
import subprocess
from collections.abc import Awaitable, Callable
from pathlib import Path

from stockade.drivers.driver import STDERR, STDOUT, Command, Usage
from stockade.drivers.local import kernel
from stockade.drivers.local.cgroups import Cgroups
from stockade.drivers.local.descriptors import Watched
from stockade.drivers.local.log import Log
from stockade.drivers.local.process import LocalProcess
from stockade.drivers.local.programs import in_own_thread
from stockade.drivers.local.runc import Runc
from stockade.model.limits import DIAL_SECONDS, MIB


class LocalInstance:
    image = None

    def __init__(self, runc: Runc, folder: Path, first_pid: int, release: Callable[[], Awaitable[None]]) -> None:
        self._runc, self._release = runc, release
        self._first = Watched(first_pid)
        self._cgroups = Cgroups.of(first_pid)
        self._log, self._main_file = Log(folder), folder / "main.pid"
        self._main: Watched | None = None
        self._collector: asyncio.Task[None] | None = None
        self._spent_cgroups: set[str] = set()
        self._forks_refused = 0  # In inner cgroups that are gone.
        self._starting: set[asyncio.Task[LocalProcess]] = set()

    @property
    def main_running(self) -> bool:
        return self._main is not None and not self._main.ended.done()

    @property
    def main_status(self) -> int | None:
        return self._main.ended.result() if self._main is not None and self._main.ended.done() else None

    async def exec(self, command: Command) -> LocalProcess:
        # The start goes on if the caller is cancelled: a child that nobody reaps would keep the sandbox alive.
        starting = asyncio.create_task(self._exec(command))
        self._starting.add(starting)
        starting.add_done_callback(self._starting.discard)
        try:
            return await asyncio.shield(starting)
        except asyncio.CancelledError:
            starting.add_done_callback(_let_go)
            raise

    async def _exec(self, command: Command) -> LocalProcess:
        inner = f"command-{os.urandom(6).hex()}"
        options = ["--cgroup", self._cgroups.make_inner(inner)]  # So that its whole tree can be killed.
        try:
            if command.terminal is None:
                pid, stdin, outputs = await self._exec_on_pipes(command, options)
            else:
                pid, terminal = await in_own_thread(lambda: self._runc.exec_on_terminal(command, options))
                stdin, outputs = os.dup(terminal), {terminal: STDOUT}
        except BaseException:
            self._retire(inner)
            raise
        watched = Watched(pid)
        watched.ended.add_done_callback(lambda _: self._retire(inner))
        log = self._log.append if command.logged else None
        return LocalProcess(watched, stdin, outputs, lambda: self._cgroups.kill_inner(inner), log)

    async def _exec_on_pipes(self, command: Command, options: list[str]) -> tuple[int, int, dict[int, int]]:
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:
            ends = []
            for reads in (True, False, False):
                their_end, our_end = os.pipe() if reads else os.pipe()[::-1]
                theirs.callback(os.close, their_end)
                ours.callback(os.close, our_end)
                ends.append((their_end, our_end))
            stdio = (ends[0][0], ends[1][0], ends[2][0])
            pid = await in_own_thread(lambda: self._runc.exec(command, stdio, options))
            ours.pop_all()
        return pid, ends[0][1], {ends[1][1]: STDOUT, ends[2][1]: STDERR}

    def _retire(self, inner: str) -> None:
        """One that still holds background processes is tried again with the next."""
        self._spent_cgroups.add(inner)
        for name in list(self._spent_cgroups):
            refused = self._cgroups.forks_refused_in(name)
            if self._cgroups.remove_inner(name):
                self._spent_cgroups.remove(name)
                self._forks_refused += refused

    async def launch(self, command: Command) -> None:
        output = self._log.open_pipe()
        try:
            self._collector = asyncio.create_task(self._log.collect())
            pid = await in_own_thread(lambda: self._runc.exec(command, (subprocess.DEVNULL, output, output)))
        finally:
            os.close(output)
        self._main = Watched(pid)
        self._main_file.write_text(str(pid))

    def find_main(self) -> None:
        """Pick up the main command that an earlier server launched."""
        with contextlib.suppress(FileNotFoundError, ProcessLookupError, ValueError):
            pid = int(self._main_file.read_text())
            self._collector = asyncio.create_task(self._log.collect())
            if pid in self._cgroups.members():
                self._main = Watched(pid)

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
        cgroups = self._cgroups
        try:
            try:
                disk = os.statvfs(f"/proc/{self._first.pid}/root") if not self._first.ended.done() else None
            except FileNotFoundError:
                disk = None
            return Usage(
                memory=cgroups.memory_bytes(),
                pids=cgroups.process_count(),
                disk=0 if disk is None else (disk.f_blocks - disk.f_bfree) * disk.f_frsize,
                cpu_seconds=cgroups.cpu_seconds(),
                oom_kills=cgroups.oom_kills(),
                forks_refused=cgroups.forks_refused() + self._forks_refused,
                disk_full=disk is not None and (disk.f_bavail * disk.f_frsize < 2 * MIB or disk.f_favail == 0),
            )
        except OSError:
            return None

    async def wait(self) -> str | None:
        await self._first.wait()
        return None

    def kill(self) -> None:
        self._first.signal(signal.SIGKILL)  # The kernel then kills every other process of its namespace.

    async def end(self, grace: float) -> None:
        if grace:
            await self._ask_to_stop(grace)
        self.kill()
        await self._first.wait()
        await asyncio.gather(*self._starting, return_exceptions=True)
        if self._collector is not None:
            self._collector.cancel()
            await asyncio.wait([self._collector])
        await self._release()

    async def _ask_to_stop(self, grace: float) -> None:
        for pid in self._cgroups.members() - {self._first.pid}:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(grace):
                while self._cgroups.members() - {self._first.pid}:
                    await asyncio.sleep(0.02)


def _let_go(started: asyncio.Task[LocalProcess]) -> None:
    if not started.cancelled() and started.exception() is None:
        started.result().close()
