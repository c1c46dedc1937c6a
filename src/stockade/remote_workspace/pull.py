"""Brings a sandbox's changes into the copy, within bounds. It judges nothing: the session does, from the copy."""

import contextlib
import hashlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import IO

from stockade.model import limits
from stockade.model.quantities import format_size
from stockade.remote_workspace import fetching
from stockade.remote_workspace.listing import Entry
from stockade.remote_workspace.mirrored import Mirrored
from stockade.remote_workspace.shell import Shell, word
from stockade.workspace import paths
from stockade.workspace.session import Session
from stockade.workspace.tree import Tree, pieces
from stockade.workspace.versions import Change, Changed, Item, Kind, Version
from stockade.workspace.writer import Writer

CHANGING = "it is still changing, or cannot be read"
_TOO_DEEP = f"its path is over {limits.PATH_BYTES} bytes"
_TOO_MANY = f"the sandbox has added over {limits.MIRRORED_FILES:,} files"
_TOO_MUCH = f"the sandbox would add over {format_size(limits.MIRRORED_BYTES)}"
_ASKED_AT_ONCE = 2000
# Says 1 only if it is certain that neither a file, a folder nor a link is there.
_IS_GONE = 'gone() { [ -d "${1%/*}" -a -x "${1%/*}" -a ! -f "$1" -a ! -d "$1" -a ! -L "$1" ]; printf $((!$?)); }'


