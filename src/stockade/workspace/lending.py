"""Chooses what is too large to copy, so that a driver lends it through an overlay, and covers the secrets in it."""

import contextlib
import hashlib
import os
import stat
from collections.abc import Callable

from stockade.model import limits
from stockade.workspace import paths, rules
from stockade.workspace.inbound import Inbound
from stockade.workspace.secrets import masking, table
from stockade.workspace.tree import Tree, mode_of
from stockade.workspace.versions import Changed

# What stands in the copy beneath a lent file. It is a placeholder, so it is held if it is moved and shows.
STUB = masking.MARK + b"0" * 16


def is_large(tree: Tree, folder: str, is_dependencies: bool) -> bool:
    """Stops counting as soon as it knows. Data in which it meets a repository counts as small: that is source."""
    size = files = 0
    pending = [folder]
    while pending:
        with contextlib.suppress(Changed, OSError):
            opened = tree.folder(current := pending.pop())
            if ".git" in (names := os.listdir(opened)) and not is_dependencies:
                return False
            for name in names:
                found = os.stat(name, dir_fd=opened, follow_symlinks=False)
                size, files = size + found.st_size, files + 1
                if size >= limits.LENT_BYTES or files >= limits.LENT_FILES:
                    return True
                if stat.S_ISDIR(found.st_mode) and not rules.is_cache(name, names.__contains__):
                    pending.append(f"{current}/{name}")
    return False


def cover(tree: Tree, folder: str, inbound: Inbound, covers: str | None) -> str:
    """Fills the layer `covers`, which lies in front of `folder`. Secret files are known by name here, and only
    those are read. Returns a fingerprint of the folder, which changes when something is installed or removed."""
    fingerprint, pending, caches = hashlib.sha256(), [folder], set[str]()
    if covers is not None:
        os.makedirs(covers, exist_ok=True)

    def make_folders_above(path: str) -> None:
        for above in reversed([each for each in paths.ancestors(path) if len(each) > len(folder)]):
            with contextlib.suppress(FileExistsError):  # The overlay shows this layer's mode.
                os.mkdir(made := f"{covers}/{above[len(folder) :]}")
                os.chmod(made, mode_of(found) | 0o700 if (found := tree.look(above)) else 0o755)

    def put(path: str, data: bytes | None = None, mode: int | None = None) -> None:
        """With no data, a whiteout."""
        if covers is None:
            return
        make_folders_above(path)
        place = f"{covers}/{path[len(folder) :]}"
        with contextlib.suppress(FileExistsError):
            if data is None:
                return os.mknod(place, stat.S_IFCHR)
            with open(os.open(place, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode or 0o600), "wb") as file:
                file.write(data)

    while pending:
        try:
            with os.scandir(tree.folder(current := pending.pop())) as entries:
                listed = sorted((each.name, each.inode(), each.is_dir(follow_symlinks=False)) for each in entries)
            # A sandbox may not set that bit, so `chmod` and `cp -a`, which keep it, would fail on such a folder.
            if covers is not None and os.fstat(tree.folder(current)).st_mode & stat.S_ISGID:
                make_folders_above(paths.join(current, "any"))
        except Changed:
            continue
        except OSError:  # What cannot be searched is not shown.
            if current == folder:
                raise
            put(current)
            continue
        for name, inode, is_folder in listed:
            path = paths.join(current, name)
            is_cache = current in caches or name in rules.CACHES or name == ".cache"
            if not is_cache:
                fingerprint.update(os.fsencode(f"{path}\0{inode}\0"))
            if is_folder and not inbound.is_hidden(path):
                pending.append(path)
                caches.update([path] if is_cache else ())
            elif inbound.is_hidden(path):
                put(path)
            elif inbound.format_of(path) is not None:
                _cover_file(path, folder, inbound, put)
    for name in table.USUAL_NAMES:
        if tree.look(path := paths.join(folder, name)) is None and path not in inbound.revealed:
            put(path)
    return fingerprint.hexdigest()


def _cover_file(path: str, folder: str, inbound: Inbound, put: Callable[..., None]) -> None:
    try:
        if (target := inbound.follow(path)) is None or not paths.lies_in(target, folder):
            return
        shown = inbound.read(target, may_be_a_copy=False)
    except Changed:
        return
    except OSError:
        return put(path)
    if shown is None:
        put(target)
    elif shown.data is not None and inbound.format_of(target) is not table.Format.IF_SHAPED:
        put(target, shown.data, mode_of(shown.found))  # Also with no secret today: the host may add one.
