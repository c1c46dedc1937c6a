"""Keeps the two indexes of a repository in step. The sandbox's entries come back one by one; the host's is sent whole,
with its times, so that `git status` inside need read no file."""

import contextlib
import os
from collections.abc import Callable

from stockade.workspace.git import index, values
from stockade.workspace.git.host import HostRepository
from stockade.workspace.git.inside import InsideRepository
from stockade.workspace.git.objects import Objects
from stockade.workspace.git.values import INDEX, value
from stockade.workspace.versions import Change, Item, Version


class IndexSync:
    def __init__(
        self,
        top: str,
        host: HostRepository,
        inside: InsideRepository,
        objects: Objects,
        agreed_file: str,
        is_unseen: Callable[[str], bool] | None,
    ) -> None:
        """`is_unseen` tells the tracked paths that the sandbox does not have as they are."""
        self._top, self._host, self._inside, self._objects = top, host, inside, objects
        self._agreed_file, self._is_unseen = agreed_file, is_unseen
        self._earlier_file = f"{agreed_file}.earlier"  # From before the host's was sent.
        self._id_bytes = 32 if host.format == "sha256" else 20
        self._agreed = self._seen = b""  # The last index of the sandbox's that held nothing new, and the latest.
        self._entries: dict[str, str] | None = None
        self._host_stamp: list[int] | None = None
        self._settled: dict[str, Version | None] = {}
        with contextlib.suppress(FileNotFoundError), open(agreed_file, "rb") as file:
            self._agreed = file.read()

    def fill(self, sends_objects: bool) -> None:
        self._host_stamp = self._host.index_stamp()
        entries = self._host.index_entries() if sends_objects or self._is_unseen else {}
        self._put(entries, _blobs(entries) if sends_objects else set())

    def settle(self, name: str, version: Version | None) -> None:
        self._settled[name] = version
        self._host_stamp = None

    def staged(self) -> dict[str, Change]:
        """What the sandbox has changed, and the host has not. Where both have, the host's entry wins."""
        self._seen = self._inside.read("index")
        if not self._seen or self._seen == self._agreed:
            self._seen = self._agreed if self._inside.has("index") or not self._agreed else b""
            return {}
        was, now = self._agreed_entries(), index.entries_of(self._seen, self._id_bytes)
        changed = {path for path, _ in was.items() ^ now.items()}
        outside, found = self._host.index_entries() if changed else {}, {}
        for path in changed:
            before, after = (None if (entry := each.get(path)) is None else value(entry) for each in (was, now))
            if outside.get(path) == was.get(path) and self._settled.get(INDEX + path, 0) != after:
                found[INDEX + path] = Change(Item(INDEX + path, self._top), before, after)
            elif outside.get(path) != now.get(path):
                self._host_stamp = None
        return found

    def send(self) -> None:
        """Once all that `staged` gave has been written back. Raises Changed."""
        if self._seen and self._seen != self._agreed:
            self._agree(self._seen)
        self._settled.clear()
        if (stamp := self._host.index_stamp()) == self._host_stamp:
            return
        if (entries := self._host.index_entries()) != self._agreed_entries() or not self._seen:
            with self._inside.locked("index", lambda: self._inside.read("index") == self._seen):
                self._put(entries, self._host.existing(_blobs(entries) - _blobs(self._agreed_entries())))
        self._host_stamp = stamp

    def _put(self, entries: dict[str, str], blobs: set[str]) -> None:
        unseen = filter(self._is_unseen, entries) if self._is_unseen else ()
        data, modified = self._host.index_for_sandbox(
            [each for each in unseen if "\n" not in entries[each]], self._objects.place
        )
        self._objects.send(self._inside, blobs, ())
        self._inside.put("index", [data] if data else None, modified)
        with contextlib.suppress(FileNotFoundError, FileExistsError):
            os.link(self._agreed_file, self._earlier_file)
        self._agree(data)

    def dispute(self) -> None:
        """A remote sandbox has written its index before it got the host's, so it is compared with the one it had."""
        with contextlib.suppress(FileNotFoundError), open(self._earlier_file, "rb") as file:
            self._agree(file.read())
        self._host_stamp = None
        self.delivered()

    def delivered(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._earlier_file)

    def _agree(self, data: bytes) -> None:
        with open(f"{self._agreed_file}.draft", "wb") as file:
            file.write(data)
        os.rename(file.name, self._agreed_file)
        self._agreed = self._seen = data
        self._entries = None

    def _agreed_entries(self) -> dict[str, str]:
        if self._entries is None:
            self._entries = index.entries_of(self._agreed, self._id_bytes)
        return self._entries


def _blobs(entries: dict[str, str]) -> set[str]:
    return {each for entry in entries.values() for each in values.objects_of(INDEX, value(entry))}
