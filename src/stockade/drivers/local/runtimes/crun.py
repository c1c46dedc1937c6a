"""The runtime of rootless sandboxes. Unlike runc, crun needs no root inside, so the user's one id is enough."""

import contextlib
import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from stockade.concurrency.threads import start_thread
from stockade.drivers.driver import Plan
from stockade.drivers.local import programs
from stockade.drivers.local.runtimes import cgroups, delegation, oci_config, orphans, process_table, watchdog
from stockade.drivers.local.runtimes.cgroups import Cgroups
from stockade.drivers.local.runtimes.oci import Runtime, Stdio
from stockade.drivers.local.runtimes.process_table import ProcessTable
from stockade.linux import kernel
from stockade.model.spec import GID, UID
from stockade.system_calls import memfd_create

_HYBRID = "/sys/fs/cgroup/unified"
_BOUNDS = "bounds"  # In the folder of a sandbox that has no cgroups: its memory and its processes.
_JOINING = 'while [ "$1" != -- ]; do echo $$ >"$1/cgroup.procs" || exit; shift; done; shift; exec "$@"'


class Crun(Runtime):
    """The `Runtime` that runs crun."""

    PROGRAM = "crun"
    _bounds: tuple[int, int] | None = None

    def run(self, plan: Plan, root: Path, network: str) -> int:
        oci_config.mount_sysfs(root, network)
        if os.path.ismount(_HYBRID):  # crun would refuse to start, although it is told to leave cgroups alone.
            kernel.mount("tmpfs", _HYBRID, kernel.SEALED, "size=4k")
        config = oci_config.container(plan, root, network, terminal_group=GID)
        [devices] = (each for each in config["mounts"] if each["destination"] == "/dev")
        devices["options"].append("ro")  # It belongs to the only user that there is.
        config["linux"]["namespaces"].append({"type": "user"})
        config["linux"]["uidMappings"] = [{"containerID": UID, "hostID": os.geteuid(), "size": 1}]
        config["linux"]["gidMappings"] = [{"containerID": GID, "hostID": os.getegid(), "size": 1}]
        delegated = delegation.find()
        folders = delegated.make(self._cgroup, plan.spec.resources) if delegated else []
        if not delegated:
            (self._folder / _BOUNDS).write_text(f"{plan.spec.resources.memory} {plan.spec.resources.pids}")
        return self._start(config, ["--no-new-keyring"], _through(folders))

    def read_state(self) -> None:
        super().read_state()
        with contextlib.suppress(FileNotFoundError):
            memory, pids = map(int, (self._folder / _BOUNDS).read_text().split())
            self._bounds = memory, pids

    def watch(self, first_pid: int) -> None:
        super().watch(first_pid)
        if isinstance(self.accounts, Cgroups) and self.accounts.pids.name != cgroups.name_of(self._id):
            self.accounts = table = ProcessTable(first_pid)
            if self._bounds:
                start_thread(functools.partial(watchdog.watch, first_pid, table, *self._bounds))

    @contextlib.contextmanager
    def _file_for_pid(self) -> Iterator[Path]:
        """In memory. crun starts a command before it writes the id, and on a full disk would leave it unclaimed."""
        with open(memfd_create("pid"), "rb") as file:
            yield Path(programs.path_for_children(file.fileno()))

    def _exec(self, process: dict[str, Any], stdio: Stdio, tree: str, options: Sequence[str]) -> int:
        folders = []
        if isinstance(own := self.accounts, Cgroups):
            cgroups.expect_a_move()
            folders = [*(each for each in own.folders if each != own.pids), own.make_tree(tree)]
        else:
            process["rlimits"].append(process_table.mark_of(tree))
            if self._bounds:
                process["rlimits"].append(watchdog.first_limit(pids=self._bounds[1]))
        return self._join(process, stdio, options, _through(folders))

    async def take_into_tree(self, pid: int, tree: str) -> None:
        if isinstance(self.accounts, Cgroups):
            return await super().take_into_tree(pid, tree)
        process_table.mark(pid, tree)
        if self._bounds:
            watchdog.limit_processes(pid, self._bounds[1])

    def delete(self) -> None:
        super().delete()
        if delegated := delegation.find():
            delegated.remove(self._cgroup)

    def _detach(self, arguments: list[str], stdio: Stdio, through: Sequence[str]) -> int:
        pid = None
        try:
            pid = orphans.starting(functools.partial(super()._detach, arguments, stdio, through))
            return pid
        finally:
            if pid is None or arguments[0] == "run":
                start_thread(lambda: orphans.reap(_is_detached_crun))

    def _base(self) -> list[str]:
        return [*super()._base(), "--cgroup-manager", "disabled"]  # We make them, where we may.


def _is_detached_crun(pid: int, name: bytes) -> bool:
    """The crun that we started leads its own process group."""
    return b"crun" in name and os.getpgid(pid) != pid


def _through(folders: Sequence[Path]) -> list[str]:
    """The runtime starts in these cgroups, so the command is never outside them."""
    return ["/bin/sh", "-c", _JOINING, "sh", *map(str, folders), "--"] if folders else []
