"""Holds a sandbox's processes still while a snapshot is taken: with the cgroup freezer, or else with SIGSTOP.

How to resume them is noted first, in the sandbox's folder. A small process does that when its input ends, so also when
the server dies. If that one dies too, the next server does.
"""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, TextIO

from stockade.drivers.driver import WILL_NOT_PAUSE
from stockade.drivers.local import programs
from stockade.drivers.local.runtimes.accounts import Accounts
from stockade.drivers.local.runtimes.cgroups import Cgroups
from stockade.linux.descriptors import stat_of
from stockade.model import limits
from stockade.model.errors import Conflict

_NOTE = "paused"  # Each line is `CONT PID`, or a value and the file that takes it.
# Children go on before their parents, so that a shell never finds its job stopped.
_RESUME = """read _; pids=
while read -r value place; do
    if [ "$value" = CONT ]; then pids="$place $pids"; else echo "$value" >"$place"; fi
done <"$1"
[ -z "$pids" ] || kill -CONT $pids; rm -f "$1" """
_V1_FREEZER = Path("/sys/fs/cgroup/freezer")
_VFORK_SECONDS = 0.5  # Then a process that waits in the kernel counts as stopped: it may wait for a stopped child.


class _Freezer(NamedTuple):
    """The files of a cgroup's freezer, and what they say."""

    control: Path
    freeze: str
    thaw: str
    state: Path
    frozen: str


@contextlib.contextmanager
def paused(folder: Path, first_pid: int, accounts: Accounts, cgroup: str) -> Iterator[None]:
    """`cgroup` is the name that a cgroup has if it is this sandbox's alone."""
    nowhere = subprocess.DEVNULL
    with (
        subprocess.Popen(
            _resuming(folder), stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere, start_new_session=True
        ),
        (folder / _NOTE).open("w", buffering=1) as note,
    ):
        if (freezer := _freezer_of(first_pid, accounts, cgroup)) is not None:
            note.write(f"{freezer.thaw} {freezer.control}\n")
            _until(lambda _: _freeze(freezer))
        else:
            seen, noted = set[int](), set[int]()
            _until(lambda waited: _stop(accounts, seen, noted, note, waited))
        yield


def resume_if_paused(folder: Path) -> None:
    if (folder / _NOTE).exists():
        with contextlib.suppress(programs.ProgramFailed):
            programs.run(_resuming(folder))


def _resuming(folder: Path) -> list[str]:
    return ["/bin/sh", "-c", _RESUME, "resume", str(folder / _NOTE)]


def _freezer_of(pid: int, accounts: Accounts, cgroup: str) -> _Freezer | None:
    if isinstance(accounts, Cgroups) and accounts.unified:
        freezer = _Freezer(accounts.pids / "cgroup.freeze", "1", "0", accounts.pids / "cgroup.events", "frozen 1")
        return freezer if accounts.pids.name == cgroup else None
    for _, names, path in (line.split(":", 2) for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines()):
        state = _V1_FREEZER / path.lstrip("/") / "freezer.state"
        if "freezer" in names.split(",") and state.parent.name == cgroup and os.access(state, os.W_OK):
            return _Freezer(state, "FROZEN", "THAWED", state, "FROZEN")
    return None


def _freeze(freezer: _Freezer) -> bool:
    freezer.control.write_text(freezer.freeze)  # Each time: on v1 that catches the processes that were just forked.
    return freezer.frozen in freezer.state.read_text().splitlines()


def _stop(accounts: Accounts, seen: set[int], noted: set[int], note: TextIO, waited: float) -> bool:
    """One round. True once all stand still, and none has started another meanwhile."""
    still = "TtZXD" if waited > _VFORK_SECONDS else "TtZX"
    was_still = all(_is_in(pid, still) for pid in seen)
    members = accounts.members()
    new = members - seen
    seen |= new
    for pid in sorted(new if was_still else members):  # Another may have continued one that we had stopped.
        if not _is_in(pid, "T"):  # One that the agent has stopped stays so.
            if pid not in noted:
                noted.add(pid)
                note.write(f"CONT {pid}\n")
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGSTOP)
    return was_still and not new


def _is_in(pid: int, states: str) -> bool:
    """All of its threads."""
    try:
        return all(stat_of(f"{pid}/task/{each}")[0] in states for each in os.listdir(f"/proc/{pid}/task"))
    except (FileNotFoundError, ProcessLookupError):
        return not os.path.exists(f"/proc/{pid}")


def _until(is_done: Callable[[float], bool]) -> None:
    began = time.monotonic()
    while not is_done(waited := time.monotonic() - began):
        if waited > limits.PAUSE_SECONDS:
            raise Conflict(WILL_NOT_PAUSE)
        time.sleep(0.001 + waited / 10)
