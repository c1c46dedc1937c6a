"""Overlay layers that all local sandboxes share, since making them would slow every start. Each is made again once
something that it was made from has changed.

layers/HASH/NAME/files          a layer, which never changes
layers/HASH/NAME/sources.json   what it was made from; written last
"""

import collections
import contextlib
import hashlib
import json
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from stockade.drivers.local.files import trees
from stockade.model.version import VERSION

Stamps = dict[str, int]  # By the host's path.

_SOURCES, _NOTE = "sources.json", "layers"  # The note is in a sandbox's folder.


class _Layer(NamedTuple):
    folder: Path
    inputs: str
    stamps: Stamps


class SharedLayers:
    """For the threads that build root folders."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._locks = collections.defaultdict[str, threading.Lock](threading.Lock)
        self._latest: dict[str, _Layer | None] = {}
        # Layers are not synced to the disk, so none is trusted after a boot.
        self._era = VERSION + Path("/proc/sys/kernel/random/boot_id").read_text()

    def get(self, sandbox: Path, key: str, fill: Callable[[Path], Stamps], inputs: str = "") -> Path:
        """`fill` returns a stamp of each file and folder that it has read. `inputs` is all else that it depends on."""
        place, inputs = self._home / "layers" / _digest(key), _digest(self._era + inputs)
        with self._locks[key]:
            layer = self._latest.get(key) or _stored(place)
            if layer is None or layer.inputs != inputs or not _is_current(layer.stamps):
                self._latest[key] = None
                self._remove_unused(place)
                (folder := place / os.urandom(8).hex()).joinpath("files").mkdir(parents=True)
                layer = _Layer(folder, inputs, fill(folder / "files"))
                (folder / _SOURCES).write_text(json.dumps(layer[1:]))
            self._latest[key] = layer
            with (sandbox / _NOTE).open("a") as note:
                note.write(f"{layer.folder.name}\n")
        return layer.folder / "files"

    def are_current(self, sandbox: Path) -> bool:
        """Whether a new sandbox would get the same layers as this one has."""
        latest = {each.folder.name: each for each in list(self._latest.values()) if each}
        return all(
            name in latest and _is_current(latest[name].stamps) for name in (sandbox / _NOTE).read_text().split()
        )

    def release(self, sandbox: Path) -> None:
        (sandbox / _NOTE).unlink(missing_ok=True)

    def _remove_unused(self, place: Path) -> None:
        used = set()
        for note in self._home.glob(f"sandboxes/*/{_NOTE}"):
            with contextlib.suppress(FileNotFoundError):
                used.update(note.read_text().split())
        for folder in list(place.glob("*")):
            (folder / _SOURCES).unlink(missing_ok=True)
            if folder.name not in used:
                trees.remove(folder)


def stamp(found: os.stat_result) -> int:
    return found.st_ctime_ns + found.st_ino


def _is_current(stamps: Stamps) -> bool:
    try:
        return all(stamp(os.lstat(path)) == earlier for path, earlier in stamps.items())
    except OSError:
        return False


def _stored(place: Path) -> _Layer | None:
    for sources in place.glob(f"*/{_SOURCES}"):
        with contextlib.suppress(ValueError):  # Cut short by a crash.
            return _Layer(sources.parent, *json.loads(sources.read_bytes()))
    return None


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:24]
