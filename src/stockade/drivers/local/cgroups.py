"""Reading a sandbox's cgroups, on v1 and v2, and the inner ones that hold one command's tree."""

import contextlib
import functools
import os
import signal
from dataclasses import dataclass
from pathlib import Path
from typing import Self

_ROOT = Path("/sys/fs/cgroup")
_V1_CONTROLLERS = ("memory", "pids", "cpuacct")


@dataclass(frozen=True, slots=True)
class Cgroups:
    memory: Path
    pids: Path
    cpu: Path
    unified: bool

    @classmethod
    def of(cls, pid: int | str, root: Path = _ROOT, proc: Path = Path("/proc")) -> Self:
        entries = [line.split(":", 2) for line in (proc / str(pid) / "cgroup").read_text().splitlines()]
        paths = {name: path.lstrip("/") for _, names, path in entries for name in names.split(",")}
        if (root / "cgroup.controllers").exists():
            folder = root / paths[""]
            return cls(folder, folder, folder, unified=True)
        memory, pids, cpu = (root / name / paths.get(name, "") for name in _V1_CONTROLLERS)
        return cls(memory, pids, cpu, unified=False)

    def memory_bytes(self) -> int:
        return int((self.memory / ("memory.current" if self.unified else "memory.usage_in_bytes")).read_text())

    def cpu_seconds(self) -> float:
        if self.unified:
            return _counter(self.cpu / "cpu.stat", "usage_usec") / 1e6
        return int((self.cpu / "cpuacct.usage").read_text()) / 1e9

    def process_count(self) -> int:
        return int((self.pids / "pids.current").read_text())

    def oom_kills(self) -> int:
        return _counter(self.memory / ("memory.events" if self.unified else "memory.oom_control"), "oom_kill")

    def forks_refused(self) -> int:
        """A refusal may be counted where the fork was tried, which for a command is its inner cgroup."""
        inner = [entry.name for entry in os.scandir(self.pids) if entry.is_dir()]
        return sum(map(self.forks_refused_in, ["", *inner]))

    def forks_refused_in(self, inner: str) -> int:
        try:
            if (self.pids / inner / "pids.max").read_text() == "0\n":  # Refused by `kill_inner`.
                return 0
            return _counter(self.pids / inner / "pids.events", "max")
        except OSError:
            return 0

    def members(self, inner: str = "") -> set[int]:
        found: set[int] = set()
        for folder, _, _ in os.walk(self.pids / inner):
            with contextlib.suppress(OSError):
                found.update(map(int, Path(folder, "cgroup.procs").read_text().split()))
        return found

    def make_inner(self, name: str) -> str:
        """Returns the value of the runtime's `--cgroup`."""
        (self.pids / name).mkdir()
        return name if self.unified else f"pids:{name}"

    def kill_inner(self, name: str) -> bool:
        """One round of killing. True once nothing is left."""
        with contextlib.suppress(FileNotFoundError):
            # Either stops the tree from outgrowing the killing.
            file, value = ("cgroup.kill", "1") if self.unified else ("pids.max", "0")
            with open(self.pids / name / file, "r+") as control:
                control.write(value)
        members = self.members(name)
        for pid in members:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return not members

    def remove_inner(self, name: str) -> bool:
        """False while a process is still in it."""
        try:
            (self.pids / name).rmdir()
        except OSError:
            return not (self.pids / name).exists()
        return True


@functools.cache
def swap_is_counted() -> bool:
    """v1 refuses a swap limit where the kernel does not count swap. The runtime copes with that on v2."""
    own = Cgroups.of("self")
    return own.unified or (_ROOT / "memory/memory.memsw.limit_in_bytes").exists()


def _counter(file: Path, key: str) -> int:
    return int(dict(line.split() for line in file.read_text().splitlines()).get(key, 0))
