"""Keeps a volume's balloon (see `backed_disk.py`) open in an idle process, for `Disks`. The file has no name, since a
sandbox sees all of a volume.

It therefore lasts while no server runs, and leaves nothing in the volume when that is no longer mounted.
"""

import contextlib
import errno
import os
import signal
import subprocess
from pathlib import Path

from stockade.concurrency.threads import start_thread
from stockade.drivers.local import programs
from stockade.linux import kernel
from stockade.linux.descriptors import start_time_of


def open_balloon(image: Path, mounted_at: Path) -> int | None:
    """A descriptor of the one that is held already, or of a new one. None if the volume has no inode left."""
    if (pid := _holder_of(image)) is not None:
        return os.open(f"/proc/{pid}/fd/0", os.O_RDWR)
    try:
        descriptor = os.open(mounted_at, os.O_RDWR | os.O_TMPFILE, 0o600)
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        return None
    theirs, ours = os.pipe()
    with open(descriptor, "rb"), open(theirs, "rb"), open(ours, "wb", buffering=0) as go_ahead:
        pid = start_thread(lambda: _start(descriptor, theirs)).result()
        try:
            image.with_suffix(".holder").write_text(f"{pid} {start_time_of(pid)}")
        except OSError:
            _kill(pid)
            raise
        go_ahead.write(b"\n")
        return os.dup(descriptor)


def end(image: Path) -> None:
    if (pid := _holder_of(image)) is not None:
        _kill(pid)
    image.with_suffix(".holder").unlink(missing_ok=True)


def _kill(pid: int) -> None:
    with contextlib.suppress(ProcessLookupError, ChildProcessError):
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


def _start(balloon: int, go_ahead: int) -> int:
    """It ends by itself if `go_ahead` closes first: the server has then died before it could note the process."""
    kernel.unshare(kernel.CLONE_NEWNS)  # Only a thread with a root of its own may join other mounts.
    with open(f"/proc/{os.getpid()}/ns/mnt") as servers:  # It must not keep a sandbox's mounts alive.
        kernel.setns(servers.fileno(), kernel.CLONE_NEWNS)
    argv = ["/bin/sh", "-c", 'read -r _ <&1 && exec "$0" -P >/dev/null', programs.path_of("catatonit")]
    holder = subprocess.Popen(
        argv, stdin=balloon, stdout=go_ahead, stderr=subprocess.DEVNULL, env={}, start_new_session=True
    )
    holder.returncode = 0  # `end` reaps it, so Popen must not try.
    return holder.pid


def _holder_of(image: Path) -> int | None:
    with contextlib.suppress(FileNotFoundError, ProcessLookupError, ValueError):
        pid, started = map(int, image.with_suffix(".holder").read_text().split())
        if start_time_of(pid) == started and os.stat(f"/proc/{pid}/fd/0").st_nlink == 0:
            return pid
    return None
