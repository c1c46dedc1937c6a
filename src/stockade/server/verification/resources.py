"""The checks of `stockade verify` on resource limits. Each sets a small limit, and tries to exceed it."""

import dataclasses
import time

from stockade.model.errors import InvalidInput
from stockade.model.limits import MIB, MOST_POD_PIDS
from stockade.model.options import OPTIONS
from stockade.server.callers import Caller
from stockade.server.platform import Platform
from stockade.server.verification.rows import Row, judged
from stockade.server.verification.trial import Killed, Trial, trial

_CPU, _PIDS, _DISK, _MEMORY = 0.4, 48, 32 * MIB, 128 * MIB
_BUSY_SECONDS, _CPU_SLACK = 1.0, 1.4  # The loop begins and ends in the middle of the scheduler's periods.


async def rows(platform: Platform, caller: Caller, first: Trial, options: dict[str, object]) -> list[Row]:
    """`first` is a sandbox that was made with `options`."""
    wanted = {"cpu": f"{_CPU}", "pids": f"{_PIDS}", "disk": f"{_DISK}", "memory": f"{_MEMORY}"}
    untried = {"pids": "not tried: under gVisor it counts the host's threads"} if first.is_gvisor else {}
    if platform.store.replica:
        untried["disk"] = "not tried: on a cluster the kubelet evicts a pod that goes over it"
    for name in wanted:
        if unsupported := OPTIONS[name].refusal(platform.capabilities.kind):
            untried[name] = unsupported
        try:
            await platform.capabilities.check(dataclasses.replace(first.spec, asked_limits=(name,)))
        except InvalidInput as refusal:
            untried[name] = str(refusal)
    asked = {name: amount for name, amount in wanted.items() if name not in untried}
    found = []
    async with trial(platform, caller, **options, **asked) as box:
        for name in wanted:  # Memory is last, since under gVisor it ends the sandbox.
            if name == "pids" and platform.store.replica:
                found.append(await _kubelets_limit(platform, caller, options))
            elif name in untried:
                found.append(Row(f"{name} limit", "warn", untried[name]))
            else:
                faults: dict[str, object] = {"the probe went far over it": await _exceeds(box, name)}
                found.append(judged(f"{name} limit", "the probe was held to it", faults))
    return found


async def _kubelets_limit(platform: Platform, caller: Caller, options: dict[str, object]) -> Row:
    """No pod can ask for a limit of processes, nor see it, so the probe looks for the one that its node sets."""
    if platform.capabilities.runtime_class:
        return Row("pids limit", "warn", "not tried: under a runtime class, a pod's processes are not the node's")
    async with trial(platform, caller, **options) as box:
        try:
            is_unbounded = await box.ask("threads", MOST_POD_PIDS)
        except Killed:
            is_unbounded = True
    fault = f"one sandbox can use up its node's process ids; set the kubelet's podPidsLimit to {MOST_POD_PIDS} or less"
    return judged("pids limit", "the probe was held to the kubelet's podPidsLimit", {fault: is_unbounded})


async def _exceeds(box: Trial, limit: str) -> bool:
    if limit == "cpu":
        began, before = time.monotonic(), await box.cpu_seconds()
        await box.ask("cpu", _BUSY_SECONDS)
        return await box.cpu_seconds() - before > (time.monotonic() - began) * _CPU * _CPU_SLACK
    try:
        return bool(await box.ask(limit, 2 * {"pids": _PIDS, "disk": _DISK, "memory": _MEMORY}[limit]))
    except Killed:
        if limit != "memory":
            raise
        return False
