"""Reads and manages a sandbox's cgroups, v1 or v2, for the runtimes. A command's process tree gets a child cgroup."""

import contextlib
import functools
import os
import signal
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from stockade.concurrency.threads import start_thread
from stockade.linux.descriptors import read_figures

CPU_PERIOD = 100_000  # Microseconds.
_ROOT = Path("/sys/fs/cgroup")
_V1_CONTROLLERS = ("memory", "pids", "cpu", "cpuacct")


@dataclass(slots=True)
class Cgroups:
    """The cgroup folders of one sandbox, by controller. Implements `Accounts`."""

    memory: Path
    pids: Path
    cpu: Path
    cpu_time: Path
    unified: bool
    _spent: set[str] = field(default_factory=set)  # Trees whose command has ended.
    _forks_refused: int = 0  # In trees that are gone.

    @classmethod
    def of(cls, pid: int | str, root: Path = _ROOT, proc: Path = Path("/proc")) -> Self:
        entries = [line.split(":", 2) for line in (proc / str(pid) / "cgroup").read_text().splitlines()]
        paths = {name: path.lstrip("/") for _, names, path in entries for name in names.split(",")}
        if (root / "cgroup.controllers").exists():
            folder = root / paths[""]
            return cls(folder, folder, folder, folder, unified=True)
        memory, pids, cpu, cpu_time = (root / name / paths.get(name, "") for name in _V1_CONTROLLERS)
        return cls(memory, pids, cpu, cpu_time, unified=False)

    @property
    def folders(self) -> list[Path]:
        return list(dict.fromkeys((self.memory, self.cpu, self.cpu_time, self.pids)))

    def beneath(self, name: str) -> "Cgroups":
        return Cgroups(self.memory / name, self.pids / name, self.cpu / name, self.cpu_time / name, self.unified)

    def memory_bytes(self) -> int:
        return int(read_figures(f"{self.memory}/memory.{'current' if self.unified else 'usage_in_bytes'}"))

    def cpu_seconds(self) -> float:
        if self.unified:
            return _counter(f"{self.cpu_time}/cpu.stat", "usage_usec") / 1e6
        return int(read_figures(f"{self.cpu_time}/cpuacct.usage")) / 1e9

    def process_count(self) -> int:
        return int(read_figures(f"{self.pids}/pids.current"))

    def oom_kills(self) -> int:
        return _counter(f"{self.memory}/memory.{'events' if self.unified else 'oom_control'}", "oom_kill")

    def forks_refused(self) -> int:
        """A refusal may be counted where the fork was tried, which for a command is its inner cgroup."""
        inner = [entry.name for entry in os.scandir(self.pids) if entry.is_dir()]
        return sum(map(self._forks_refused_in, ["", *inner])) + self._forks_refused

    def _forks_refused_in(self, inner: str) -> int:
        try:
            refused = _counter(f"{self.pids}/{inner}/pids.events", "max")
            is_killed = refused and read_figures(f"{self.pids}/{inner}/pids.max") == "0\n"  # By `kill_tree`.
            return 0 if is_killed else refused
        except OSError:
            return 0

    def members(self, tree: str = "") -> set[int]:
        found: set[int] = set()
        for folder, _, _ in os.walk(self.pids / tree):
            with contextlib.suppress(OSError):
                found.update(map(int, Path(folder, "cgroup.procs").read_text().split()))
        return found

    def make_tree(self, name: str) -> Path:
        (self.pids / name).mkdir()
        return self.pids / name

    def open_tree(self, name: str) -> int | None:
        """Makes it. On v1, a thread that writes 0 to this file moves itself, without the wait of `expect_a_move`."""
        folder = self.make_tree(name)
        return None if self.unified else os.open(folder / "tasks", os.O_WRONLY)

    def is_in_tree(self, pid: int, name: str) -> bool:
        return read_figures(f"{self.pids}/{name}/cgroup.procs") == f"{pid}\n"

    def move_to_tree(self, pid: int, name: str) -> None:
        (self.pids / name / "cgroup.procs").write_text(str(pid))

    def kill_tree(self, name: str) -> bool:
        with contextlib.suppress(OSError):  # The cgroup may be removed at any moment.
            # Either stops the tree from outgrowing the killing.
            file, value = ("cgroup.kill", "1") if self.unified else ("pids.max", "0")
            with open(self.pids / name / file, "r+") as control:
                control.write(value)
        members = self.members(name)
        for pid in members:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return not members

    def retire_tree(self, name: str) -> None:
        """One that still holds background processes is tried again with the next."""
        self._spent.add(name)
        for each in list(self._spent):
            refused = self._forks_refused_in(each)
            with contextlib.suppress(OSError):
                remove(self.pids / each)
                self._spent.remove(each)
                self._forks_refused += refused


def cpu_quota(millicpu: int) -> int:
    """Microseconds in each period."""
    return millicpu * CPU_PERIOD // 1000


def name_of(sandbox_id: str) -> str:
    return f"stockade-{sandbox_id}"


def group_of(home: Path) -> str:
    """The cgroup above all of an install's sandboxes. Together they weigh as much with the scheduler as one worker,
    so that hundreds of busy ones starve neither the workers nor a halt."""
    return f"stockade-all-{zlib.crc32(os.fsencode(home)):08x}"


def remove_group(home: Path) -> None:
    """Unless a sandbox is in it. It lies beneath our own cgroups, or on v2 beside our leaf."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, names, path = line.split(":", 2)
        tops = [_ROOT / names.removeprefix("name=")] if names else [_ROOT, _ROOT / "unified"]
        for own in (top / path.lstrip("/") for top in tops):
            for parent in (own,) if names else (own, own.parent):
                with contextlib.suppress(OSError):
                    (parent / group_of(home)).rmdir()


def remove(folder: Path) -> None:
    """With those beneath it. Raises OSError while a process is in any."""
    with contextlib.suppress(OSError):  # Most have none beneath them.
        return os.rmdir(folder)
    for each, _, _ in os.walk(folder, topdown=False):
        os.rmdir(each)


def expect_a_move() -> None:
    """The first of a burst of moves between cgroups waits for the kernel's RCU, for about 10 ms. This one moves us
    to where we are, so that the wait is over by the time that the runtime has started up."""

    def move() -> None:
        with contextlib.suppress(OSError):
            (Cgroups.of("self").pids / "cgroup.procs").write_text("0")

    start_thread(move)


@functools.cache
def swap_is_counted() -> bool:
    """v1 refuses a swap limit where the kernel does not count swap. The runtime copes with that on v2."""
    own = Cgroups.of("self")
    return own.unified or (_ROOT / "memory/memory.memsw.limit_in_bytes").exists()


def _counter(file: str, key: str) -> int:
    return int(dict(line.split() for line in read_figures(file).splitlines()).get(key, 0))
