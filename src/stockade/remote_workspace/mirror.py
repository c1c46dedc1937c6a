"""Keeps a session's copy and the folder of one start of a sandbox the same, in both directions."""

import contextlib
import os
import stat
from collections import Counter
from collections.abc import Collection

from stockade.model import limits
from stockade.model.quantities import format_size
from stockade.model.workspace_layout import FILES
from stockade.remote_workspace import apart
from stockade.remote_workspace.listing import Lister
from stockade.remote_workspace.mirrored import Mirrored
from stockade.remote_workspace.pull import CHANGING, Pull
from stockade.remote_workspace.push import Push
from stockade.remote_workspace.shell import Shell
from stockade.workspace import paths
from stockade.workspace.session import Session
from stockade.workspace.tree import Tree
from stockade.workspace.versions import Changed
from stockade.workspace.watch import Watcher

_PASSES = 4  # Of one pull.
_TRIES = 3  # To send a path. Further ones are made only when someone waits.
_TOO_LONG = f"its listing is over {format_size(limits.MIRRORED_LISTING_BYTES)}"
_OPEN_ALL = (
    "$0 chmod u+rx /workspace; $0 find . -xdev -type d ! -perm -500 -exec $0 chmod u+rx '{}' ';' "
    "-o -type f ! -perm -400 -exec $0 chmod u+r '{}' ';'"
)


class Mirror(contextlib.ExitStack):
    def __init__(self, session: Session, started: int, mounted: Collection[str]) -> None:
        """`mounted` are the paths in the sandbox's folder that are no part of the workspace."""
        super().__init__()
        self.started, self._session, run = started, session, session.run
        self._copy, self._drafts = (
            self.enter_context(contextlib.closing(Tree(f"{run.copy}/{each}"))) for each in (FILES, "drafts")
        )
        if run.fact("started") != started:  # The sandbox's folder is empty.
            with contextlib.suppress(FileNotFoundError):
                os.unlink(f"{run.place}/mirrored")
            run.note(started=started, mirrored=(0, 0))
        self._mirrored, self._lister = Mirrored(f"{run.place}/mirrored", self._copy), Lister(mounted)
        self._watcher = self.enter_context(contextlib.closing(Watcher()))
        self._dirty = {"": True}
        self._failures: Counter[str] = Counter()
        self._apart: set[str] = set()
        self._is_behind = True
        self.left: dict[str, str] = {}  # Each path whose change is in the sandbox alone, with the cause.

    def changed(self, folder: str, name: str, with_contents: bool) -> None:
        path = paths.join(folder, name)
        self._dirty[path] = with_contents or self._dirty.get(path, False)

    def fetch(self, shell: Shell, is_thorough: bool, also: Collection[str] = ()) -> bool:
        """Returns whether the sandbox's folder had changed. `also`: folders of dependencies that are wanted."""
        lister, has_changed = self._lister, False
        lister.shallow = set() if also else lister.shallow

        def is_mirrored(path: str) -> bool:
            is_apart = paths.first_in(path, self._apart) and not paths.first_in(path, also)
            return not (is_apart or paths.first_in(path, lister.left_out))

        for _ in range(_PASSES):
            if not (lister.refresh(shell) or self._is_behind or also or (is_thorough and self.left)):
                break
            has_changed = self._is_behind = True
            self._apart = apart.folders_apart(lister.entries, self._mirrored.inside, self._session.zones)
            was_shallow = lister.shallow
            lister.shallow = set() if also else apart.worth_leaving_unlisted(lister.entries, self._apart)
            if not was_shallow <= self._apart:
                continue
            self._copy.forget()
            (pull := Pull(shell, self._mirrored, self._session, self._drafts)).run(lister.entries, is_mirrored)
            self.left, self._is_behind = pull.left | ({"": _TOO_LONG} if lister.is_cut_short else {}), False
            # A listing takes time, so it may have a ref without its objects.
            is_unsteady = pull.has_changed_git or (is_thorough and CHANGING in self.left.values())
            if not is_unsteady and was_shallow == lister.shallow:
                break
        lister.note_collected(shell, is_all=not (self.left or self._is_behind))
        return has_changed

    def open_all(self, shell: Shell) -> None:
        """Before the last pull: what the agent has made unreadable would end with the sandbox."""
        shell.ask(_OPEN_ALL, 0)

    def send(self, shell: Shell, is_thorough: bool) -> None:
        found = self._look_at_copy()
        for path in [each for each, count in self._failures.items() if is_thorough or count < _TRIES]:
            found.setdefault(path, self._copy.look(path))
        unsent = {
            path: seen
            for path, seen in found.items()
            if self._mirrored.is_unsent(path, seen) and not paths.first_in(path, self._lister.left_out)
        }
        push = Push(shell, self._mirrored, self._drafts.top, self._is_apart)
        try:
            push.run(unsent)
        finally:
            for path in push.sent:
                self._session.delivered(path)
            for path, seen in found.items():
                if path in unsent and self._mirrored.is_unsent(path, seen):
                    self._failures[path] += 1
                else:
                    self._failures.pop(path, None)

    def _is_apart(self, path: str) -> bool:
        return bool(paths.first_in(path, self._apart) or self._session.zones.of(path))

    def _look_at_copy(self) -> dict[str, os.stat_result | None]:
        """At what may have changed. None stands for what has gone."""
        self._watcher.deliver()
        self._copy.forget()
        dirty, self._dirty = self._dirty, {}
        found = {path: self._copy.look(path) for path in dirty if path}
        pending = [path for path, with_contents in dirty.items() if with_contents]
        if beneath := tuple(f"{each}/" if each else "" for each in pending):
            found = dict.fromkeys(path for path in self._mirrored.inside if path.startswith(beneath)) | found
        while pending:
            with contextlib.suppress(Changed):
                self._watcher.watch(self, folder := pending.pop(), self._copy.folder(folder))
                for path in [paths.join(folder, name) for name in self._copy.names(folder)]:
                    found[path] = seen = self._copy.look(path)
                    pending += [path] if seen is not None and stat.S_ISDIR(seen.st_mode) else []
        return found
