"""Drops a worker's privileges and its access to files, before it reads any traffic."""

import os
import signal

from stockade.install import home
from stockade.linux import kernel, no_links, user_namespace
from stockade.linux.homes import homes

_NOBODY = 65534
_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_NO_NEW_PRIVS = 1, 4, 38
_SHARED_FOLDERS = ("/tmp", "/var/tmp", "/run/user", "/dev/shm")


def become_unprivileged() -> None:
    """For a process that has one thread."""
    if home.is_rootless():
        _lose_the_users_files()
    else:
        os.setgroups([])
        os.setgid(_NOBODY)
        os.setuid(_NOBODY)
    kernel.prctl(_PR_SET_NO_NEW_PRIVS, 1)
    kernel.prctl(_PR_SET_DUMPABLE, 0)
    kernel.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _lose_the_users_files() -> None:
    """An ordinary user cannot become another. But from a user namespace of its own, a process can look into none of
    the user's others; and there it can make every file read-only, and cover the user's own."""
    private = [home.home_folder(), *homes(), *_SHARED_FOLDERS]
    user_namespace.enter_new()
    kernel.enter_private_mounts(follows_host=True)
    os.chdir("/")
    for folder in private:
        if os.path.isdir(folder):  # Else it lies in one that is covered already.
            kernel.mount("tmpfs", folder, kernel.SEALED, "size=4k")
    with no_links.opened("/") as root:
        kernel.restrict(root, kernel.READ_ONLY, recursive=True)  # /proc too, so no further namespace can be mapped.
    kernel.drop_capabilities()
