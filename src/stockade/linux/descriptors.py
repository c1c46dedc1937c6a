"""Waits for file descriptors and processes (by pidfd) from the event loop. Used by the local driver."""

import asyncio
import contextlib
import errno
import io
import os

from stockade.system_calls import P_PIDFD, pidfd_open, pidfd_send_signal

_PF_EXITING, _PF_FORKNOEXEC = 0x4, 0x40


async def until_ready(
    readable: tuple[int, ...] = (),
    writable: tuple[int, ...] = (),
    until: asyncio.Future[int | None] | None = None,
) -> None:
    """Until one of the descriptors is ready, or `until` is done."""
    loop, ready = asyncio.get_running_loop(), asyncio.Event()

    def wake(*_: object) -> None:
        ready.set()

    for each in readable:
        loop.add_reader(each, wake)
    for each in writable:
        loop.add_writer(each, wake)
    if until is not None:
        until.add_done_callback(wake)
    try:
        await ready.wait()
    finally:
        for each in readable:
            loop.remove_reader(each)
        for each in writable:
            loop.remove_writer(each)
        if until is not None:
            until.remove_done_callback(wake)


def read_figures(path: str) -> str:
    """One of the kernel's files that is under a page long. Each command reads a dozen, and `open` would make nine
    system calls for each."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 4096).decode(errors="replace")
    finally:
        os.close(descriptor)


def stat_of(pid: int | str) -> list[str]:
    """The fields of /proc/PID/stat that follow the command's name."""
    return read_figures(f"/proc/{pid}/stat").rpartition(")")[2].split()


def start_time_of(pid: int) -> int:
    """When a process started. With its pid, which may be reused, this identifies it."""
    return int(stat_of(pid)[19])


def is_ending(pid: int) -> bool:
    try:
        return bool(int(stat_of(pid)[6]) & _PF_EXITING)
    except OSError:
        return True


def is_at_work(pid: int) -> bool:
    """One of its threads runs, or waits for a processor or a disk."""
    try:
        return any(stat_of(f"{pid}/task/{thread}")[0] in "RD" for thread in os.listdir(f"/proc/{pid}/task"))
    except OSError:  # It or a thread has ended just now, so it did work.
        return True


class WatchedProcess:
    """A process, held by a descriptor so that a reused id is never signalled. It is reaped when it ends."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._descriptor = pidfd_open(pid)
        self._loop = asyncio.get_running_loop()
        # The status is None for a process that an earlier server started.
        self.ended: asyncio.Future[int | None] = self._loop.create_future()
        self.never_executed = False  # It ended without a successful execve since it was forked.
        self._loop.add_reader(self._descriptor, self._reap)

    def signal(self, number: int) -> None:
        if not self.ended.done():
            with contextlib.suppress(ProcessLookupError):
                pidfd_send_signal(self._descriptor, number)

    def duplicate(self) -> io.FileIO:
        if self.ended.done():
            raise ProcessLookupError(errno.ESRCH, "the process has ended")
        return io.FileIO(os.dup(self._descriptor))

    async def wait(self) -> int | None:
        return await asyncio.shield(self.ended)

    def _reap(self) -> None:
        self._loop.remove_reader(self._descriptor)
        status = None
        with contextlib.suppress(OSError):
            self.never_executed = bool(int(stat_of(self.pid)[6]) & _PF_FORKNOEXEC)
        with contextlib.suppress(ChildProcessError):
            if result := os.waitid(P_PIDFD, self._descriptor, os.WEXITED):
                status = result.si_status + (0 if result.si_code == os.CLD_EXITED else 128)
        os.close(self._descriptor)
        self.ended.set_result(status)
