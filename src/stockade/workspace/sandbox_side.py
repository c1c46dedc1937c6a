"""Keeps the listing of a sandbox's copy, within bounds that no agent can pass."""

import contextlib
import os
import stat
import time
from collections.abc import Container

from stockade.model import limits
from stockade.model.quantities import format_size
from stockade.workspace import paths, rules
from stockade.workspace.side import Found, Side
from stockade.workspace.state.agreed import Agreed
from stockade.workspace.tree import Tree, stamp_of
from stockade.workspace.versions import Changed, Kind, Version
from stockade.workspace.watch import Watcher
from stockade.workspace.writer import is_leftover
from stockade.workspace.zones import Zone, Zones

_TOO_MANY = f"it has more new files than the {limits.NEW_FILES:,} that one sandbox can add"
_TOO_DEEP = f"it has paths of over {limits.PATH_BYTES} bytes"
_TOO_LARGE = f"it is larger than {format_size(limits.WRITTEN_FILE_BYTES)}"
_TOO_MUCH = f"the sandbox would add over {format_size(limits.WRITTEN_BYTES)} to the folder"
_UNREADABLE = "it cannot be read"
_GROWING_BYTES, _REST_NANOSECONDS = 8 * limits.MIB, 500_000_000  # Such a file is read once it has come to rest.


class SandboxSide(Side):
    def __init__(
        self, tree: Tree, lent: Tree, watcher: Watcher, agreed: Agreed, zones: Zones, repositories: Container[str]
    ) -> None:
        """`lent` holds the sandbox's versions of single lent files, once it has changed them. `repositories` are
        the tops of the host's, whose `.git` is no file like others."""
        super().__init__(tree, watcher, dict(agreed.listing), agreed.stamps(of_host=False))
        self._lent, self._agreed, self._zones = lent, agreed, zones
        self.lent_files: set[str] = set()
        self._repositories = repositories
        self.most_paths = self.room_in_bytes = 0  # Set before each round.
        self._passed_over: dict[str, str] = {}
        self._arriving = 0

    @property
    def unlisted(self) -> dict[str, str]:
        """The folders of which the listing lacks something, each with the cause."""
        return self._passed_over | dict.fromkeys(self.closed, _UNREADABLE)

    def tree_of(self, path: str) -> Tree:
        return self._lent if path in self.lent_files else self.tree

    def changed(self, folder: str, name: str, with_contents: bool) -> None:
        super().changed(folder, name, with_contents)
        zones = self._zones
        if folder in zones.in_sandbox and name not in rules.IN_A_VENV and not zones.is_known_by_name(folder):
            self.look_again(folder, with_contents=True)  # It may have become a project's folder.

    def choose(self, folder: str, names: list[str]) -> list[str] | None:
        zones = self._zones
        self._passed_over.pop(folder, None)
        zones.in_sandbox.pop(folder, None)
        if zones.of(folder) not in (None, Zone.LENT_DATA):
            return None
        if (zone := zones.recognise(self.tree, folder, names)) and not self._has_agreed_files(folder, names):
            zones.in_sandbox[folder] = zone
            return None
        if ".git" in names:
            self.on_repository(folder)
        start = f"{folder}/" if folder else ""
        names = [name for name in names if start + name not in self.lent_files and not is_leftover(name)]
        names = [name for name in names if name != ".git"] if folder in self._repositories else names
        known = [name for name in names if start + name in self.listing]
        is_too_deep = len(os.fsencode(folder)) > limits.PATH_BYTES
        if len(known) < len(names) and (is_too_deep or not self._has_room(len(names) - len(known))):
            self._passed_over[folder] = _TOO_DEEP if is_too_deep else _TOO_MANY
            return known
        return names

    def covers(self, path: str) -> bool:
        folder, name = paths.parent(path), paths.name_of(path)
        if path in self.lent_files or is_leftover(name) or (name == ".git" and folder in self._repositories):
            return False
        return self._zones.of(folder) in (None, Zone.LENT_DATA)

    def survey(self) -> Found:
        self._arriving = 0
        found = super().survey()
        for path in self.lent_files:
            if (seen := self._lent.look(path)) and (not self.stamps.get(path) or self.stamps[path] != stamp_of(seen)):
                found[path] = seen
        for folder in list(self._passed_over):
            with contextlib.suppress(OSError):
                if self.tree.look(folder) is None:
                    del self._passed_over[folder]
        return found

    def observe(self, found: Found, waits_for_rest: bool) -> None:
        """The smallest first, so that it is the large ones that meet a bound."""
        for path, seen in sorted(found.items(), key=lambda each: each[1].st_size if each[1] else -1):
            if seen is None or not stat.S_ISDIR(seen.st_mode):
                self._zones.in_sandbox.pop(path, None)
            if seen is not None and path not in self.listing and len(self.listing) >= self.most_paths:
                self._passed_over[paths.parent(path)] = _TOO_MANY
            elif seen is not None and waits_for_rest and _is_unfinished(seen, self.listing.get(path)):
                self.look_again(path)
            else:
                try:
                    version = seen and self._version(path, seen)
                except Changed:
                    self.look_again(path)
                    continue
                is_file = seen is not None and stat.S_ISREG(seen.st_mode)
                self.set(path, version, stamp_of(seen) if seen is not None and is_file else 0)

    def _version(self, path: str, seen: os.stat_result) -> Version | None:
        if stat.S_ISREG(seen.st_mode):
            growth = seen.st_size - (was.size if (was := self._agreed.listing.get(path)) else 0)
            if seen.st_size > limits.WRITTEN_FILE_BYTES:
                return _unread(_TOO_LARGE, seen)
            if growth > max(0, self.room_in_bytes):
                return _unread(_TOO_MUCH, seen)
            self.room_in_bytes -= max(0, growth)
        try:
            return self.tree_of(path).version(path, seen)
        except OSError:
            return _unread(_UNREADABLE, seen)

    def _has_room(self, count: int) -> bool:
        if len(self.listing) + self._arriving + count > self.most_paths:
            return False
        self._arriving += count
        return True

    def _has_agreed_files(self, folder: str, names: list[str]) -> bool:
        """Then it is one of the project's folders, whatever has been put in it since."""
        if folder not in self._agreed.listing or self._zones.is_known_by_name(folder):
            return False
        versions = (self._agreed.listing.get(f"{folder}/{name}") for name in names if name != "pyvenv.cfg")
        return any(each is not None and each.kind is Kind.FILE for each in versions)


def _unread(reason: str, seen: os.stat_result) -> Version:
    return Version(Kind.UNREAD, seen.st_mode & 0o777, f"{reason}\0{seen.st_ino} {seen.st_mtime_ns}", seen.st_size)


def _is_unfinished(seen: os.stat_result, listed: Version | None) -> bool:
    """It has only just changed, and is large or has been emptied, which is how a save in place begins."""
    is_emptied = seen.st_size == 0 and stat.S_ISREG(seen.st_mode) and listed is not None and listed.size > 0
    is_recent = 0 <= time.time_ns() - seen.st_ctime_ns < _REST_NANOSECONDS
    return is_recent and (is_emptied or seen.st_size > _GROWING_BYTES)
