"""Mounts the `host` image for a local sandbox: this machine's programs and libraries, and none of its data."""

import contextlib
import errno
import os
import re
import stat
from collections.abc import Iterable
from pathlib import Path

from stockade.drivers.local.files import masks
from stockade.drivers.local.files.survey import survey
from stockade.drivers.local.images import host_base
from stockade.install.home import is_rootless
from stockade.linux import kernel, no_links
from stockade.model.paths import lies_in
from stockade.model.spec import SYSTEM_FOLDERS


def mount(root: Path, empty: Path, hidden: Iterable[str], covers: masks.Masks, added: Path | None = None) -> None:
    """Fill `root`, which holds the harness. `hidden` are folders to cover if they lie in a system folder. `added` is
    the layer that builds have made."""
    shown = make_system_folders(root)
    points = mounts_within(shown)
    for folder in (*shown, *filter(os.path.isdir, points)):
        if added is not None and host_base.has_folder(added, folder):
            _stack(root, folder, (str(added), folder), (folder, ""))
        else:
            _mount_view(folder, root, empty, covers, points)
    for folder in shown:
        hide_within(root, folder, hidden, covers)
    if added is not None:
        _stack(root, "/var", (str(root), "/var"), (str(added), "/var"))
    (root / "run").mkdir(exist_ok=True)


def make_system_folders(root: Path) -> list[str]:
    """Makes each as a link or as an empty folder, as the host has it. Returns the folders."""
    shown = []
    for folder in SYSTEM_FOLDERS:
        destination = os.path.realpath(folder)
        if destination != folder and any(lies_in(destination, each) for each in SYSTEM_FOLDERS):
            (root / folder[1:]).symlink_to(destination[1:])
        elif os.path.isdir(folder):
            (root / folder[1:]).mkdir(exist_ok=True)
            shown.append(folder)
    return shown


def hide_within(root: Path, folder: str, hidden: Iterable[str], covers: masks.Masks) -> None:
    with no_links.opened(str(root), folder) as mounted:
        covers.hide(mounted, _within(os.path.realpath(folder), hidden))


def _stack(root: Path, folder: str, *layers: tuple[str, str]) -> None:
    """Each layer is a trusted folder, and a path in it."""
    with contextlib.ExitStack() as stack:
        target, *lowers = (
            no_links.path_to(stack.enter_context(no_links.opened(*each))) for each in ((str(root), folder), *layers)
        )
        kernel.mount("overlay", target, kernel.SEALED, f"lowerdir={':'.join(lowers)}")


def _mount_view(folder: str, root: Path, empty: Path, covers: masks.Masks, points: list[str]) -> None:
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
        if no_links.within(folder, points) and os.fstat(target).st_dev == root.stat().st_dev:
            return _mount_entries(folder, root, empty, covers, points)
        kernel.bind(source, target, kernel.SEALED, recursive=True)  # A file system that takes no overlay.
    with no_links.opened(str(root), folder) as mounted:
        covers.disarm(mounted, survey(mounted, folder, masks.IN_ANY_FOLDER))


def _mount_entries(folder: str, root: Path, empty: Path, covers: masks.Masks, points: list[str]) -> None:
    """One by one, as for WSL's /usr/lib. That takes far less than searching the whole folder for sockets."""
    for entry in list(os.scandir(folder)) if os.access(folder, os.R_OK | os.X_OK) else ():
        place = root / entry.path[1:]
        if entry.is_symlink():
            place.symlink_to(os.readlink(entry))
        elif entry.is_dir():
            place.mkdir(exist_ok=True)
            if entry.path not in points and os.access(entry, os.X_OK):  # A mount point has its own turn.
                _mount_view(entry.path, root, empty, covers, points)
        else:
            with no_links.opened(folder, entry.name) as source:
                if stat.S_ISREG(os.fstat(source).st_mode):
                    place.touch()
                    with no_links.opened(str(place)) as target:
                        kernel.bind(source, target, kernel.SEALED)


def _within(folder: str, paths: Iterable[str]) -> list[str]:
    """The outermost of `paths` that lie strictly inside `folder`, relative to it."""
    inside = [path for path in paths if path != folder and lies_in(path, folder)]
    outermost = [path for path in inside if not any(path != each and lies_in(path, each) for each in inside)]
    return [os.path.relpath(path, folder) for path in outermost]


def mounts_within(folders: list[str]) -> list[str]:
    """File systems such as a separate /usr/local, which an overlay of /usr would leave out."""
    found = set()
    with open("/proc/self/mountinfo", errors="surrogateescape") as lines:
        for line in lines:
            point = re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), line.split(" ")[4])
            if point not in folders and any(lies_in(point, each) for each in folders):
                found.add(point)
    return sorted(found)
