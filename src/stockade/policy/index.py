"""A prefix index over host and path patterns, so that judging a call takes no longer under a long policy."""

import heapq
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

Anchor = tuple[str | bytes | int, ...]
"""The fixed start of a pattern. Whatever the pattern matches has an anchor that begins with it."""

T = TypeVar("T")


class Index(Generic[T]):
    """Maps each pattern's anchor, its literal prefix, to a value, and finds the few that could match."""

    def __init__(self, entries: Iterable[tuple[Anchor, T]]) -> None:
        self._entries: dict[Anchor, list[tuple[int, T]]] = {}
        for position, (anchor, value) in enumerate(entries):
            self._entries.setdefault(anchor, []).append((position, value))
        self._lengths = {len(anchor) for anchor in self._entries}

    def candidates(self, *anchors: Anchor) -> Iterator[T]:
        """The values whose anchor begins one of these, in the order in which they were given."""
        starts = {anchor[:length] for anchor in anchors for length in self._lengths}
        return (value for _, value in heapq.merge(*(self._entries.get(start, ()) for start in starts)))
