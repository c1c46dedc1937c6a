"""Invariant 3 of the workspace: what the host had is kept before it is replaced, so that `undo` can bring it back."""

import contextlib
import hashlib
import os
import stat
from collections.abc import Iterable, Iterator

from stockade.linux import kernel
from stockade.model import limits
from stockade.model.quantities import format_size
from stockade.workspace.state.folder import FolderState
from stockade.workspace.state.run import Entry, Run
from stockade.workspace.tree import Tree, mode_of, pieces
from stockade.workspace.versions import Change, Item, Kind, Refused, Version

_FEW = 32  # Files to flush one by one. For more, flushing the whole file system is quicker.


class Journal:
    """Use it with the folder's lock held. What the sandbox itself wrote earlier is replaced without being kept."""

    def __init__(self, folder: FolderState, run: Run, is_bounded: bool = True) -> None:
        """A change that the user asks for by name is not bounded, but by the disk."""
        self._folder, self._run, self._is_bounded = folder, run, is_bounded
        os.makedirs(f"{run.place}/kept", exist_ok=True)
        self.kept = Tree(f"{run.place}/kept")
        self._unflushed: list[str] = []
        self._state: tuple[int, int, int] | None = None
        self._series, self._last_id, self._room = 0, 0, 0
        self.latest: dict[Item, tuple[int, Entry]] = {}
        self._previous: dict[Item, tuple[int, Entry] | None] = {}
        self.grown = self.added = 0  # Bytes and paths, by which the folder is larger for this series.

    @property
    def is_undone(self) -> bool:
        return bool(self._run.fact("is_undone"))

    def resume(self, series: int | None = None) -> None:
        """Takes up the run's entries, which another process may have added to."""
        run = self._run
        state = (run.fact("series", 0) if series is None else series, run.last_entry_id(), run.fact("edits", 0))
        if state != self._state:
            self._state, (self._series, self._last_id, _) = state, state
            entries = run.entries(self._series)
            self.latest = {each.item: (number, each) for number, each in entries.items()}
            self.grown = self.added = 0
            for each in entries.values():
                self._count(each.before, each.after)
        self._room, self._ends_undo = 0, series is None

    def keep(self, tree: Tree, item: Item, found: os.stat_result | None) -> Version | None:
        """What stands at the path, with its content now in the journal. Raises Changed, Refused or OSError."""
        if found is None or not stat.S_ISREG(found.st_mode):
            return tree.version(item.name, found) if found else None
        own = known[1].after if (known := self.latest.get(item)) and self._ends_undo and not self.is_undone else None
        if own and own.size == found.st_size and tree.version(item.name, found) == own:
            return own
        self.reserve(found.st_size)
        file, _ = tree.open(item.name)
        try:
            return self.store(pieces(file, found.st_size), mode_of(found))
        finally:
            os.close(file)

    def reserve(self, size: int) -> None:
        """Raises Refused."""
        if self._is_bounded and size > self._room:
            self._room = self._folder.make_room(size, self._run)
            if size > self._room:
                bound = format_size(limits.JOURNAL_BYTES)
                raise Refused(f"the host's version is too large to keep for undo: the journal holds {bound}")
        self._room -= size
        self._run.note(kept_bytes=self._run.kept_bytes + size)

    def store(self, content: Iterable[bytes], mode: int) -> Version:
        digest, size, draft = hashlib.sha256(), 0, f"{self.kept.top}/draft"
        try:
            with open(draft, "wb") as file:
                for piece in content:
                    digest.update(piece)
                    size += file.write(piece)
            os.rename(draft, f"{self.kept.top}/{digest.hexdigest()}")
        except BaseException:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(draft)
            raise
        self._unflushed.append(digest.hexdigest())
        return Version(Kind.FILE, mode, digest.hexdigest(), size)

    def content(self, version: Version) -> Iterator[bytes]:
        return self.kept.content(version.content, version)

    def record(self, changes: list[Change]) -> None:
        """Before they are made."""
        if not changes:
            return
        if self._ends_undo and self.is_undone:  # The sandbox works on, so there is nothing to redo.
            self._run.note(series=self._series + 1, is_undone=False)
            self.resume()
        self._flush()
        entries: dict[int, Entry | None] = {}
        self._previous = {}
        for item, before, after in changes:
            self._previous[item] = known = self.latest.get(item)
            if known is not None and known[1].after == before:
                number, entry = known[0], Entry(item, known[1].before, after, before)
            else:
                self._last_id += 1
                number, entry = self._last_id, Entry(item, before, after, before)
            self.latest[item], entries[number] = (number, entry), entry
            self._count(before, after)
        self._store(entries, durably=any(each.before is not None for each in changes))

    def retract(self, changes: list[Change]) -> None:
        """Those of the last `record` that could not be made."""
        entries: dict[int, Entry | None] = {}
        for item, before, after in changes:
            entries[self.latest.pop(item)[0]] = None
            if (known := self._previous[item]) is not None:
                self.latest[item], entries[known[0]] = known, known[1]
            self._count(after, before)
        if entries:
            self._store(entries, durably=False)

    def _store(self, entries: dict[int, Entry | None], durably: bool) -> None:
        self._state = None  # If this fails, what we remember is not what is stored.
        self._run.note(edits=(edits := self._run.fact("edits", 0) + 1))
        self._run.store_entries(self._series, entries, durably)
        self._state = self._series, self._run.last_entry_id(), edits

    def _count(self, before: Version | None, after: Version | None) -> None:
        self.grown += (after.size if after else 0) - (before.size if before else 0)
        self.added += (after is not None) - (before is not None)

    def _flush(self) -> None:
        if len(self._unflushed) > _FEW:
            kernel.sync_file_system(self.kept.folder(""))
        elif self._unflushed:
            for name in self._unflushed:
                with open(self.kept.open(name)[0], "rb") as file:
                    os.fsync(file.fileno())
            os.fsync(self.kept.folder(""))
        self._unflushed.clear()
