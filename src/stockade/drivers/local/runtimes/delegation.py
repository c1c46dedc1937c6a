"""Finds the cgroups that are delegated to an ordinary user, so that rootless sandboxes get resource limits."""

import contextlib
import functools
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from stockade.drivers.local.runtimes import cgroups, own_cgroup
from stockade.drivers.local.runtimes.cgroups import CPU_PERIOD, Cgroups
from stockade.model import limits
from stockade.model.spec import Resources

LIMITS = ("cpu", "memory", "pids")


@dataclass(frozen=True, slots=True)
class Delegation:
    """The parent cgroups under which this user may create a sandbox's own."""

    parents: Cgroups
    limits: tuple[str, ...]  # Those that can be enforced.

    @classmethod
    def within(cls, own: Cgroups) -> Self | None:
        if not own.unified:
            return cls(own, LIMITS) if all(map(own_cgroup.is_writable, own.folders)) else None
        if (parent := own_cgroup.top_of(own)) is None:
            return None
        control = parent / "cgroup.subtree_control"
        for name in set(LIMITS) - set(control.read_text().split()):
            with contextlib.suppress(OSError), control.open("a") as file:
                file.write(f"+{name}\n")
        given = tuple(name for name in LIMITS if name in control.read_text().split())
        return cls(Cgroups(parent, parent, parent, parent, True), given) if {"memory", "pids"} <= set(given) else None

    def make(self, cgroup: str, resources: Resources) -> list[Path]:
        own, quota = self.parents.beneath(cgroup), cgroups.cpu_quota(resources.millicpu)
        for folder in own.folders:
            folder.mkdir(parents=True, exist_ok=True)
        if own.unified:
            (own.pids.parent / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in self.limits))
        (own.pids / "pids.max").write_text(str(resources.pids))
        (own.memory / ("memory.max" if own.unified else "memory.limit_in_bytes")).write_text(str(resources.memory))
        swap = own.memory / ("memory.swap.max" if own.unified else "memory.memsw.limit_in_bytes")
        if swap.exists():
            swap.write_text(str(0 if own.unified else resources.memory))
        if not own.unified:
            (own.cpu / "cpu.cfs_period_us").write_text(str(CPU_PERIOD))
            (own.cpu / "cpu.cfs_quota_us").write_text(str(quota))
        elif "cpu" in self.limits:
            (own.cpu / "cpu.max").write_text(f"{quota} {CPU_PERIOD}")
        return own.folders

    def remove(self, cgroup: str) -> None:
        own, deadline = self.parents.beneath(cgroup), time.monotonic() + limits.STOP_SECONDS
        while own.members() and time.monotonic() < deadline:  # They have been killed, but may not have ended.
            time.sleep(0.01)
        for folder in own.folders:
            cgroups.remove(folder)


@functools.cache
def find() -> Delegation | None:
    return Delegation.within(Cgroups.of("self"))
