"""One side's listing, and how it learns what has changed: it looks again only where the watcher saw something."""

import abc
import errno
import os
import stat
from collections.abc import Callable, Iterable, MutableSet

from stockade.model import limits
from stockade.workspace import paths, rules
from stockade.workspace.tree import Tree, stamp_of
from stockade.workspace.versions import Changed, Version
from stockade.workspace.watch import Watcher

Found = dict[str, os.stat_result | None]

_MANY_FOLDERS = 64  # When more have changed, everything is looked at.
_FOLDER_BYTES = 128 * limits.MIB  # Of one folder's names, which are read into memory.


class Side(abc.ABC):
    def __init__(self, tree: Tree, watcher: Watcher, listing: dict[str, Version], stamps: dict[str, int]) -> None:
        self.tree, self.listing, self.stamps = tree, listing, stamps
        self._watcher = watcher
        self.closed: set[str] = set()  # Folders that cannot be listed. What they held is not taken for deleted.
        self.on_repository: Callable[[str], None] = lambda _: None  # Told of each folder that has a `.git`.
        self._dirty: dict[str, bool] = {"": True}

    @abc.abstractmethod
    def choose(self, folder: str, names: list[str]) -> list[str] | None:
        """The names to list, or None to pass the folder over."""

    @abc.abstractmethod
    def covers(self, path: str) -> bool:
        """Whether `choose` would lead to this path."""

    def changed(self, folder: str, name: str, with_contents: bool) -> None:
        if name in rules.MARKS or name == ".git":
            self._dirty[folder] = True
        path = paths.join(folder, name)
        self._dirty[path] = with_contents or self._dirty.get(path, False)

    def look_again(self, path: str, with_contents: bool = False) -> None:
        self.stamps.pop(path, None)
        self._dirty[path] = with_contents or self._dirty.get(path, False)

    def pass_over_own_writes(self, made: Iterable[str]) -> None:
        """For a tree that nobody else can have changed since it was listed. Watches the folders that were `made`."""
        dirty = dict(self._dirty)
        self._watcher.deliver()
        self._dirty = dirty
        for folder in filter(self.covers, made):
            self._watcher.watch(self, folder, self.tree.folder(folder))

    @property
    def is_dirty(self) -> bool:
        return bool(self._dirty)

    def set(self, path: str, version: Version | None, stamp: int = 0) -> None:
        if version is None:
            self.listing.pop(path, None)
        else:
            self.listing[path] = version
        if stamp:
            self.stamps[path] = stamp
        else:
            self.stamps.pop(path, None)

    def survey(self) -> Found:
        """What may differ from the listing. None stands for what has gone."""
        dirty, self._dirty = self._dirty, {}
        self.tree.forget()
        if sum(dirty.values()) > _MANY_FOLDERS or dirty.get(""):
            dirty = {"": True}
        tops = {path for path, with_contents in dirty.items() if with_contents}
        found: Found = {}
        folders: list[str] = []
        for path in dirty:
            if not path:
                folders.append(path)
            elif (
                not paths.first_in(paths.parent(path), tops)
                and ".git" not in path.split("/")[:-1]
                and self.covers(path)
            ):
                try:
                    found[path] = seen = self.tree.look(path)
                except OSError:
                    continue
                if path in tops or (seen is not None and stat.S_ISDIR(seen.st_mode)):
                    folders.append(path)
                if paths.name_of(path) == ".git" and (seen is None or stat.S_ISDIR(seen.st_mode)):
                    found[path], folders = None, [each for each in folders if each != path]
        present: set[str] = set()
        for folder in folders:
            self._scan(folder, found, present)
        if folders:
            beneath = tuple(f"{each}/" if each else "" for each in folders)
            for path in self.listing.keys() - present if "" not in self.closed else ():
                if path.startswith(beneath) and not paths.first_in(path, self.closed) and self.covers(path):
                    found[path] = None
        return found

    def _scan(self, top: str, found: Found, present: MutableSet[str]) -> None:
        self.closed -= {each for each in self.closed if paths.lies_in(each, top)}
        pending, stamps = [top], self.stamps
        while pending:
            folder = pending.pop()
            try:
                opened = self.tree.folder(folder)
                self._watcher.watch(self, folder, opened)
                if os.fstat(opened).st_size > _FOLDER_BYTES:
                    raise OSError(errno.EFBIG, "it has too many names to list")
                if (chosen := self.choose(folder, os.listdir(opened))) is None:
                    found.pop(folder, None)
                    continue
                opened, start = self.tree.folder(folder), f"{folder}/" if folder else ""
                for name in chosen:
                    try:
                        seen = os.stat(name, dir_fd=opened, follow_symlinks=False)
                    except FileNotFoundError:
                        continue
                    if stat.S_ISDIR(seen.st_mode):
                        if name == ".git":
                            continue
                        pending.append(start + name)
                    present.add(path := start + name)
                    if not (stamp := stamps.get(path)) or stamp != stamp_of(seen):
                        found[path] = seen
            except Changed:
                continue
            except OSError:
                self.closed.add(folder)
