"""The parts of a workspace that are not kept in step file by file: installed code, caches, and what is lent."""

import os
import re
from collections.abc import Callable, Iterable
from enum import Enum, auto

from stockade.workspace import paths, rules
from stockade.workspace.settings import Settings
from stockade.workspace.tree import Tree


class Zone(Enum):
    DEPENDENCIES = auto()  # The host's files are sent. The sandbox's stay on its side.
    CACHE = auto()  # Nothing crosses.
    LENT_DEPENDENCIES = auto()  # The sandbox sees the host's through an overlay. Its own stay on its side.
    LENT_DATA = auto()  # The same, but its changes are written back. It may be a single file.


class Zones:
    def __init__(
        self,
        settings: Settings,
    ) -> None:
        self._written_back = paths.Globs(settings.write_back)
        self._tracked: set[str] = set()  # What git tracked at the start, with the folders above it.
        self.lent: dict[str, Zone] = {}
        self.on_host: dict[str, Zone] = {}
        self.in_sandbox: dict[str, Zone] = {}
        self.mount_points = _mount_points(settings.folder)

    def of(self, path: str) -> Zone | None:
        """That of the nearest folder which is one, the path itself included."""
        while path:
            if zone := self.lent.get(path) or self.on_host.get(path) or self.in_sandbox.get(path):
                return zone
            path = paths.parent(path)
        return None

    def track(self, files: Iterable[str]) -> None:
        for path in files:
            while path and path not in self._tracked:
                self._tracked.add(path)
                path = path.rpartition("/")[0]

    @property
    def has_tracked(self) -> bool:
        return bool(self._tracked)

    def is_tracked(self, path: str) -> bool:
        return path in self._tracked

    def is_known_by_name(self, folder: str) -> bool:
        name = paths.name_of(folder)
        return rules.is_cache(name, lambda _: True) or rules.is_dependency_folder(name, (), lambda _: False)

    def recognise(self, tree: Tree, folder: str, contents: list[str]) -> Zone | None:
        """What a folder is, by its name and by what it holds. What git tracks is the project's own."""
        return self.recognise_among(folder, contents, lambda path: tree.look(path) is not None)

    def recognise_among(self, folder: str, contents: list[str], exists: Callable[[str], bool]) -> Zone | None:
        def has_sibling(mark: str) -> bool:
            return exists(paths.join(paths.parent(folder), mark))

        if rules.is_cache(name := paths.name_of(folder), has_sibling):
            zone = Zone.CACHE
        elif rules.is_dependency_folder(name, contents, has_sibling):
            zone = Zone.DEPENDENCIES
        else:
            return None
        return None if not folder or folder in self._written_back or folder in self._tracked else zone


def _mount_points(folder: str) -> set[str]:
    """Beneath the folder. The sandbox sees each as empty."""
    with open("/proc/self/mountinfo", "rb") as lines:
        escaped = [line.split(b" ")[4] for line in lines]
    points = (os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), each)) for each in escaped)
    return {each.removeprefix(f"{folder}/") for each in points if each.startswith(f"{folder}/")}
