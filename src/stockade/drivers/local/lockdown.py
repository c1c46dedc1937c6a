"""Builds the network of a local sandbox or an image pull: only a loopback device, with TCP and DNS redirected to the
proxy.
"""

import contextlib
import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from stockade.drivers.local import programs
from stockade.linux import kernel, ruleset
from stockade.linux.capture_listeners import Listeners
from stockade.model.errors import SandboxFailed

_IPV6_OFF = Path("/proc/sys/net/ipv6/conf/lo/disable_ipv6")
_NO_NF_TABLES = ("not supported", "no such file or directory", "unable to initialize netlink")


def enter_new() -> int:
    """Move the calling thread into a fresh namespace, and return a descriptor of it."""
    kernel.unshare(kernel.CLONE_NEWNET)
    # The routes lead nowhere. They are there so that connect() gets as far as the firewall.
    script = [
        "link set lo up",
        f"addr add {ruleset.OWN_V4}/32 dev lo",
        f"route add default dev lo src {ruleset.OWN_V4}",
    ]
    if _IPV6_OFF.exists():
        _IPV6_OFF.write_text("0")
        script += [f"addr add {ruleset.OWN_V6}/128 dev lo nodad", "route add ::/0 dev lo"]
    programs.run(["ip", "-batch", "-"], "\n".join(script) + "\n")
    Path("/proc/sys/net/ipv4/ip_unprivileged_port_start").write_text("0")  # The agent's own servers.
    with contextlib.suppress(OSError):  # The host's choice may pace packets, which gains nothing on a loopback.
        Path("/proc/sys/net/ipv4/tcp_congestion_control").write_text("reno")
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY | os.O_CLOEXEC)


def capture(host_ports: Sequence[int]) -> list[Listeners]:
    """Bind fresh listeners in the calling thread's namespace, and point the rules at them."""
    if os.path.samefile("/proc/thread-self/ns/net", "/proc/self/ns/net"):
        raise SandboxFailed("the lockdown was about to be set up outside the sandbox's network")
    with contextlib.ExitStack() as on_failure:
        families = []
        for family in (socket.AF_INET, socket.AF_INET6) if _IPV6_OFF.exists() else (socket.AF_INET,):
            families.append(Listeners.bind(family))
            on_failure.callback(families[-1].close)
        v6 = families[1].ports if len(families) > 1 else None
        _install(ruleset.render(families[0].ports, v6, host_ports=host_ports))
        on_failure.pop_all()
    return families


def _install(rules: str) -> None:
    try:
        programs.run(["nft", "-f", "-"], rules)
    except programs.ProgramFailed as error:
        said = error.said.splitlines()[0]
        if any(sign in said.lower() for sign in _NO_NF_TABLES):
            cause = "this kernel lacks nf_tables or its NAT (try: modprobe -a nf_tables nft_redir nft_reject_inet)"
        else:
            cause = "nft failed to load the nf_tables rules (check that `nft list ruleset` works as root)"
        raise SandboxFailed(f"the lockdown is not in place, so nothing was run: {cause}; nft said: {said}") from None


@dataclass(frozen=True, slots=True)
class Network:
    """A locked-down network namespace, and the capture listeners in it."""

    descriptor: int
    listeners: list[Listeners]

    @classmethod
    def build(cls, host_ports: Sequence[int] = ()) -> Self:
        """Moves the calling thread into it."""
        descriptor = enter_new()
        try:
            return cls(descriptor, capture(host_ports))
        except BaseException:
            os.close(descriptor)
            raise
