"""Builds the OCI `config.json` of a sandbox, for all runtimes. Every process in it gets its identity from `process`."""

import resource
from pathlib import Path
from typing import Any

from stockade.drivers.driver import Command, Plan
from stockade.drivers.local import harness
from stockade.drivers.local.runtimes import cgroups
from stockade.linux import kernel, seccomp
from stockade.model import limits
from stockade.model.spec import GID, UID, Resources

_HARDENED = ["nosuid", "nodev", "noexec"]


def process(command: Command) -> dict[str, Any]:
    files = min(limits.OPEN_FILES, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    described: dict[str, object] = {
        "args": list(command.argv),
        "env": [f"{name}={value}" for name, value in command.env.items()],
        "cwd": command.workdir,
        "user": {"uid": UID, "gid": GID, "additionalGids": [], "umask": 0o022},
        "capabilities": {kind: [] for kind in ("bounding", "effective", "inheritable", "permitted", "ambient")},
        "noNewPrivileges": True,
        "rlimits": [
            {"type": "RLIMIT_NOFILE", "soft": files, "hard": files},
            {"type": "RLIMIT_CORE", "soft": 0, "hard": 0},
        ],
        "oomScoreAdj": 500,  # When the host runs short, sandboxes go before the platform does.
    }
    if command.terminal is not None:
        described |= {
            "terminal": True,
            "consoleSize": dict(zip(("height", "width"), command.terminal, strict=True)),
        }
    return described


def container(plan: Plan, root: Path, network: str, terminal_group: int = 5) -> dict[str, Any]:
    shared_memory = min(limits.SHARED_MEMORY, plan.spec.resources.memory // 2)
    return {
        "ociVersion": "1.0.2",
        "hostname": plan.name,
        "root": {"path": str(root), "readonly": True},
        # The launcher, or catatonit, which only reaps orphans. Commands come later, and can end without it.
        "process": process(Command((harness.FIRST_PROCESS, "-P"), {}, "/")),
        "mounts": [
            _mount("/proc", "proc", *_HARDENED),
            _mount("/dev", "tmpfs", "nosuid", "noexec", "mode=755", "size=64k"),
            _mount(
                "/dev/pts",
                "devpts",
                *("nosuid", "noexec", "newinstance", "ptmxmode=0666", "mode=0620", f"gid={terminal_group}"),
                f"max={limits.TERMINALS}",
            ),
            _mount("/dev/shm", "tmpfs", "nosuid", "nodev", "mode=1777", f"size={shared_memory}"),
        ],
        "linux": {
            "namespaces": [
                *({"type": kind} for kind in ("pid", "mount", "ipc", "uts", "cgroup")),
                {"type": "network", "path": network},
            ],
            "maskedPaths": [
                *(f"/proc/{name}" for name in ("acpi", "asound", "cmdline", "interrupts", "kcore", "key-users")),
                *(f"/proc/{name}" for name in ("keys", "latency_stats", "sched_debug", "scsi", "timer_list")),
                *("/sys/firmware", "/sys/devices/virtual/block", "/sys/devices/virtual/powercap"),
            ],
            "readonlyPaths": ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"],
            "seccomp": seccomp.profile(),
        },
    }


def limits_of(cgroup: str, resources: Resources) -> dict[str, object]:
    swap = {"swap": resources.memory} if cgroups.swap_is_counted() else {}
    return {
        "cgroupsPath": cgroup,  # Relative: beneath the server's own, or on v2 beside its leaf.
        "resources": {
            "devices": [{"allow": False, "access": "rwm"}],
            "cpu": {"period": cgroups.CPU_PERIOD, "quota": cgroups.cpu_quota(resources.millicpu)},
            "memory": {"limit": resources.memory, **swap},
            "pids": {"limit": resources.pids},
        },
    }


def mount_sysfs(root: Path, network: str) -> None:
    """For a sandbox with a user namespace, in which the runtime may not. Moves the calling thread into `network`."""
    with open(network) as namespace:  # sysfs shows the network of whoever mounts it.
        kernel.setns(namespace.fileno(), kernel.CLONE_NEWNET)
    kernel.mount("sysfs", f"{root}/sys", kernel.SEALED | kernel.NO_EXEC, "")


def _mount(destination: str, kind: str, *options: str) -> dict[str, object]:
    return {"destination": destination, "type": kind, "source": kind, "options": list(options)}


# Language runtimes size their heaps and pools by the second.
SYSTEM_MOUNTS = (_mount("/sys", "sysfs", "ro", *_HARDENED), _mount("/sys/fs/cgroup", "cgroup", "ro", *_HARDENED))
