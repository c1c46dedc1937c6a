"""The one way in which a file of the host's changes: checked, kept in the journal, and only then written."""

import errno
import os
from collections.abc import Callable, Iterable
from typing import NamedTuple

from stockade.workspace.state.journal import Journal
from stockade.workspace.tree import Tree
from stockade.workspace.versions import Change, Changed, Item, Refused, Version
from stockade.workspace.writer import Writer

_BATCH = 500  # Changes that share one flush of the journal.

Failure = Changed | Refused


class Wanted(NamedTuple):
    """A change to make on the host. `after` is None for a deletion."""

    item: Item
    after: Version | None
    is_expected: Callable[[os.stat_result | None], bool]  # Of what the host has there now.
    content: Iterable[bytes] = ()  # Not read before its turn.
    modified: int | None = None


def write_back(tree: Tree, journal: Journal, wanted: list[Wanted]) -> dict[Item, Failure]:
    """In the order given. Returns those that were not made."""
    failures: dict[Item, Failure] = {}
    for start in range(0, len(wanted), _BATCH):
        ready = []
        for each in wanted[start : start + _BATCH]:
            try:
                if not each.is_expected(seen := tree.look(each.item.name)):
                    raise Changed(each.item.name)
                before = journal.keep(tree, each.item, seen)
                if seen is not None and before is None:
                    raise Refused("the host has a socket, a pipe or a device there")
                ready.append((each, Change(each.item, before, each.after), seen))
            except (Changed, Refused, OSError) as error:
                failures[each.item] = failure_of(error)
        journal.record([change for _, change, _ in ready])
        tree.forget()
        for each, change, seen in ready:
            try:
                Writer(tree).write(change, seen, each.content, each.modified)
            except (Changed, Refused, OSError) as error:
                failures[each.item] = failure_of(error)
        journal.retract([change for _, change, _ in ready if change.item in failures])
    return failures


class NotEmpty(Refused):
    """A folder stays, since the host has something in it that the sandbox does not see."""


def failure_of(error: Failure | OSError) -> Failure:
    if not isinstance(error, OSError):
        return error
    if error.errno == errno.ENOTEMPTY:
        return NotEmpty("the host's folder holds files that the sandbox does not see")
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Refused("the host's disk is full")
    return Refused(f"it cannot be written: {(error.strerror or 'it failed').lower()}")
