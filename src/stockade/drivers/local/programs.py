"""Finds and runs the host's programs that the local driver needs, such as the runtime and nft."""

import asyncio
import os
import select
import shutil
import subprocess
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

from stockade.concurrency.threads import start_thread
from stockade.install import home, packages
from stockade.linux import elf, kernel
from stockade.model import limits
from stockade.model.errors import SandboxFailed
from stockade.system_calls import memfd_create, pidfd_open

T = TypeVar("T")

_ALWAYS = ("nft", "catatonit", "ip", "find")
REQUIRED = ("crun", *_ALWAYS) if home.is_rootless() else ("runc", *_ALWAYS, "mkfs.ext4", "mount", "unshare")
FOR_GVISOR = ("runsc", "busybox")
FOR_IMAGES = ("skopeo", "umoci")
# These run inside sandboxes, whose image may have other libraries or none. Each with the names that it goes by.
_STATIC = {"busybox": ("busybox", "busybox-static", "busybox.static")}
_SYSTEM_FOLDERS = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/usr/libexec/catatonit"


class ProgramFailed(SandboxFailed):
    """One of those programs failed. The message holds its error output."""

    def __init__(self, program: str, said: str) -> None:
        super().__init__(f"{program} failed: {said}")
        self.said = said


def locate(program: str, may_be_dynamic: bool = False) -> str | None:
    folders = [*filter(os.path.isabs, os.get_exec_path()), *_SYSTEM_FOLDERS.split(":")]
    if program in _STATIC:
        found = (shutil.which(name, path=folder) for folder in folders for name in _STATIC[program])
        if (static := next(filter(elf.is_static, filter(None, found)), None)) or not may_be_dynamic:
            return static
    return shutil.which(program, path=":".join(folders))


def require(programs: Sequence[str]) -> None:
    if missing := [program for program in programs if locate(program) is None]:
        names = (f"a static {program}" if program in _STATIC else program for program in missing)
        raise SandboxFailed(f"this machine lacks {', '.join(names)}; {packages.how_to_install(missing)}")


def path_of(program: str) -> str:
    path = locate(program)
    if path is None:
        require([program])
    return path or program


def run(argv: Sequence[str], stdin: str = "") -> str:
    """The program's output. Raises ProgramFailed with what it said."""
    with (
        open(memfd_create("in"), "w+") as given,
        open(memfd_create("out"), "w+", errors="replace") as said,
    ):
        given.write(stdin)
        given.seek(0)
        status = run_on(argv, (given.fileno(), said.fileno(), said.fileno()))
        said.seek(0)
        output = said.read()
    if status != 0:
        raise ProgramFailed(argv[0], output.strip()[: limits.RECORD_TEXT] or f"exit status {status}")
    return output


def run_on(argv: Sequence[str], stdio: tuple[int, int, int]) -> int:
    """The exit status. The program starts in the calling thread's namespaces."""
    process = subprocess.Popen(
        [path_of(argv[0]), *argv[1:]],
        stdin=stdio[0],
        stdout=stdio[1],
        stderr=stdio[2],
        start_new_session=True,
        umask=0o022,  # `runc exec` passes its own on to the command, whatever it is told.
    )
    exited = pidfd_open(process.pid)  # `wait` with a time-out sleeps in steps, which adds up at each start.
    try:
        if not is_readable(exited, limits.PROGRAM_SECONDS):
            process.kill()
            raise ProgramFailed(argv[0], f"it did not finish in {limits.PROGRAM_SECONDS:g} seconds")
    finally:
        os.close(exited)
    return process.wait()


def is_readable(descriptor: int, seconds: float) -> bool:
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return bool(poll.poll(seconds * 1000))


async def in_own_thread(work: Callable[[], T]) -> T:
    """Run `work` in a thread that ends with it, so that the namespaces it enters are never reused."""

    def privileged() -> T:
        pass_privileges_on()
        return work()

    return await asyncio.wrap_future(start_thread(privileged))


def pass_privileges_on() -> None:
    """To this thread's programs. Root's have them anyway. Those of the server's other threads get none."""
    if home.is_rootless():
        kernel.make_capabilities_ambient()


def path_for_children(descriptor: int) -> str:
    """A path to one of this thread's descriptors. A runtime inherits none, so it cannot leak one into the sandbox."""
    return f"/proc/{threading.get_native_id()}/fd/{descriptor}"
