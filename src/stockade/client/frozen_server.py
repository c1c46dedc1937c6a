"""What `halt` and `server stop --force` can do on this machine when its server does not answer."""

import contextlib
import os
import select
import signal
from collections.abc import Callable
from pathlib import Path

from stockade.client import local_server
from stockade.install import home
from stockade.model import limits
from stockade.system_calls import pidfd_open, pidfd_send_signal


def request_halt(folder: str) -> None:
    """While this file is there, each new worker starts halted. The server then stores the halt, and removes it."""
    os.close(os.open(f"{folder}/{home.HALT_REQUEST}", os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600))


def kill_workers(folder: str) -> bool:
    """All of the sandboxes' traffic passes through the workers. False unless it is certain that none is left."""
    if (server := local_server.lock_holder(folder)) is None:
        return True  # They end with their server.
    if not server or not os.access("/proc/1/stat", os.R_OK):  # Another PID namespace, or `hidepid`, hides them.
        return False

    def is_worker(pid: int) -> bool:
        try:
            parent = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
            return parent == server and home.WORKER_MODULE.encode() in Path(f"/proc/{pid}/cmdline").read_bytes().split(
                b"\0"
            )
        except (FileNotFoundError, ProcessLookupError, PermissionError):
            return False

    workers = [pid for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))) if is_worker(pid)]
    return _kill(workers, is_worker)


def kill_server(folder: str) -> bool:
    """As safe as any crash: sandboxes run on with no egress, and the next server adopts them."""
    server = local_server.lock_holder(folder)
    return server is None or (server > 0 and _kill([server], lambda pid: local_server.lock_holder(folder) == pid))


def _kill(pids: list[int], is_meant: Callable[[int], bool]) -> bool:
    """True once all have ended. Each is held by a descriptor while it is checked, so no reused id is hit."""
    with contextlib.ExitStack() as stack:
        killed = []
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                stack.callback(os.close, process := pidfd_open(pid))
                if is_meant(pid):
                    pidfd_send_signal(process, signal.SIGKILL)
                    killed.append(process)
        return all(select.select([each], [], [], limits.STOP_SECONDS)[0] for each in killed)
