"""Installs the firewall rules in a pod, for the sidecar. A pod's network has an uplink, so these rules are the
boundary.
"""

import contextlib
import os
import socket
import subprocess
from collections.abc import Sequence

from stockade.install import pod_files
from stockade.linux import legacy_ruleset, ruleset
from stockade.linux.capture_listeners import Listeners
from stockade.model.errors import SandboxFailed

_LAST_RESORT = 4_000_000  # A route's metric.


def lock(pod: ruleset.Pod, may_be_legacy: bool) -> list[Listeners]:
    """On fresh ports: after a restart, the agent may hold the old ones."""
    # So that connect() reaches the rules also in a family that the pod lacks. Failing here lets nothing out.
    routes = f"""
        address replace {ruleset.OWN_V4}/32 dev lo
        route replace default dev lo src {ruleset.OWN_V4} metric {_LAST_RESORT}
        address replace {ruleset.OWN_V6}/128 dev lo nodad
        route replace ::/0 dev lo metric {_LAST_RESORT}
    """
    _failure_of(["ip", "-force", "-batch", "-"], routes.strip() + "\n")
    listeners = [Listeners.bind(socket.AF_INET)]
    has_v6 = _has_ipv6()
    with contextlib.suppress(OSError):  # If it is only switched off, its rules still go in, and lead nowhere.
        listeners.append(Listeners.bind(socket.AF_INET6))
    v4, v6 = listeners[0].ports, listeners[-1].ports if has_v6 else None
    if (said := _failure_of(["nft", "-f", "-"], ruleset.render(v4, v6, pod))) is None:
        return listeners
    cause = f"this node lacks nf_tables or its NAT (nft said: {said})"
    if may_be_legacy:
        if (said := _install_legacy(ruleset.families(v4, v6, pod))) is None:
            return listeners
        cause += f", and legacy iptables failed too ({said}); gVisor needs its --net-raw flag"
    raise SandboxFailed(f"the lockdown is not in place, so nothing was run: {cause}")


def _install_legacy(families: Sequence[ruleset.Family]) -> str | None:
    for family in families:
        restore = [f"{family.header}tables-legacy-restore"]
        # Without REJECT a refused client waits for its own time-out.
        if _failure_of(restore, legacy_ruleset.render(family, can_reject=True)) and (
            said := _failure_of(restore, legacy_ruleset.render(family, can_reject=False))
        ):
            return said
    return None


def _has_ipv6() -> bool:
    try:
        socket.socket(socket.AF_INET6).close()
    except OSError:
        return False
    return True


def _failure_of(argv: list[str], script: str) -> str | None:
    # /run is read-only, and gVisor cannot lock /dev/null. Only root can open this file.
    env = {**os.environ, "XTABLES_LOCKFILE": f"{pod_files.HARNESS}/xtables.lock"}
    done = subprocess.run(argv, env=env, input=script, capture_output=True, text=True)
    return (done.stderr.strip().partition("\n")[0] or f"status {done.returncode}") if done.returncode else None
