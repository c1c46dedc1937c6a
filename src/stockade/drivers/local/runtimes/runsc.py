"""The runtime for `--runtime gvisor`."""

import contextlib
import functools
import json
import os
import signal
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stockade.concurrency.threads import start_thread
from stockade.drivers.driver import Command, Plan
from stockade.drivers.local import programs
from stockade.drivers.local.runtimes import oci_config, orphans
from stockade.drivers.local.runtimes.oci import Runtime, Stdio
from stockade.linux import libseccomp, seccomp
from stockade.linux.descriptors import WatchedProcess, is_ending
from stockade.model import limits
from stockade.model.spec import FILE_TOOLS
from stockade.model.text import printable

_PANIC_LOG = "panic.log"
_MARK = "SANDBOX_COMMAND"  # A variable that holds the tree's name.
# $1 is the mark, and $2 the tree's session. Prints what it has killed.
_KILL_TREE = r"""
cd /proc
found=$(grep -lsxzF "$1" [0-9]*/environ | cut -d/ -f1
  cat [0-9]*/stat 2>/dev/null | awk -v s="$2" '{ p = $1; sub(/.*\) /, ""); if ($4 == s && $1 != "Z") print p }')
[ -z "$found" ] || { kill -9 $found; echo $found; }
"""


@functools.cache
def breaks_ls() -> bool:
    """Debian 12's version refuses a flag that GNU's `ls` and `stat` pass to statx."""
    programs.require(programs.FOR_GVISOR)
    return "~2022" in programs.run(["runsc", "--version"])


class Runsc(Runtime):
    """The `Runtime` that runs runsc. Processes exist only in gVisor's kernel, so they are found and signalled from
    inside.
    """

    PROGRAM = "runsc"

    def run(self, plan: Plan, root: Path, network: str) -> int:
        config = oci_config.container(plan, root, network)
        del config["linux"]["seccomp"]
        config["linux"] |= oci_config.limits_of(self._cgroup, plan.spec.resources)
        borrowed = [path for _, path in plan.workspace.borrowed] if plan.workspace else []
        # Its root is one file system to it, which is cached and read-only. These are not.
        config["mounts"][:0] = [
            {"destination": path, "type": "bind", "source": f"{root}{path}", "options": ["rbind", "nosuid", "nodev"]}
            for path in sorted({*plan.spec.writable_places, *plan.spec.mounts, *borrowed})
        ]
        # gVisor applies no filter to later commands. So we filter the process that writes their files.
        libseccomp.refuse_in_this_thread(seccomp.set_id_modes())
        (self._folder / _PANIC_LOG).unlink(missing_ok=True)
        return self._start(config)

    def read_state(self) -> None:
        self._gofers = [json.loads(file.read_text())["goferPid"] for file in (self._state / self._id).glob("*.state")]

    def watch(self, first_pid: int) -> None:
        super().watch(first_pid)
        for gofer in self._gofers:
            with contextlib.suppress(ProcessLookupError):
                files = WatchedProcess(gofer)  # So it is also reaped when it ends.
                self.root = f"/proc/{files.pid}/root"

    def _exec(self, process: dict[str, Any], stdio: Stdio, tree: str, options: Sequence[str]) -> int:
        process["env"].append(f"{_MARK}={tree}")
        self._pid_file(tree).parent.mkdir(exist_ok=True)
        return self._join(process, stdio, ["--internal-pid-file", str(self._pid_file(tree)), *options])

    def signal(self, process: WatchedProcess, tree: str, number: int, to_group: bool) -> None:
        def send() -> None:
            if pid := self._inner_pid(tree):
                self._inside("kill", f"-{number}", f"-{pid}" if to_group else pid)

        if not process.ended.done():
            start_thread(send)

    def kill_round(self, tree: str) -> bool:
        return not self._inside("sh", "-c", _KILL_TREE, "sh", f"{_MARK}={tree}", self._inner_pid(tree) or "none")

    def is_busy(self, tree: str) -> bool:
        """The host cannot tell one tree's work from another's."""
        return super().is_busy("")

    def ask_to_stop(self) -> None:
        self._inside("kill", f"-{signal.SIGTERM}", "-1")

    def has_commands(self) -> bool:
        try:
            return len(json.loads(programs.run([*self._base(), "ps", "--format", "json", self._id]))) > 1
        except (programs.ProgramFailed, ValueError):
            return False

    def status_of(self, status: int) -> int:
        """runsc exits with 128 when its kernel is gone."""
        return 128 + signal.SIGKILL if status == 128 and is_ending(self._first_pid) else status

    def last_words(self) -> str | None:
        with contextlib.suppress(OSError), (self._folder / _PANIC_LOG).open(errors="replace") as log:
            if said := log.readline(limits.RECORD_TEXT).strip():
                return f"gVisor's kernel failed: {printable(said)}"
        return None

    def delete(self) -> None:
        try:
            super().delete()
        finally:
            start_thread(lambda: orphans.reap(_is_gvisors))

    def _detach(self, arguments: list[str], stdio: Stdio, through: Sequence[str]) -> int:
        return orphans.starting(functools.partial(super()._detach, arguments, stdio, through))

    def _base(self) -> list[str]:
        places = ["--root", str(self._state / self._id), "--panic-log", str(self._folder / _PANIC_LOG)]
        return [self.PROGRAM, *places, "--network=host"]

    def _new_name(self) -> str:
        """It names a socket of the whole host, where a restored install has the same ids. Later commands can give
        just the id, since runsc takes any beginning of a name.
        """
        return f"{self._id}-{os.urandom(4).hex()}"

    def _cause_among(self, errors: list[str]) -> str:
        return errors[0]

    def _pid_file(self, tree: str) -> Path:
        return self._state / self._id / "trees" / tree

    def _inner_pid(self, tree: str) -> str | None:
        try:
            return self._pid_file(tree).read_text().strip()
        except FileNotFoundError:
            return None

    def _inside(self, *argv: str) -> str:
        """What one of busybox's commands prints, as the sandbox's user. Nothing if it fails."""
        with self._scratch_file() as file, contextlib.suppress(programs.ProgramFailed, FileNotFoundError):
            file.write_text(json.dumps(oci_config.process(Command((FILE_TOOLS, *argv), {}, "/"))))
            return programs.run([*self._base(), "exec", "--process", str(file), self._id])
        return ""


def _is_gvisors(pid: int, name: bytes) -> bool:
    """It starts its own processes as /proc/self/exe. A command of that name under runc is in another PID namespace."""
    return name == b"exe" and os.readlink(f"/proc/{pid}/ns/pid") == os.readlink("/proc/self/ns/pid")
