"""Opens paths one component at a time, and follows no symbolic link (invariant 8).

The local driver uses it wherever root opens a path that a sandbox may have shaped.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Iterable, Iterator

_FLAGS = os.O_PATH | os.O_NOFOLLOW | os.O_CLOEXEC
_STEPS = 256  # Links can form a loop, or a chain of 80,000 names.


@contextlib.contextmanager
def opened(
    base: str, path: str = "", create_on: int | set[int] | None = None, may_end_in_link: bool = False
) -> Iterator[int]:
    """A descriptor of `path` beneath the trusted folder `base`. Makes missing folders on the devices `create_on`."""
    devices = {create_on} if isinstance(create_on, int) else create_on
    current = os.open(base, os.O_PATH | os.O_CLOEXEC)
    try:
        names = path.split("/")
        for number, name in enumerate(names, 1):
            if name in ("", "."):
                continue
            if name == "..":
                raise OSError(errno.EXDEV, "the path leaves its folder", path)
            if devices and os.fstat(current).st_dev in devices:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(name, 0o755, dir_fd=current)
            parent, current = current, os.open(name, _FLAGS, dir_fd=current)
            os.close(parent)
            if stat.S_ISLNK(os.fstat(current).st_mode) and not (may_end_in_link and number == len(names)):
                raise OSError(errno.ELOOP, "it passes through a symbolic link", path)
        yield current
    finally:
        os.close(current)


def way_to(path: str) -> tuple[list[str], str]:
    """The links that an absolute path passes, and where it leads. Only for choosing what to give to `opened`."""
    links, reached, pending = [], "/", path.split("/")
    for _ in range(_STEPS):
        if not pending:
            break
        step = os.path.normpath(os.path.join(reached, pending.pop(0)))
        try:
            destination = os.readlink(step)
        except OSError:
            reached = step
        else:
            links.append(step)
            pending[:0] = destination.split("/")
            reached = "/" if destination.startswith("/") else reached
    return links, (links or [path])[0] if pending else reached


def within(folder: str, paths: Iterable[str]) -> list[str]:
    """Those that lie strictly inside `folder`, relative to it."""
    return [path.removeprefix(f"{folder}/") for path in paths if path.startswith(f"{folder}/")]


def path_to(descriptor: int) -> str:
    """A path that leads to what the descriptor holds, for calls that take none."""
    return f"/proc/self/fd/{descriptor}"
