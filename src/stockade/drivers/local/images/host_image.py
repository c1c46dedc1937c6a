"""Mounts the `host` image for a local sandbox: this machine's programs and libraries, and none of its data."""

import errno
import os
import re
from collections.abc import Iterable
from pathlib import Path

from stockade.drivers.local.files import masks
from stockade.drivers.local.files.survey import survey
from stockade.install.home import is_rootless
from stockade.linux import kernel, no_links

SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/opt")


def mount(root: Path, empty: Path, hidden: Iterable[str], covers: masks.Masks) -> None:
    """Fill `root`, which holds the harness. `hidden` are folders to cover if they lie in a system folder."""
    shown = []
    for folder in SYSTEM_FOLDERS:
        destination = os.path.realpath(folder)
        if destination != folder and any(no_links.lies_in(destination, each) for each in SYSTEM_FOLDERS):
            (root / folder[1:]).symlink_to(destination[1:])
        elif os.path.isdir(folder):
            (root / folder[1:]).mkdir(exist_ok=True)
            shown.append(folder)
    for folder in (*shown, *_mounts_within(shown)):
        _mount_view(folder, root, empty, covers)
    for folder in shown:
        with no_links.opened(str(root), folder) as mounted:
            covers.hide(mounted, _within(os.path.realpath(folder), hidden))
    (root / "run").mkdir(exist_ok=True)


def _mount_view(folder: str, root: Path, empty: Path, covers: masks.Masks) -> None:
    """Through overlayfs, where a socket or pipe is another inode than the host's, and so leads nowhere."""
    with (
        no_links.opened(folder) as source,
        no_links.opened(str(empty)) as nothing,
        no_links.opened(str(root), folder) as target,
    ):
        layers = f"lowerdir={no_links.path_to(source)}:{no_links.path_to(nothing)}"
        try:
            return kernel.mount("overlay", no_links.path_to(target), kernel.SEALED, layers)
        except OSError as error:
            if not is_rootless() or error.errno not in (errno.EINVAL, errno.EPERM):
                raise
        # An ordinary user may not look beneath a mount, which an overlay of its parent would do.
        kernel.bind(source, target, kernel.SEALED, recursive=True)
    with no_links.opened(str(root), folder) as mounted:
        covers.disarm(mounted, survey(mounted, folder, masks.IN_ANY_FOLDER))


def _within(folder: str, paths: Iterable[str]) -> list[str]:
    """The outermost of `paths` that lie strictly inside `folder`, relative to it."""
    inside = [path for path in paths if path != folder and no_links.lies_in(path, folder)]
    outermost = [path for path in inside if not any(path != each and no_links.lies_in(path, each) for each in inside)]
    return [os.path.relpath(path, folder) for path in outermost]


def _mounts_within(folders: list[str]) -> list[str]:
    """File systems such as a separate /usr/local, which an overlay of /usr would leave out."""
    found = set()
    with open("/proc/self/mountinfo", errors="surrogateescape") as lines:
        for line in lines:
            point = re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), line.split(" ")[4])
            if point not in folders and any(no_links.lies_in(point, each) for each in folders) and os.path.isdir(point):
                found.add(point)
    return sorted(found)