class Pull:
    """One pass, from one listing."""

    def __init__(self, shell: Shell, mirrored: Mirrored, session: Session, drafts: Tree) -> None:
        self._shell, self._mirrored, self._session = shell, mirrored, session
        self._copy, self._scratch, self._writer = mirrored.copy, drafts.top, Writer(mirrored.copy, drafts)
        self._added_files, self._added_bytes = session.run.fact("mirrored", (0, 0))
        self.left: dict[str, str] = {}  # Each path that stays in the sandbox, with the cause.
        self.has_changed_git = False

    def run(self, entries: dict[str, Entry], is_mirrored: Callable[[str], bool]) -> None:
        known = self._mirrored.inside
        differing = {path: entry for path, entry in entries.items() if known.get(path) != entry and is_mirrored(path)}
        for path, entry in list(differing.items()):
            if known.get(path) == entry._replace(changed=0):  # As it was sent.
                self._mirrored.note(path, differing.pop(path))
        try:
            self._remove([path for path in known.keys() - entries.keys() if is_mirrored(path)], entries)
            wanted = self._within_bounds(differing)
            self.left |= dict.fromkeys(wanted, CHANGING)
            for path in sorted(path for path, entry in wanted.items() if entry.kind is Kind.FOLDER):
                self._put(path, wanted[path], Version(Kind.FOLDER, wanted[path].mode | 0o700))
            for batch in fetching.batches(wanted, Kind.LINK):
                for path, target in fetching.links(self._shell, batch):
                    self._put(path, wanted[path], Version(Kind.LINK, 0, target))
            for batch in fetching.batches(wanted, Kind.FILE):
                for path, spool, offset in fetching.files(self._shell, batch, self._scratch):
                    self._put_file(path, wanted[path], spool, offset)
        finally:
            self._mirrored.save()
            self._session.run.note(mirrored=(self._added_files, self._added_bytes))

    def _remove(self, missing: list[str], entries: dict[str, Entry]) -> None:
        """A listing has gaps when a folder is closed or `stat` is killed, so the sandbox is asked about each."""
        absent = set(missing)
        tops = [path for path in missing if paths.parent(path) not in absent]
        gone = {path for path in tops if (above := entries.get(paths.parent(path))) and above.kind is not Kind.FOLDER}
        asked = [path for path in tops if path not in gone]
        for part in (asked[at : at + _ASKED_AT_ONCE] for at in range(0, len(asked), _ASKED_AT_ONCE)):
            answers = self._shell.ask("\n".join([_IS_GONE, *(f"gone {word(each)}" for each in part)]), len(part))
            gone |= {path for path, answer in zip(part, answers.decode("latin-1"), strict=False) if answer == "1"}
        self.left |= {path: CHANGING for path in tops if path not in gone}
        for path in sorted(missing, reverse=True):
            if paths.first_in(path, gone):
                self._take_out(path, self._copy.look(path))

    def _take_out(self, path: str, seen: os.stat_result | None) -> None:
        is_folder = seen is not None and stat.S_ISDIR(seen.st_mode)
        if seen is not None and not is_folder and self._mirrored.is_unsent(path, seen):
            self._session.dispute(path)
        if not (is_folder and self._copy.names(path)):  # Else the host has added something, and it is sent again.
            self._writer.write(Change(Item(path), None, None), seen) if seen else None
        self._note(path, None)

    def _within_bounds(self, differing: dict[str, Entry]) -> dict[str, Entry]:
        """The smallest first, so that it is the large ones that meet a bound."""
        files, size, wanted = self._added_files, self._added_bytes, {}
        for path, entry in sorted(differing.items(), key=lambda each: (each[1].size, each[0])):
            was = self._mirrored.inside.get(path)
            growth = entry.size - (was.size if was else 0)
            if len(os.fsencode(path)) > limits.PATH_BYTES:
                self.left[path] = _TOO_DEEP
            elif was is None and files >= limits.MIRRORED_FILES:
                self.left[path] = _TOO_MANY
            elif size + growth > limits.MIRRORED_BYTES:
                self.left[path] = _TOO_MUCH
            else:
                files, size, wanted[path] = files + (was is None), size + growth, entry
        return wanted

    def _put_file(self, path: str, entry: Entry, spool: IO[bytes], offset: int) -> None:
        def content() -> Iterator[bytes]:
            os.lseek(spool.fileno(), offset, os.SEEK_SET)
            yield from pieces(spool.fileno(), entry.size)

        digest = hashlib.sha256()
        for piece in content():
            digest.update(piece)
        self._put(path, entry, Version(Kind.FILE, entry.mode | 0o400, digest.hexdigest(), entry.size), content())

    def _put(self, path: str, entry: Entry, version: Version, content: Iterable[bytes] = ()) -> None:
        """Where the host has changed it too, the copy gets the sandbox's, and the session holds that."""
        above = self._mirrored.inside.get(folder := paths.parent(path))
        if folder and (above is None or above.kind is not Kind.FOLDER):  # So that each folder is counted.
            return
        with contextlib.suppress(Changed):
            self._make_way(folder)
            seen = self._copy.look(path)
            was_folder = seen is not None and stat.S_ISDIR(seen.st_mode)
            if self._copy.version(path, seen) == version:
                self._session.delivered(path)
            else:
                if self._mirrored.is_unsent(path, seen) and not (was_folder and version.kind is Kind.FOLDER):
                    self._session.dispute(path)
                if was_folder and version.kind is not Kind.FOLDER:
                    self._empty(path)
                if path.endswith(".git/packed-refs"):
                    self._dispute_unsent_refs(paths.parent(path))
                self._writer.write(Change(Item(path), None, version), self._copy.look(path), content, _time_of(entry))
            self._note(path, entry)
            del self.left[path]

    def _make_way(self, folder: str) -> None:
        """The host may have put a file in the place of a folder in which the sandbox has worked."""
        try:
            self._copy.folder(folder, make=True)
        except Changed:
            for path in (folder, *paths.ancestors(folder)):
                if (seen := self._copy.look(path)) is not None and not stat.S_ISDIR(seen.st_mode):
                    self._session.dispute(path)
                    self._writer.write(Change(Item(path), None, None), seen)

    def _empty(self, folder: str) -> None:
        for path, seen in reversed(list(self._copy.walk(folder))):
            self._take_out(path, seen)

    def _dispute_unsent_refs(self, repository: str) -> None:
        """Once sent, a ref of the host's would stand in front of one that the sandbox has moved and packed."""
        for path, seen in list(self._copy.walk(f"{repository}/refs")):
            if path not in self._mirrored.inside and stat.S_ISREG(seen.st_mode) and path not in self.left:
                self._take_out(path, seen)

    def _note(self, path: str, entry: Entry | None) -> None:
        was = self._mirrored.inside.get(path)
        self._added_files += (entry is not None) - (was is not None)
        self._added_bytes += (entry.size if entry else 0) - (was.size if was else 0)
        self.has_changed_git |= ".git" in path.split("/")
        self._mirrored.note(path, entry, entry and self._copy.look(path))


def _time_of(entry: Entry) -> int | None:
    with contextlib.suppress(ValueError, OverflowError):
        day, time, zone = entry.stamp.split(" ")[3:]
        return max(0, int(datetime.fromisoformat(f"{day}T{time}{zone}").timestamp() * 1e9))
    return None
