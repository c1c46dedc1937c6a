"""Go on as an ordinary user, who has Stockade on Debian's Python and a delegated cgroup.

This process keeps root's capabilities, to run the lab. No program that it starts gets any.
"""

import atexit
import contextlib
import ctypes
import os
import subprocess
import tempfile
from pathlib import Path

from lab.command import Stockade
from lab.namespaces import LabError
from stockade.client import local_server

UID, GID = 4500, 4501  # They have no name on the machine.
ROOT = Path(__file__).parent.parent.parent
VENV = ROOT / "build/rootless"
CONTROLLERS = ("memory", "pids", "cpu", "cpuacct")
_PR_SET_KEEPCAPS, _CAPABILITIES_V3 = 8, 0x20080522

undelegated = []  # The cgroups that the lab began in.


def become():
    top, variables, cgroups = furnish(ROOT / "src")
    os.environ.update(variables)
    for folder in cgroups:
        (folder / "cgroup.procs").write_text("0")
    _drop_root()
    Stockade.PROGRAM = top / "stockade"
    local_server.COMMAND = (f"{top}/venv/bin/python", *local_server.COMMAND[1:])  # For a server that the SDK starts.


def furnish(package):
    """The user's folder, which holds the command `stockade`; the variables for it; and the delegated cgroups."""
    if not VENV.is_dir():
        raise LabError("Stockade is not installed on Debian's Python: run `make test-rootless`")
    top = Path(tempfile.mkdtemp(prefix="user-"))
    _mount("-t", "tmpfs", "-o", "mode=755", "user", top)
    atexit.register(lambda: (subprocess.run(["umount", "--lazy", top], user=0), top.rmdir()))
    for name, source in (("venv", VENV), ("src", package)):  # The user may be unable to reach them where they lie.
        (top / name).mkdir()
        _mount("--bind", "-o", "ro", source, top / name)
    programs = top / "venv/bin"
    (top / "home").mkdir()
    os.chown(top / "home", UID, GID)
    (top / "stockade").write_text(
        f"#!{programs}/python\nfrom stockade.cli.main import main\nraise SystemExit(main())\n"
    )
    (top / "stockade").chmod(0o755)
    variables = dict(  # noqa: C408
        HOME=f"{top}/home", USER="user", LOGNAME="user", PYTHONPATH=f"{top}/src", PATH="/usr/bin:/bin:/usr/sbin"
    )
    return top, variables, _delegate(f"lab-{top.name}")


@contextlib.contextmanager
def as_root():
    """For the length of the block. It does nothing for a process that never left root."""
    was_root = os.geteuid() == 0
    os.setresuid(0, 0, 0)
    os.setresgid(0, 0, 0)
    try:
        yield
    finally:
        if not was_root:
            _drop_root()


def leave_delegation():
    """For `preexec_fn`."""
    for folder in undelegated:
        (folder / "cgroup.procs").write_text("0")


def _mount(*arguments):
    subprocess.run(["mount", *arguments], check=True)


def _delegate(name):
    entries = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    undelegated.extend(Path(f"/sys/fs/cgroup/{names}{path}") for _, names, path in entries if _is_wanted(names))
    if not undelegated:
        raise LabError("the lab can delegate only cgroups of version 1")
    for folder in (each / name for each in undelegated):
        folder.mkdir()
        for path in (folder, folder / "cgroup.procs"):
            os.chown(path, UID, GID)
    atexit.register(_take_back, name)
    return [each / name for each in undelegated]


def _is_wanted(names):
    return bool(set(names.split(",")) & set(CONTROLLERS))


def _take_back(name):
    os.setresuid(0, 0, 0)
    leave_delegation()
    for folder in undelegated:
        for each, _, _ in os.walk(folder / name, topdown=False):
            with contextlib.suppress(OSError):
                os.rmdir(each)


def _drop_root():
    libc = ctypes.CDLL(None, use_errno=True)
    libc.prctl(_PR_SET_KEEPCAPS, ctypes.c_ulong(1))
    os.setgroups([])
    os.setresgid(GID, GID, GID)
    os.setresuid(UID, UID, UID)
    header, sets = (ctypes.c_uint32 * 2)(_CAPABILITIES_V3, 0), (ctypes.c_uint32 * 6)()
    libc.capget(header, sets)
    sets[0], sets[3] = sets[1], sets[4]
    if libc.capset(header, sets) != 0:
        raise LabError("the lab lost its capabilities")
