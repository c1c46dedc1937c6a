"""Asks a sandbox's launcher for a command, and checks from outside what it gets. `launcher/` has the other side.

No call here waits for a disk, and each wait for the launcher is bounded."""

import asyncio
import contextlib
import os
import signal
import socket
import struct
import time

from stockade.drivers.driver import Command
from stockade.drivers.local.launcher import order
from stockade.drivers.local.runtimes.oci import Runtime, Stdio
from stockade.install.home import is_rootless
from stockade.linux.descriptors import WatchedProcess, stat_of, until_ready
from stockade.model import limits
from stockade.model.spec import UID
from stockade.system_calls import memfd_create, pidfd_getfd, pidfd_send_signal

_RUN, _TETHER = b"r", b"t"
_ITS_COPY_OF_OUR_END = 1
_CREDENTIALS = struct.Struct("iII")
_PARENT, _EXIT_CODE = 1, 49  # In /proc/PID/stat, after the command's name.
_KILLED = 128 + signal.SIGKILL


class NotLaunched(Exception):
    """Nothing of the command has run. The runtime starts it, or says why it cannot be started."""


class Launcher:
    """The server's handle on the launcher of one running sandbox, for `LocalInstance`."""

    def __init__(self, first: WatchedProcess, runtime: Runtime) -> None:
        self._first, self._runtime = first, runtime
        self._passed_over_until = 0.0

    async def start(self, command: Command, stdio: Stdio, tree: str) -> WatchedProcess:
        """On pipes. Raises NotLaunched."""
        if time.monotonic() < self._passed_over_until or (described := order.of(command)) is None:
            raise NotLaunched
        with contextlib.ExitStack() as always, contextlib.ExitStack() as unless_started:
            try:
                with contextlib.ExitStack() as theirs:
                    hold, their_hold = _pair(unless_started, theirs)
                    talk, their_talk = _pair(always, theirs)
                    talk.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
                    theirs.callback(os.close, file := memfd_create("order"))
                    if os.write(file, described) < len(described):
                        raise NotLaunched
                    for each in () if is_rootless() else stdio:  # As runc does, so that /dev/stdout can be opened.
                        os.fchown(each, UID, -1)
                    passed = [their_hold, their_talk, file, *stdio]
                    # In a thread: while sandboxes start, making a cgroup waits for a lock of the kernel's.
                    if (cgroup := await asyncio.to_thread(self._runtime.open_tree, tree)) is not None:
                        theirs.callback(os.close, cgroup)
                        passed.append(cgroup)
                    self._send(_RUN, passed)
                word, pid = await _next_word(talk, limits.LAUNCHER_SECONDS)
                if word != b"?" or not self._is_its_child(pid):
                    raise NotLaunched
                child = _Forked(pid, hold.dup())
                unless_started.callback(child.signal, signal.SIGKILL)
                await self._runtime.take_into_tree(pid, tree)
                talk.send(b"!", socket.MSG_NOSIGNAL)
            except TimeoutError:  # The agent can starve it of processor time.
                self._passed_over_until = time.monotonic() + limits.LAUNCHER_REST_SECONDS
                raise NotLaunched from None
            except OSError:
                raise NotLaunched from None
            # From here on it may run, so only its own word that it could not lets the runtime try.
            with contextlib.suppress(OSError):
                if (await _next_word(talk, limits.STOP_SECONDS))[0]:
                    raise NotLaunched
            unless_started.pop_all()
            hold.close()
            return child

    def tether(self) -> socket.socket:
        """The sandbox ends when this socket closes, as at our death, unless a byte was sent on it. Raises OSError."""
        with contextlib.ExitStack() as on_failure, contextlib.ExitStack() as theirs:
            ours, their_end = _pair(on_failure, theirs)
            self._send(_TETHER, [their_end])
            on_failure.pop_all()
        return ours

    def _send(self, kind: bytes, descriptors: list[int]) -> None:
        with self._first.duplicate() as first:
            taken = pidfd_getfd(first.fileno(), _ITS_COPY_OF_OUR_END)
        try:
            requests = socket.socket(fileno=taken)
        except OSError:
            os.close(taken)
            raise
        with requests:
            rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack(f"{len(descriptors)}i", *descriptors)
            requests.sendmsg([kind], [rights], socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)

    def _is_its_child(self, pid: int) -> bool:
        return int(stat_of(pid)[_PARENT]) == self._first.pid


class _Forked(WatchedProcess):
    """A command that is the launcher's child. That leaves it a zombie until `hold` is closed."""

    def __init__(self, pid: int, hold: socket.socket) -> None:
        """Takes over `hold`."""
        self._hold = hold
        try:
            super().__init__(pid)
        except OSError:
            hold.close()
            raise

    def _reap(self) -> None:
        self._loop.remove_reader(self._descriptor)
        try:
            os.readlink(f"/proc/{self.pid}/ns/user")  # Where this is refused, the kernel shows each status as 0.
            code = os.waitstatus_to_exitcode(int(stat_of(self.pid)[_EXIT_CODE]))
            pidfd_send_signal(self._descriptor, 0)  # So the id was still its own.
        except (OSError, ValueError):  # It has gone with its sandbox, or an ordinary user may not look at it.
            self._giving_up = self._loop.call_later(limits.STOP_SECONDS, self._take_launchers_word)
            self._loop.add_reader(self._hold.fileno(), self._take_launchers_word)
        else:
            self._end(code if code >= 0 else 128 - code)

    def _take_launchers_word(self) -> None:
        self._giving_up.cancel()
        self._loop.remove_reader(self._hold.fileno())
        try:
            said = self._hold.recv(1, socket.MSG_DONTWAIT)
        except OSError:
            said = b""
        self._end(said[0] if said else _KILLED)

    def _end(self, status: int) -> None:
        os.close(self._descriptor)
        self.ended.set_result(status)
        self._hold.close()


def _pair(ours: contextlib.ExitStack, theirs: contextlib.ExitStack) -> tuple[socket.socket, int]:
    one, other = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    return ours.enter_context(one), theirs.enter_context(other).fileno()


async def _next_word(talk: socket.socket, seconds: float) -> tuple[bytes, int]:
    """Empty once the socket has closed. With the id of its sender, which the kernel vouches for."""
    async with asyncio.timeout(seconds):
        await until_ready((talk.fileno(),))
    word, extras, _, _ = talk.recvmsg(1, socket.CMSG_SPACE(_CREDENTIALS.size), socket.MSG_DONTWAIT)
    return word, _CREDENTIALS.unpack(extras[0][2])[0] if word else 0
