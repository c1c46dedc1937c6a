"""The runtimes of a build, whose commands run as root of a user namespace.

That namespace does not own the network namespace, and its root gets only capabilities over files and its own
processes. So it has no more power over the lockdown or the mounts than an agent has.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stockade.drivers.driver import Plan
from stockade.drivers.local.files.id_maps import BUILD_IDS, FIRST_BUILD_ID
from stockade.drivers.local.runtimes import oci_config
from stockade.drivers.local.runtimes.crun import Crun
from stockade.drivers.local.runtimes.oci import Runtime, Stdio
from stockade.drivers.local.runtimes.runc import Runc
from stockade.linux import kernel, no_links, seccomp
from stockade.model.errors import SandboxFailed

_CAPABILITIES = [f"CAP_{name}" for name in ("CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID")]
# runc enters the root folder as the namespace's root, who may not pass STOCKADE_HOME. So the starting thread's private
# mounts show it in the place of a folder that every machine has, and that runc does not read.
_REACHABLE = "/sys/bus"


class _AsNamespaceRoot(Runtime):
    """Changes whom a runtime runs its processes as."""

    def _confine(self, config: dict[str, Any], first_ids: tuple[int, int], count: int) -> None:
        linux = config["linux"]
        linux["namespaces"] = [*(each for each in linux["namespaces"] if each["type"] != "user"), {"type": "user"}]
        for name, first in zip(("uidMappings", "gidMappings"), first_ids, strict=True):
            linux[name] = [{"containerID": 0, "hostID": first, "size": count}]
        linux["seccomp"] = seccomp.build_profile(has_one_id=count == 1)
        config["root"]["readonly"] = False
        config["process"]["user"] |= {"uid": 0, "gid": 0}

    def _join(self, process: dict[str, Any], stdio: Stdio, options: Sequence[str], through: Sequence[str] = ()) -> int:
        process["user"] |= {"uid": 0, "gid": 0}
        process["capabilities"] |= dict.fromkeys(("bounding", "effective", "permitted"), _CAPABILITIES)
        return super()._join(process, stdio, options, through)


class RuncForBuilds(_AsNamespaceRoot, Runc):
    """With a range of ids, none of which is anybody's on the host.

    Before 1.2, `runc exec` joins the user namespace first, and then may not join the network's. So runc is not told of
    that one, and is started inside it. Each call has a thread of its own.
    """

    def run(self, plan: Plan, root: Path, network: str) -> int:
        oci_config.mount_sysfs(root, network)
        with no_links.opened(str(root)) as source, no_links.opened(_REACHABLE) as target:
            kernel.bind(source, target, 0, recursive=True)
        return super().run(plan, Path(_REACHABLE), network)

    def _start(self, config: dict[str, Any], options: Sequence[str] = (), through: Sequence[str] = ()) -> int:
        self._confine(config, (FIRST_BUILD_ID, FIRST_BUILD_ID), BUILD_IDS)
        config["mounts"] = [each for each in config["mounts"] if each not in oci_config.SYSTEM_MOUNTS]
        config["linux"]["namespaces"] = [each for each in config["linux"]["namespaces"] if each["type"] != "network"]
        _require_own_network()
        return super()._start(config, options, through)

    def _join(self, process: dict[str, Any], stdio: Stdio, options: Sequence[str], through: Sequence[str] = ()) -> int:
        # If the id is another process's by now, runc finds the sandbox ended, and starts nothing.
        with open(f"/proc/{self._first_pid}/ns/net") as network:
            kernel.setns(network.fileno(), kernel.CLONE_NEWNET)
        _require_own_network()
        return super()._join(process, stdio, options, through)


class CrunForBuilds(_AsNamespaceRoot, Crun):
    """With the ordinary user's one id."""

    def _start(self, config: dict[str, Any], options: Sequence[str] = (), through: Sequence[str] = ()) -> int:
        self._confine(config, (os.geteuid(), os.getegid()), 1)
        [terminals] = (each for each in config["mounts"] if each["type"] == "devpts")
        terminals["options"] = [each for each in terminals["options"] if not each.startswith("gid=")]
        return super()._start(config, options, through)


def _require_own_network() -> None:
    """Invariant 1."""
    if os.path.samefile("/proc/thread-self/ns/net", "/proc/self/ns/net"):
        raise SandboxFailed("the build was about to run outside its lockdown, so nothing was run")
