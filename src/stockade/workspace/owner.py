"""Invariant 4 of the workspace: started by root, the host side becomes the folder's owner, for good."""

import os
import pwd
from pathlib import PurePath

from stockade.linux import kernel, no_links

_PR_SET_NO_NEW_PRIVS = 38


def become(uid: int, gid: int, needed: list[str]) -> None:
    """The `needed` folders stay at their paths, even below one that the owner may not enter, such as /root."""
    if os.geteuid() == 0 and uid != 0:
        try:
            user = pwd.getpwuid(uid)
            gid, home, groups = user.pw_gid, user.pw_dir, [gid, *os.getgrouplist(user.pw_name, user.pw_gid)]
        except KeyError:
            home, groups = "/nonexistent", []
        os.setgroups(groups)
        os.setgid(gid)
        _keep_reachable(uid, needed)
        os.setuid(uid)
        for name in [each for each in os.environ if each.startswith(("XDG_", "GIT_"))]:
            del os.environ[name]
        os.environ["HOME"] = home
    kernel.prctl(_PR_SET_NO_NEW_PRIVS, 1)


def _keep_reachable(uid: int, needed: list[str]) -> None:
    """In mounts of its own, an empty folder covers the closed one, and holds only the way to what is needed."""
    os.seteuid(uid)
    closed = {
        path: next(
            (
                str(each)
                for each in reversed(PurePath(path).parents)
                if not os.access(each, os.X_OK, effective_ids=True)
            ),
            None,
        )
        for path in needed
    }
    os.seteuid(0)
    kernel.enter_private_mounts(follows_host=True)
    sources = {path: os.open(path, os.O_PATH) for path, cover in closed.items() if cover}
    for cover in {each for each in closed.values() if each}:
        kernel.mount("tmpfs", cover, kernel.NO_SUID | kernel.NO_DEV, "size=64k,mode=755")
    for path, source in sources.items():
        os.makedirs(path, 0o755, exist_ok=True)
        with no_links.opened(path) as target:
            kernel.bind(source, target, 0, recursive=True)
        os.close(source)
