"""Tells which paths have changed, from inotify. Where that cannot see all, it has everything looked at now and then."""

import contextlib
from typing import Protocol

from inotify_simple import INotify, flags

from stockade.linux import kernel, no_links

_NAMES = flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO
_EVENTS = _NAMES | flags.MODIFY | flags.CLOSE_WRITE | flags.ATTRIB | flags.ONLYDIR | flags.EXCL_UNLINK


class Watching(Protocol):
    """Whoever wants to be told of the changes in a folder."""

    def changed(self, folder: str, name: str, with_contents: bool) -> None:
        """`with_contents`: it is a folder, and what it holds may have changed too."""


class Watcher:
    def __init__(self, active: bool = True) -> None:
        self._inotify: INotify | None = None
        self._watches: dict[int, dict[Watching, str]] = {}
        self._listeners: set[Watching] = set()
        self._blind: set[Watching] = set()
        with contextlib.suppress(OSError):  # The user has too many.
            self._inotify = INotify() if active else None

    @property
    def descriptors(self) -> list[int]:
        """Readable when there is something to `deliver`."""
        return [] if self._inotify is None else [self._inotify.fileno()]

    @property
    def must_poll(self) -> bool:
        return bool(self._blind)

    def watch(self, listener: Watching, path: str, folder: int) -> None:
        if listener not in self._listeners and kernel.is_remote_file_system(folder):
            self._blind.add(listener)
        self._listeners.add(listener)
        if self._inotify is None or listener in self._blind:
            return self._blind.add(listener)
        try:
            self._watches.setdefault(self._inotify.add_watch(no_links.path_to(folder), _EVENTS), {})[listener] = path
        except OSError:  # The user has too many.
            self._blind.add(listener)

    def deliver(self) -> None:
        """Every change that was made before this call."""
        unsure = self._blind
        for watch, mask, _, name in self._inotify.read(timeout=0) if self._inotify else ():
            if mask & flags.Q_OVERFLOW:
                unsure = self._listeners
            elif mask & flags.IGNORED:
                self._watches.pop(watch, None)
            elif name:
                for listener, folder in self._watches.get(watch, {}).items():
                    listener.changed(folder, name, bool(mask & flags.ISDIR))
        for listener in unsure:
            listener.changed("", "", True)

    def close(self) -> None:
        if self._inotify is not None:
            self._inotify.close()
