"""Paths within a workspace. They are relative, and its top is the empty path."""

import posixpath
import re
from collections.abc import Collection, Container, Iterable, Iterator

from stockade.model import paths as absolute
from stockade.model.errors import InvalidInput
from stockade.model.text import printable
from stockade.text import globs

_NAMED = 3  # Paths in one line.


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder and name else folder or name


def parent(path: str) -> str:
    return path.rpartition("/")[0]


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


def ancestors(path: str) -> Iterator[str]:
    """From the nearest upward, without the top."""
    while path := parent(path):
        yield path


def lies_in(path: str, folder: str) -> bool:
    """For paths relative to the workspace, whose top is empty."""
    return not folder or path == folder or path.startswith(f"{folder}/")


def first_in(path: str, folders: Container[str]) -> str | None:
    """The path itself or its nearest ancestor, if it is one of `folders`."""
    while path and path not in folders:
        path = parent(path)
    return path or None


class Globs:
    """Holds each path that one of the globs matches, and all beneath it."""

    def __init__(self, patterns: Iterable[str]) -> None:
        either = "|".join(map(globs.expression, patterns))
        self._expression = re.compile(f"(?:{either})(?:/|\\Z)", re.DOTALL) if either else None

    def __contains__(self, path: str) -> bool:
        return self._expression is not None and self._expression.match(path) is not None


def named(found: Collection[str]) -> str:
    shown = ", ".join(printable(each or ".")[:100] for each, _ in zip(found, range(_NAMED), strict=False))
    return shown + (f" and {len(found) - _NAMED:,} more" if len(found) > _NAMED else "")


def chosen_in(top: str, here: str | None, given: list[str]) -> list[str]:
    """Paths that a user has typed in the folder `here`. If that is outside the workspace, they start at its top."""
    start = here if here is not None and absolute.lies_in(here, top) else top
    found = [posixpath.normpath(posixpath.join(start, each)) for each in given]
    if outside := [each for each in found if not absolute.lies_in(each, top)]:
        raise InvalidInput(f"{printable(outside[0])} is not in the workspace {printable(top)}; name a path in it")
    return [each[len(top) + 1 :] for each in found]
