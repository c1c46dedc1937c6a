"""The default runtime when the server is root."""

import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stockade.drivers.driver import Plan
from stockade.drivers.local.runtimes import cgroups, oci_config
from stockade.drivers.local.runtimes.cgroups import Cgroups
from stockade.drivers.local.runtimes.oci import Runtime, Stdio


class Runc(Runtime):
    """The `Runtime` that runs runc, which also creates the sandbox's cgroups."""

    PROGRAM = "runc"
    accounts: Cgroups

    def run(self, plan: Plan, root: Path, network: str) -> int:
        config = oci_config.container(plan, root, network)
        config["mounts"] += oci_config.SYSTEM_MOUNTS
        config["linux"] |= oci_config.limits_of(self._cgroup, plan.spec.resources)
        cgroups.expect_a_move()
        return self._start(config, ["--no-new-keyring"])

    def _exec(self, process: dict[str, Any], stdio: Stdio, tree: str, options: Sequence[str]) -> int:
        cgroups.expect_a_move()
        self.accounts.make_tree(tree)
        return self._join(process, stdio, ["--cgroup", tree if self.accounts.unified else f"pids:{tree}", *options])

    def delete(self) -> None:
        """Once a sandbox's cgroups are empty, runc would only remove them and its own note, and take 10 ms for it."""
        try:
            for folder in set(json.loads((self._state / self._id / "state.json").read_text())["cgroup_paths"].values()):
                if os.path.basename(folder) != cgroups.name_of(self._id):
                    raise ValueError(folder)
                cgroups.remove(Path(folder))
            shutil.rmtree(self._state / self._id)
        except (OSError, ValueError, KeyError):
            super().delete()
