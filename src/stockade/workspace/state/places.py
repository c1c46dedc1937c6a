"""Finds each folder's state under STOCKADE_HOME, and removes what is old. For whoever starts host sides.

folders/HASH/about.json     the folder and its owner
folders/HASH/sandboxes/ID   a file with that sandbox's name
folders/HASH/state/         the owner's, so root takes nothing in it on trust
"""

import contextlib
import glob
import hashlib
import json
import os
import shutil
import time
from pathlib import Path
from typing import NamedTuple

from stockade.linux import no_links
from stockade.model import limits
from stockade.model.errors import NotFound
from stockade.model.paths import lies_in
from stockade.model.text import printable, quoted
from stockade.workspace.state.folder import remove_tree
from stockade.workspace.state.run import RELEASED


class Place(NamedTuple):
    """Where a host folder's state lies, and who owns the folder."""

    path: str
    folder: str
    uid: int
    gid: int

    @property
    def state(self) -> str:
        return f"{self.path}/state"


class Places:
    def __init__(self, top: str) -> None:
        self._top = top

    def add(self, folder: str, sandbox_id: str, name: str) -> Place:
        """As root, the state is given to the folder's owner."""
        found = os.stat(folder)
        uid, gid = (found.st_uid, found.st_gid) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
        key = hashlib.sha256(os.fsencode(f"{uid} {folder}")).hexdigest()[:24]
        place = Place(f"{self._top}/{key}", folder, uid, gid)
        os.makedirs(f"{place.path}/sandboxes", 0o755, exist_ok=True)
        os.makedirs(place.state, 0o700, exist_ok=True)
        if os.geteuid() == 0:
            os.chown(place.state, uid, gid)
        Path(draft := f"{place.path}/about.{sandbox_id}").write_text(json.dumps(place[1:]))
        os.rename(draft, f"{place.path}/about.json")
        Path(place.path, "sandboxes", sandbox_id).write_text(name)
        return place

    def of_sandbox(self, sandbox_id: str) -> Place | None:
        return next((place for place, run_id, _ in self._runs(glob.escape(sandbox_id))), None)

    def find(self, folder: str | None, sandbox: str | None) -> Place:
        """That of the nearest workspace in which `folder` lies; or, failing that, the named sandbox's."""
        runs = [(place, run_id, name) for place, run_id, name in self._runs("*") if sandbox in (None, run_id, name)]
        around = [place for place, _, _ in runs if folder is not None and lies_in(folder, place.folder)]
        if around or (runs and sandbox is not None):
            return max(around, key=lambda each: len(each.folder)) if around else runs[0][0]
        if sandbox is not None:
            raise NotFound(f"no sandbox {quoted(sandbox)} has had a workspace lately; see `stockade workspace log`")
        raise NotFound(f"no sandbox has worked on {printable(folder or '')} lately; go to its folder, or add --sandbox")

    def all(self) -> list[Place]:
        return list(dict.fromkeys(place for place, _, _ in self._runs("*")))

    def latest(self) -> dict[Place, tuple[str, str]]:
        """Each one's latest sandbox, by id and name."""
        found: dict[Place, tuple[str, str]] = {}
        for place, run_id, name in self._runs("*"):
            found.setdefault(place, (run_id, name))
        return found

    def forget(self, folder: str) -> None:
        for place in self.all():
            if place.folder == folder:
                remove_tree(place.path)

    def unreleased(self) -> list[tuple[Place, str]]:
        runs = ((place, run_id, f"{place.state}/runs/{run_id}") for place, run_id, _ in self._runs("*"))
        return [(p, run_id) for p, run_id, at in runs if os.path.isdir(at) and not os.path.exists(f"{at}/{RELEASED}")]

    def spares_must_go(self) -> bool:
        """The disk is nearly full, and there are some."""
        try:
            disk = shutil.disk_usage(self._top)
        except OSError:  # No folder has been a workspace yet.
            return False
        is_short = disk.free < min(limits.SPARE_COPIES_ROOM, disk.total // limits.SPARE_COPIES_ROOM_SHARE)
        return is_short and any(glob.iglob(f"{glob.escape(self._top)}/*/state/spare/*"))

    def prune(self) -> None:
        """Old runs, and spare copies that are old, too many, of a folder that has gone, or on a nearly full disk."""
        oldest, spares = time.time() - limits.JOURNAL_SECONDS, []
        for place, run_id, _ in self._runs("*"):
            with contextlib.suppress(OSError):
                if os.lstat(f"{place.state}/runs/{run_id}/{RELEASED}").st_mtime < oldest:
                    _remove(place, "runs", run_id)
            with contextlib.suppress(OSError):
                noted = f"{place.path}/sandboxes/{run_id}"
                if os.stat(noted).st_mtime < oldest and not os.path.lexists(f"{place.state}/runs/{run_id}"):
                    os.unlink(noted)
        for about in glob.glob(f"{glob.escape(self._top)}/*/about.json"):
            with contextlib.suppress(OSError), os.scandir(f"{(place := _read(about)).state}/spare") as entries:
                is_there = os.path.isdir(place.folder)
                spares += [(each.stat(follow_symlinks=False).st_mtime * is_there, place, each.name) for each in entries]
        most = 0 if self.spares_must_go() else limits.SPARE_COPIES
        for count, (used, place, name) in enumerate(sorted(spares, reverse=True)):
            if used < oldest or count >= most:
                with contextlib.suppress(OSError):
                    _remove(place, "spare", name)

    def _runs(self, pattern: str) -> list[tuple[Place, str, str]]:
        """The latest first, each with its id and its sandbox's name."""
        found, places = [], dict[Path, Place]()
        for file in map(Path, glob.glob(f"{glob.escape(self._top)}/*/sandboxes/{pattern}")):
            with contextlib.suppress(FileNotFoundError):
                place = places[file.parent] = places.get(file.parent) or _read(f"{file.parent.parent}/about.json")
                found.append((file.stat().st_mtime_ns, place, file.name, file.read_text()))
        return [each[1:] for each in sorted(found, reverse=True)]


def _read(about: str) -> Place:
    return Place(os.path.dirname(about), *json.loads(Path(about).read_text()))


def _remove(place: Place, folder: str, name: str) -> None:
    """It leaves the owner's reach first, in one step, so that no sandbox can start with half of it."""
    remove_tree(going := f"{place.path}/going")
    with no_links.opened(place.state, folder) as opened:
        os.rename(name, going, src_dir_fd=opened)
    remove_tree(going)
