"""A sandbox that runs on the folder: how soon a change crosses, and what its processes use."""

import contextlib
import os
import subprocess
import time
from pathlib import Path

from bench.processes import BenchError, settle
from lab.box import Box

CROSSINGS = 5  # In each direction.
IDLE_SECONDS = 3
_PATIENCE = 30
# Waits for the host's save, says so, and saves its own when it is told to.
_ECHO = """
import os, pathlib, sys, time
file = pathlib.Path("src/crossing")
for line in sys.stdin:
    while not file.exists() or file.read_text() != line:
        time.sleep(0.005)
    print(flush=True)
    pathlib.Path("src/crossing.new").write_text(sys.stdin.readline())
    os.rename("src/crossing.new", file)
"""


def crossings(box: Box, folder: Path) -> list[float]:
    """Seconds from a save on one side until the other reads it, for each direction in turn."""
    file, draft, seconds = folder / "src/crossing", folder / "src/crossing.new", []
    with box.popen("timeout", 10 * _PATIENCE, "python3", "-c", _ECHO, stdin=subprocess.PIPE) as inside:
        for number in range(CROSSINGS):
            print(f"in {number}", file=inside.stdin, flush=True)
            settle()
            began = time.perf_counter()
            draft.write_text(f"in {number}\n")
            draft.rename(file)
            if not inside.stdout.readline():
                raise BenchError(f"a save did not reach the sandbox: {inside.stderr.read()}")
            seconds.append(time.perf_counter() - began)
            settle()
            began = time.perf_counter()
            print(f"out {number}", file=inside.stdin, flush=True)
            while file.read_text() != f"out {number}\n":
                if time.perf_counter() > began + _PATIENCE:
                    raise BenchError("a save did not reach the host")
                time.sleep(0.005)
            seconds.append(time.perf_counter() - began)
    file.unlink()
    return seconds


def idle_shares() -> tuple[float, float]:
    """Of one core: for all of the lab but the server and this process, and for the server."""
    time.sleep(1)
    settle()
    before = _nanoseconds()
    time.sleep(IDLE_SECONDS)
    shares = {each: (spent - before.get(each, 0)) / 1e9 / IDLE_SECONDS for each, spent in _nanoseconds().items()}
    server = sum(share for thread, share in shares.items() if _runs(thread, "stockade.server"))
    return max(0, sum(shares.values()) - server), server


def peak_memory(folder: Path) -> int:
    """Bytes, of the process that serves the folder. It is the one that has the folder open."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if _runs(process, "stockade.workspace") and any(
                each.readlink() == folder for each in (process / "fd").iterdir()
            ):
                return int((process / "status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    raise BenchError(f"no process serves {folder}")


def _runs(process: Path, module: str) -> bool:
    try:
        return (process / "cmdline").read_bytes().endswith(f"\0{module}\0".encode())
    except OSError:  # It has ended.
        return False


def _nanoseconds() -> dict[Path, int]:
    found = {}
    for file in Path("/proc").glob("[0-9]*/task/*/schedstat"):
        with contextlib.suppress(OSError):
            if file.parts[2] != str(os.getpid()):
                found[file.parent] = int(file.read_text().split()[0])
    return found
