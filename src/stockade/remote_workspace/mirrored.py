"""What the copy and the sandbox's folder each had at a path when the mirror last made them the same."""

import os
import stat

from stockade.remote_workspace.listing import Entry
from stockade.workspace.state.agreed import Agreed
from stockade.workspace.tree import Tree
from stockade.workspace.versions import Version


class Mirrored:
    """It is saved after the step that it tells of. So after a crash both sides seem changed, and are compared."""

    def __init__(self, file: str, copy: Tree) -> None:
        self.copy, self._stored = copy, Agreed(file)
        self._in_copy, changed = self._stored.stamps(of_host=True), self._stored.stamps(of_host=False)
        self.inside = {path: Entry(*each, changed[path]) for path, each in self._stored.listing.items()}

    def note(self, path: str, inside: Entry | None, in_copy: os.stat_result | None = None) -> None:
        """With no `in_copy`, the copy's side stays as it was."""
        if inside is None:
            self.inside.pop(path, None)
            self._in_copy.pop(path, None)
            return self._stored.set(path, None)
        self.inside[path] = inside
        if in_copy is not None:
            self._in_copy[path] = _stamp(in_copy)
        self._stored.set(path, Version(*inside[:4]), self._in_copy[path], inside.changed)

    def is_unsent(self, path: str, in_copy: os.stat_result | None) -> bool:
        """Whether the copy has a change of the host's that the sandbox lacks."""
        return (in_copy and _stamp(in_copy)) != self._in_copy.get(path)

    def save(self) -> None:
        self._stored.save()


def _stamp(found: os.stat_result) -> int:
    """Nothing writes to a file of the copy in place."""
    if stat.S_ISDIR(found.st_mode):
        return found.st_mode
    return hash((found.st_ino, found.st_size, found.st_mtime_ns, found.st_mode))
