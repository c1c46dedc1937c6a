"""Starting programs, and waiting for them to be ready or quiet."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

START_SECONDS = 30
SETTLE_SECONDS = 60
QUIET_WINDOW = 0.15
QUIET_CORES = 0.1


class BenchError(Exception):
    """The work was not done as described, so the figures would mean nothing."""


def output_of(argv: Sequence[str], env: dict[str, str] | None = None, group: int | None = None) -> str:
    result = subprocess.run(argv, env=env, group=group, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if result.returncode != 0:
        raise BenchError(f"{argv[0]} exited with {result.returncode}:\n{result.stdout}{result.stderr}")
    return result.stdout


@contextlib.contextmanager
def serving(argv: Sequence[str], address: tuple[str, int], env: dict[str, str] | None = None) -> Iterator[None]:
    """Run a server for the length of the block, which begins once it accepts connections."""
    with subprocess.Popen(argv, env=env, stdin=subprocess.DEVNULL) as process:
        try:
            deadline = time.monotonic() + START_SECONDS
            while not _listens(process.pid, *address):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise BenchError(f"did not start: {' '.join(argv)}")
                time.sleep(0.1)
            yield
        finally:
            process.terminate()


def settle() -> None:
    """Wait until the lab is idle, so that work which one contender put off does not slow the next."""
    deadline = time.monotonic() + SETTLE_SECONDS
    while time.monotonic() < deadline:
        before = _cpu_seconds()
        time.sleep(QUIET_WINDOW)
        if abs(_cpu_seconds() - before) <= QUIET_CORES * QUIET_WINDOW:
            return
    raise BenchError(f"the lab is still busy {SETTLE_SECONDS} seconds after a trial")


def resident(pid: int) -> int:
    """Bytes. Pages that processes share count in full for each."""
    return int(Path(f"/proc/{pid}/smaps_rollup").read_text().partition("Rss:")[2].split()[0]) * 1024


def _listens(pid: int, host: str, port: int) -> bool:
    """Read the socket table: a transparent proxy takes a probing connection for an error."""
    address = int.from_bytes(socket.inet_aton(host), sys.byteorder)
    try:
        return f"{address:08X}:{port:04X} 00000000:0000 0A" in Path(f"/proc/{pid}/net/tcp").read_text()
    except OSError:  # It has exited.
        return False


def _cpu_seconds() -> float:
    """The lab's /proc shows its own processes alone. Fields 14 and 15 of `stat` are their CPU time."""
    ticks = 0
    for file in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            ticks += sum(map(int, file.read_text().rpartition(")")[2].split()[11:13]))
    return ticks / os.sysconf("SC_CLK_TCK")
