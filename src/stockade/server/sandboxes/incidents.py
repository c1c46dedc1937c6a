"""Notes which resource limits a sandbox has hit, as messages for `sandbox get` and for the end of a command."""

from stockade.drivers.driver import Usage
from stockade.model.quantities import format_size
from stockade.server.registry import Sandbox


def observe(sandbox: Sandbox) -> Usage | None:
    """Its use of resources now. Incidents are kept until its next start."""
    if sandbox.monitor is None or (usage := sandbox.monitor.usage()) is None:
        return None
    resources, found = sandbox.stored.spec.resources, {}
    if usage.oom_kills:
        killed = "1 process was" if usage.oom_kills == 1 else f"{usage.oom_kills} processes were"
        found["memory"] = f"out of memory: {killed} killed at the limit of {format_size(resources.memory)} (--memory)"
    if usage.forks_refused:
        found["pids"] = f"new processes were refused at the limit of {resources.pids} (--pids)"
    if usage.disk_shortages:
        found["host disk"] = (
            "the disk ran out of the space that was set aside for it under STOCKADE_HOME; "
            "free some there, or allocate less in one call"
        )
    if usage.disk_full:
        found["disk"] = f"the disk was full at the limit of {format_size(resources.disk)} (--disk)"
    if found:
        sandbox.change(incidents=sandbox.stored.incidents | found)
    if (status := sandbox.monitor.main_status) is not None:
        sandbox.change(exit_code=status)
    return usage
