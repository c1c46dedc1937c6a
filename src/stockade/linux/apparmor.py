"""Puts an ordinary user's server under Stockade's AppArmor profile, where user namespaces need one."""

import contextlib
import shlex
from pathlib import Path

PROFILE = Path(__file__).with_name("stockade.apparmor")

_RESTRICTION = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_LABEL = Path("/proc/self/attr/apparmor/current")
_INSTALLED = Path("/etc/apparmor.d/stockade")


def restricts_user_namespaces() -> bool:
    try:
        return _RESTRICTION.read_text().strip() == "1"
    except OSError:
        return False


def enter_profile() -> None:
    """The `stockade` command has it already, and passes it on. A program that uses the SDK does not."""
    with contextlib.suppress(OSError):
        if restricts_user_namespaces() and _LABEL.read_text().strip() == "unconfined":
            _LABEL.write_text("changeprofile stockade")


def advice() -> str:
    load = f"sudo apparmor_parser -r {_INSTALLED}"
    if _INSTALLED.exists():
        return f"run `{load}`, and start the server with the `stockade` command"
    return f"to allow them to Stockade alone, run `sudo cp {shlex.quote(str(PROFILE))} {_INSTALLED} && {load}`"
