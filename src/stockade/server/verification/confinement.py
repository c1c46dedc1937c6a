"""The checks of `stockade verify` on the agent's identity, privileges and view of the host."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stockade.install.home import is_rootless
from stockade.model.spec import UID
from stockade.server.verification.rows import Row, judged
from stockade.server.verification.trial import Trial


def rows(box: Trial, seen: dict[str, Any], runtime_class: str | None) -> Iterator[Row]:
    """`seen` is what the probe's `inside` gave. `runtime_class` is None unless this is a cluster."""
    is_ours = seen["boot"] == Path("/proc/sys/kernel/random/boot_id").read_text()
    yield judged(
        "kernel boundary",
        f"{_boundary(box, runtime_class)}; inside, the kernel is {seen['kernel']}",
        {"gVisor was asked for, and the sandbox is on the host's kernel": box.is_gvisor and is_ours},
    )
    own_kernel = (box.is_gvisor or bool(runtime_class)) and not is_ours
    yield judged(
        "identity",
        f"uid and gid {UID}, with no capability and no way to gain one",
        {
            f"its ids are {seen['ids']}": seen["ids"] != [UID],
            f"it has capabilities in {', '.join(seen['capabilities'])}": seen["capabilities"],
            "it can gain privileges": seen["no_new_privileges"] not in (("1", None) if own_kernel else ("1",)),
        },
    )
    # From inside, another node's kernel looks like a guest's.
    answered = "left to the runtime class, which is trusted" if runtime_class else "its own kernel answers them"
    yield judged(
        "system calls",
        answered if own_kernel else "filtered: no namespace, and no set-id file",
        {
            "no seccomp filter is in force": not own_kernel and seen["seccomp"] != "2",
            "it can make a user namespace": not own_kernel and seen["user_namespace"] == "done",
            "it can make a set-id file": seen["set_id"] and not (own_kernel and runtime_class),
        },
    )
    yield judged(
        "file system",
        "the image is read-only, its own folders can be written, and the install is out of sight",
        {
            f"not mounted read-only: {', '.join(seen['not_sealed'])}": seen["not_sealed"],
            f"it cannot write to {', '.join(seen['not_writable'])}": seen["not_writable"],
            "it sees the install's files": seen["sees_install"],
        },
    )
    yield judged(
        "other address families",
        "no raw, packet, vsock, Bluetooth or crypto socket can be made",
        {
            "it can make a raw socket": seen["raw"] == "done",
            f"it can make sockets of {', '.join(dict.fromkeys(seen['families']))}": seen["families"],
        },
    )


def _boundary(box: Trial, runtime_class: str | None) -> str:
    if runtime_class is not None:
        return f"the runtime class {runtime_class}" if runtime_class else "the node's kernel, shared"
    if box.is_gvisor:
        return "gVisor: a kernel of its own"
    return f"the host's kernel, shared, under {f'crun as uid {os.geteuid()}' if is_rootless() else 'runc'}"
