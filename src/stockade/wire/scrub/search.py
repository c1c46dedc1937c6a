"""Find any number of byte strings in one pass, for the scrubber. Hyperscan takes about as long for 1,000 as for one."""

import weakref
from collections.abc import Iterable
from typing import Any

import hyperscan

Match = tuple[int, bytes]  # Where it starts, and which it is.

# Hyperscan bounds the length of a literal. So it looks for this much of the end, and the rest is compared here.
_SEARCHED_BYTES = 128


class Search:
    """A compiled Hyperscan database for a set of byte strings. Not thread-safe."""

    def __init__(self, needles: Iterable[bytes]) -> None:
        by_end: dict[bytes, list[bytes]] = {}
        for needle in needles:
            by_end.setdefault(needle[-_SEARCHED_BYTES:], []).append(needle)
        self._candidates = list(by_end.values())
        self._database = hyperscan.Database()
        self._database.compile(list(by_end), ids=list(range(len(by_end))), literal=True)

    def matches(self, data: bytes) -> list[Match]:
        """Every match, overlapping ones too, in no order."""
        ends: list[tuple[int, int]] = []
        self._database.scan(data, _note_end, 0, ends)
        if not ends:
            return []
        return [
            (end - len(needle), needle)
            for number, end in ends
            for needle in self._candidates[number]
            if data.endswith(needle, 0, end)
        ]


def _note_end(number: int, _start: int, end: int, _flags: int, ends: Any) -> None:
    ends.append((number, end))


_in_use: weakref.WeakValueDictionary[frozenset[bytes], Search] = weakref.WeakValueDictionary()


def search_for(needles: Iterable[bytes]) -> Search:
    """Sandboxes that share a credential share its search, which is dropped with the last of them."""
    key = frozenset(needles)
    return _in_use.get(key) or _in_use.setdefault(key, Search(key))
