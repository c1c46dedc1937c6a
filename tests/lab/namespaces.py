"""Moves the running command into network, mount and PID namespaces of its own."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

from lab import syscalls
from lab.network import RESOLVER_V4

MARKER = "LAB_NAMESPACE"
AMBIENT = re.compile(
    r"^STOCKADE_|_PROXY$|SSL_CERT|SSL_ROOTS|CA_?(BUNDLE|CERTS|INFO|FILE|PATH)|^PIP_CERT$", re.IGNORECASE
)
PRIVATE_FILES = {
    "/etc/resolv.conf": f"nameserver {RESOLVER_V4}\nsearch lab.example\n",
    "/etc/hosts": "127.0.0.1 localhost\n::1 localhost\n",
}
FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


class LabError(Exception):
    """The lab cannot be built here."""


def inside():
    """Whether this is the network that `enter` made, and it still has no default route."""
    if os.environ.get(MARKER) != os.readlink("/proc/self/ns/net"):
        return False
    return not any(subprocess.check_output(["ip", family, "route", "show", "default"]) for family in ("-4", "-6"))


def enter():
    """Return if already in the lab. Otherwise run this command again in a new lab, and exit as it does."""
    if inside():
        return
    if missing := [name for name in ("catatonit", "ip", "mount") if not shutil.which(name)]:
        raise LabError(f"the lab needs {', '.join(missing)}: run `make programs`")
    try:
        syscalls.unshare(syscalls.CLONE_NEWNET | syscalls.CLONE_NEWNS | syscalls.CLONE_NEWPID)
    except OSError as error:
        raise LabError(f"the lab needs root, to make namespaces ({error.strerror})") from error
    sys.stdout.flush()
    sys.stderr.flush()
    with _terminal_handed_back():
        status = _wait(os.fork() or _become_init())
    os._exit(status)


def shell_status(returncode):
    return returncode if returncode >= 0 else 128 - returncode


def _become_init():
    """Never returns. When PID 1 dies, the kernel kills every other process in the lab."""
    try:
        syscalls.signal_on_parent_death(signal.SIGKILL)
        for number in FORWARDED:  # `nohup` and `&` ignore some, and each program in the lab would inherit that.
            signal.signal(number, signal.SIG_DFL)
        _furnish()
        env = {name: value for name, value in os.environ.items() if not AMBIENT.search(name)}
        # Else each sandbox would have the tools in this machine's homes.
        in_homes = ("/root/", "/home/", f"{Path.home()}/")
        env["PATH"] = ":".join(each for each in os.get_exec_path() if not each.startswith(in_homes))
        env[MARKER] = os.readlink("/proc/self/ns/net")
        os.execvpe("catatonit", ["catatonit", "--", sys.executable, *sys.orig_argv[1:]], env)
    except (OSError, subprocess.CalledProcessError):
        traceback.print_exc()
    finally:
        os._exit(1)


def _furnish():
    # First, so that none of the mounts below propagates to the machine.
    subprocess.check_call(["mount", "--make-rprivate", "/"])
    subprocess.check_call(["mount", "-t", "proc", "-o", "nosuid,nodev,noexec", "proc", "/proc"])
    subprocess.check_call(["ip", "link", "set", "lo", "up"])
    # A tmpfs of their own keeps the files linked, so they can be bound again, and leaves nothing on disk.
    with tempfile.TemporaryDirectory() as folder:
        subprocess.check_call(["mount", "-t", "tmpfs", "lab", folder])
        for target, text in PRIVATE_FILES.items():
            source = Path(folder, Path(target).name)
            source.write_text(text)
            source.chmod(0o644)
            subprocess.check_call(["mount", "--bind", source, target])
        subprocess.check_call(["umount", folder])


def _wait(init):
    for number in FORWARDED:
        signal.signal(number, lambda number, _: os.kill(init, number))
    return shell_status(os.waitstatus_to_exitcode(os.waitpid(init, 0)[1]))


@contextlib.contextmanager
def _terminal_handed_back():
    """catatonit gives the terminal to its child, and Ctrl-C would no longer reach our caller afterwards."""
    try:
        terminal = os.open("/dev/tty", os.O_RDWR)
    except OSError:
        terminal = None
    foreground = terminal is not None and os.tcgetpgrp(terminal)
    yield
    if foreground:
        signal.signal(signal.SIGTTOU, signal.SIG_IGN)
        with contextlib.suppress(OSError):
            os.tcsetpgrp(terminal, foreground)
