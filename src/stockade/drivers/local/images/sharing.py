"""Makes a new image share the files of the layers that it has in common with stored ones, for the local image store.

Each image stays a whole folder, and shared files are hard links. So a sandbox mounts one layer however many its image
has, and the file system frees a file with the last image that holds it. A file is shared only after its bytes have
been compared: what an image says about its layers only chooses where to look.
"""

import contextlib
import json
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from stockade.linux import no_links
from stockade.model import limits

_RELATIVES = 4  # Those with most layers in common. One alone may have replaced files of the base.
_READING = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_CLOEXEC


def share(files: Path, config: bytes, stored: Iterable[Path]) -> None:
    """`files` is not in use yet. Each of `stored` is an image's place, which may be deleted meanwhile."""
    if not (relatives := _relatives(config, stored)):
        return
    taken: set[int] = set()  # Two files of one image must not become one.
    for paths in _names_by_file(files):
        with contextlib.ExitStack() as stack:
            for relative in relatives:
                try:
                    own, other = (_in_folder(stack, each, paths[0]) for each in (files, relative))
                    if (inode := os.lstat(other).st_ino) in taken or not _are_equal(own, other):
                        continue
                    os.link(other, spare := files.with_name("link"), follow_symlinks=False)
                except OSError:  # It has no such file, or that has all the links that a file can have.
                    continue
                taken.add(inode)
                _replace(files, paths, spare)
                break


def _relatives(config: bytes, stored: Iterable[Path]) -> list[Path]:
    own, found = _layers(config), []
    for place in stored:
        with contextlib.suppress(FileNotFoundError):
            if common := len(own & _layers((place / "config.json").read_bytes())):
                found.append((common, place / "files"))
    return [files for _, files in sorted(found, reverse=True)[:_RELATIVES]]


def _layers(config: bytes) -> set[str]:
    return set((json.loads(config).get("rootfs") or {}).get("diff_ids") or ())


def _names_by_file(files: Path) -> Iterator[list[str]]:
    """For each regular file, its paths."""
    names: dict[int, list[str]] = {}
    pending = [""]
    while pending:
        folder = pending.pop()
        with no_links.opened(str(files), folder) as opened, os.scandir(no_links.path_to(opened)) as entries:
            for entry in entries:
                if entry.is_file(follow_symlinks=False):
                    names.setdefault(entry.inode(), []).append(f"{folder}/{entry.name}")
                elif entry.is_dir(follow_symlinks=False) and folder.count("/") < limits.IMAGE_DEPTH:
                    pending.append(f"{folder}/{entry.name}")
    return map(sorted, names.values())


def _in_folder(stack: contextlib.ExitStack, image: Path, path: str) -> str:
    """A path to the same name that passes none of the image's links."""
    folder, _, name = path.rpartition("/")
    return f"{no_links.path_to(stack.enter_context(no_links.opened(str(image), folder)))}/{name}"


def _are_equal(first: str, second: str) -> bool:
    if _attributes(first) != _attributes(second):
        return False
    with open(os.open(first, _READING), "rb") as one, open(os.open(second, _READING), "rb") as other:
        while (piece := one.read(limits.MIB)) == other.read(limits.MIB):
            if not piece:
                return True
    return False


def _attributes(path: str) -> tuple[object, ...]:
    found = os.lstat(path)
    names = os.listxattr(path, follow_symlinks=False) if stat.S_ISREG(found.st_mode) else ()
    extended = {name: os.getxattr(path, name, follow_symlinks=False) for name in names}
    return found.st_mode, found.st_uid, found.st_gid, found.st_size, found.st_mtime_ns, extended


def _replace(files: Path, paths: list[str], spare: Path) -> None:
    for path in paths:
        with contextlib.ExitStack() as stack:
            before = os.stat(folder := os.path.dirname(name := _in_folder(stack, files, path)))
            os.unlink(name)
            os.link(spare, name, follow_symlinks=False)
            os.utime(folder, ns=(before.st_atime_ns, before.st_mtime_ns))  # fontconfig's caches go by these.
    spare.unlink()
