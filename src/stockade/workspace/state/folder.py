"""The state of one host folder:

runs/ID/          one sandbox's: run.db, kept/ (contents by digest), git/ (objects), and copy/ while it has one
spare/VIEW-ID/    a copy that no sandbox uses
"""

import contextlib
import fcntl
import hashlib
import json
import os
import subprocess
import time
from collections.abc import Iterator

from stockade.model import limits
from stockade.workspace.settings import Settings
from stockade.workspace.state.run import Run


class FolderState:
    def __init__(self, place: str) -> None:
        self.place = place
        for name in ("runs", "spare"):
            os.makedirs(f"{place}/{name}", 0o700, exist_ok=True)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """One process at a time writes to the host's folder."""
        with open(f"{self.place}/lock", "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def run(self, run_id: str) -> Run:
        return Run(f"{self.place}/runs/{run_id}")

    def run_ids(self) -> list[str]:
        """The latest first."""
        found = []
        for name in os.listdir(f"{self.place}/runs"):
            with contextlib.suppress(FileNotFoundError):
                found.append((os.stat(f"{self.place}/runs/{name}/settings.json").st_mtime_ns, name))
        return [name for _, name in sorted(found, reverse=True)]

    def begin(self, run_id: str, settings: Settings) -> Run:
        """With a spare copy, if there is one that was allowed to see the same secrets."""
        os.makedirs(place := f"{self.place}/runs/{run_id}", exist_ok=True)
        spares = [each for each in os.scandir(f"{self.place}/spare") if each.name.startswith(_view(settings))]
        for spare in sorted(spares, key=lambda each: each.name, reverse=True):
            with contextlib.suppress(OSError):  # It has just been pruned.
                os.rename(spare.path, f"{place}/copy")
                break
        os.makedirs(f"{place}/copy", exist_ok=True)
        with open(f"{place}/settings.draft", "w") as file:
            json.dump(settings._asdict(), file)
        os.rename(file.name, f"{place}/settings.json")
        return Run(place)

    def give_back_copy(self, run: Run) -> str:
        os.rename(run.copy, spare := f"{self.place}/spare/{_view(run.settings)}-{time.time_ns()}")
        os.utime(spare)
        return spare

    def make_room(self, needed: int, for_run: Run) -> int:
        """Forgets old runs until the journal has that much room, if it can. Returns the room that it has."""
        used, removable = for_run.kept_bytes, []
        for run_id in self.run_ids():
            if run_id != for_run.id:
                with contextlib.closing(self.run(run_id)) as run:
                    used += run.kept_bytes
                    if run.is_released and run.kept_bytes and not run.held():
                        removable.append((run.place, run.kept_bytes))
        if used - sum(size for _, size in removable) + needed <= limits.JOURNAL_BYTES:
            while used + needed > limits.JOURNAL_BYTES:
                place, size = removable.pop()
                remove_tree(place)
                used -= size
        return limits.JOURNAL_BYTES - used


def remove_tree(path: str) -> None:
    """Of any depth and with any modes, following no link. Nothing may be running in it."""
    if os.path.lexists(path):
        opening = ["-type", "d", "!", "-perm", "-700", "-exec", "chmod", "u+rwx", "{}", ";"]
        for expression in [["-delete"], opening, ["-delete"]]:
            subprocess.run(["find", path, "-xdev", *expression], stderr=subprocess.DEVNULL, check=False)
            if not os.path.lexists(path):
                return


def _view(settings: Settings) -> str:
    seen = [sorted(settings.reveal), sorted(settings.hidden), sorted(settings.write_back), settings.lends]
    return hashlib.sha256(json.dumps(seen).encode()).hexdigest()[:12]
