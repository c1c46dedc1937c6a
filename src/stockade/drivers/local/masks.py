"""Disarm what lies in a host folder that a sandbox is about to see.

A socket or a named pipe there leads to a process of the host. A set-id file keeps its bit when it is
changed through mmap, so the agent could make it a program of its own.
"""

import os
import stat
import subprocess

from stockade.drivers.local import kernel, no_links, programs
from stockade.model import limits
from stockade.model.errors import SandboxFailed

_PATH_BYTES = 4096


def mask(folder: int, shown_as: str, writable: bool) -> None:
    base = no_links.path_to(folder)
    with no_links.opened("/dev/null") as nothing:
        for path in _hazards(folder, shown_as, writable):
            try:
                with no_links.opened(base, path) as hazard:
                    cover = hazard if stat.S_ISREG(os.fstat(hazard).st_mode) else nothing
                    kernel.bind(cover, hazard, kernel.READ_ONLY | kernel.NO_SUID | kernel.NO_DEV)
            except FileNotFoundError:
                continue


def _hazards(folder: int, shown_as: str, writable: bool) -> list[str]:
    set_id = ["-o", "-type", "f", "-perm", "/6000"] if writable else []
    argv = [
        programs.path_of("find"),
        "-P",
        ".",
        "-ignore_readdir_race",
        "(",
        "-type",
        "s,p",
        *set_id,
        ")",
        "-print0",
    ]
    with (
        open(os.memfd_create("errors"), "w+", errors="replace") as errors,
        subprocess.Popen(
            argv,
            cwd=f"/proc/{os.getpid()}/fd/{folder}",
            env={"LC_ALL": "C"},
            stdout=subprocess.PIPE,
            stderr=errors,
        ) as find,
    ):
        assert find.stdout is not None
        most = (limits.MASKS + 1) * _PATH_BYTES
        listing = find.stdout.read(most)
        if listing.count(b"\0") > limits.MASKS or len(listing) == most:
            find.kill()
            raise SandboxFailed(
                f"{shown_as} holds over {limits.MASKS} sockets, pipes and set-id files; remove them, "
                "or name a folder inside it"
            )
        status = find.wait()
        errors.seek(0)
        faults = [line.strip() for line in errors if "No such file" not in line]
    if faults or status not in (0, 1):
        raise SandboxFailed(f"cannot search {shown_as} for sockets: {faults[0] if faults else 'find was killed'}")
    return [os.fsdecode(path) for path in listing.split(b"\0")[:-1]]
