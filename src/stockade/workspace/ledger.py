"""What a session has written back and what it holds: for the run's state, the audit trail and the user."""

import stat
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from stockade.model import limits
from stockade.workspace import paths
from stockade.workspace.state.run import Held, Run
from stockade.workspace.tree import Tree, mode_of
from stockade.workspace.versions import Changed, Item, Kind, Version, is_folder

_HASHED_BYTES = 16 * limits.MIB


class Event(NamedTuple):
    """For the audit trail."""

    action: str  # write, hold, apply, discard or undo.
    paths: list[str]
    reason: str | None = None


class Ledger:
    def __init__(self, run: Run) -> None:
        self._run = run
        self.held = run.held()
        self.events: list[Event] = []
        self.mark = 0  # Counts up, so that a command can ask what has happened since it began.
        self.deleted: set[Item] = set()  # What the host had of its own, and no longer has.
        self._added: set[Item] = set()
        self._written: dict[Item, int] = {}
        self._held_since: dict[Item, int] = {}

    def wrote(self, items: Iterable[Item], deleted: Iterable[Item] = (), added: Iterable[Item] = ()) -> None:
        """`deleted` and `added` are among `items`."""
        self.mark += 1
        if written := dict.fromkeys(items, self.mark):
            self._added.update(each for each in added if each not in self._written)
            self.deleted.difference_update(written)
            self.deleted.update(each for each in deleted if each not in self._added)
            self._written |= written
            self.events.append(Event("write", list(dict.fromkeys(each.path for each in written))))

    def hold(
        self,
        repository: str | None,
        changes: Mapping[str, tuple[Version | None, str]],
        on_host: Callable[[str], Version | None],
    ) -> None:
        """All that is now held of the files, or of one repository: each with the sandbox's version and a reason."""
        gone = [item for item in self.held if item.repository == repository and item.name not in changes]
        fresh = []
        for name, (after, reason) in changes.items():
            known = self.held.get(item := Item(name, repository))
            if known is None or (known.after, known.reason) != (after, reason):
                fresh.append(Held(item, on_host(name), after, reason))
        if not (gone or fresh):
            return
        self._run.drop_held(gone)
        self._run.hold(fresh)
        for item in gone:
            del self.held[item]
        self.mark += 1
        by_reason: dict[str, list[str]] = {}
        for each in without_plain_folders(fresh):
            by_reason.setdefault(each.reason, []).append(each.item.path)
        self.events += [Event("hold", list(dict.fromkeys(found)), reason) for reason, found in by_reason.items()]
        self.held |= {each.item: each for each in fresh}
        self._held_since |= dict.fromkeys((each.item for each in fresh), self.mark)

    def take_settled(self) -> list[Held]:
        """What the user has applied or discarded meanwhile."""
        settled = list(self._run.held(settled=True).values())
        for each in settled:
            self.held.pop(each.item, None)
        return settled

    def since(self, mark: int) -> tuple[list[Item], list[str]]:
        """What was written, and the paths of what came to be held and still is."""
        held = [each for item, each in self.held.items() if self._held_since.get(item, 0) > mark]
        written = [item for item, at in self._written.items() if at > mark]
        return written, sorted({each.item.path for each in without_plain_folders(held)})


def without_plain_folders(held: list[Held]) -> list[Held]:
    """A folder that comes or goes with the held files in it needs no line of its own."""
    holding = {folder for each in held for folder in paths.ancestors(each.item.path)}
    return [
        each
        for each in held
        if each.item.path not in holding or not all(one is None or is_folder(one) for one in (each.before, each.after))
    ]


def fingerprint(tree: Tree, path: str) -> Version | None:
    """Enough of what the host has there to tell later whether it has changed."""
    try:
        if (found := tree.look(path)) and stat.S_ISREG(found.st_mode) and found.st_size > _HASHED_BYTES:
            return Version(Kind.UNREAD, mode_of(found), f"{found.st_ino} {found.st_mtime_ns}", found.st_size)
        return tree.version(path, found)
    except (Changed, OSError):
        return Version(Kind.UNREAD)
