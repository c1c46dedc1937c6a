"""Keep a sandbox's commands from every Unix socket that they did not make, with Landlock (ABI 9 and later).

Masks cover the sockets that a host folder holds at the start. This also stops those that are made later.
A Landlock domain passes from a thread to its threads and programs, so one thread starts all the commands.
"""

import asyncio
import contextlib
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from stockade.concurrency.threads import start_thread
from stockade.drivers.local import programs
from stockade.linux import kernel

T = TypeVar("T")

_ABI = 9


def is_available() -> bool:
    return kernel.landlock_abi() >= _ABI


class SocketFence:
    def __init__(self, first_pid: int) -> None:
        self._first_pid = first_pid
        self._thread = ThreadPoolExecutor(1)
        self._held = contextlib.ExitStack()
        self._raised = self._thread.submit(self._raise)

    async def run(self, work: Callable[[], T]) -> T:
        """In a thread of its own, behind the fence. Raises OSError if the fence could not be raised."""

        def start() -> Future[T]:
            self._raised.result()
            return start_thread(work)

        return await asyncio.wrap_future(await asyncio.wrap_future(self._thread.submit(start)))

    def close(self) -> None:
        self._thread.submit(self._held.close)
        self._thread.shutdown(wait=False)

    def _raise(self) -> None:
        programs.pass_privileges_on()
        kernel.enter_private_mounts(follows_host=True)
        # The first process is outside the domain, since a domain forbids the mounts that it began with. From inside,
        # the runtime could not open its namespaces. So it finds, at their usual paths, links to this thread's copies.
        folder = Path(f"/proc/{self._first_pid}/ns")
        kinds = os.listdir("/proc/self/ns")  # Its own cannot be listed until the runtime has handed it over.
        namespaces = {kind: self._open(folder / kind, os.O_RDONLY) for kind in kinds}
        root = self._open(folder.with_name("root"), os.O_PATH)
        kernel.mount("tmpfs", str(folder), 0, "size=64k")
        for name, descriptor in namespaces.items():
            (folder / name).symlink_to(programs.path_for_children(descriptor))
        kernel.keep_from_outside_sockets([root, self._open(Path("/"), os.O_PATH)])

    def _open(self, path: Path, flags: int) -> int:
        self._held.callback(os.close, descriptor := os.open(path, flags))
        return descriptor
