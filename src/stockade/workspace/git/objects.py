"""Moves git objects between a sandbox and the host. A sandbox's reach the host only as a pack that git has checked.

sandbox's files ──▶ raw/ ──pack, index strictly──▶ checked/ ──when a ref is written──▶ the host's objects

`checked` also keeps what an undo would need, so that the host's `git gc` cannot take that away.
"""

import contextlib
import os
import tempfile
from collections.abc import Collection, Iterable, Iterator
from typing import IO

from stockade.model import limits
from stockade.model.quantities import format_size
from stockade.workspace.git.host import HostRepository
from stockade.workspace.git.inside import InsideRepository
from stockade.workspace.git.program import Git
from stockade.workspace.tree import pieces
from stockade.workspace.versions import Change, Changed, Item, Kind, Refused, Version
from stockade.workspace.writer import Writer

_PACK_HEAD, _UNPACKED_OBJECTS = 12, 100  # Fewer are stored one by one, as git does after a fetch.
_TOO_MUCH = f"the sandbox has added over {format_size(limits.GIT_OBJECT_BYTES)} of objects"


class Objects:
    def __init__(self, host: HostRepository, place: str) -> None:
        self._host, self.place = host, place
        self._raw, self._checked = f"{place}/raw", f"{place}/checked"
        for folder, borrowed in ((self._raw, [self._checked, host.objects]), (self._checked, [host.objects])):
            os.makedirs(f"{folder}/pack", exist_ok=True)
            os.makedirs(f"{folder}/info", exist_ok=True)
            with open(f"{folder}/info/alternates", "wb") as file:
                file.write(os.fsencode("".join(f"{each}\n" for each in borrowed)))
        self.checked = host.git.with_variables(GIT_OBJECT_DIRECTORY=self._checked)
        self._unchecked = host.git.with_variables(GIT_OBJECT_DIRECTORY=self._raw)
        self._taken: set[str] = set()
        self._room = limits.GIT_OBJECT_BYTES

    def check(self, inside: InsideRepository, wanted: Collection[str], known: Collection[str]) -> None:
        """Afterwards `checked` has all that `wanted` leads to. The host has all that `known` does. Raises Refused."""
        self._take(inside)
        with self._pack(self._unchecked, wanted, known) as pack:
            if pack is not None:
                self.checked("index-pack", "--strict", "--stdin", given=pack)
        self.checked.text("rev-list", "--objects", "--quiet", "--stdin", given=_revisions(wanted, known))

    def deliver(self, wanted: Collection[str], known: Collection[str]) -> None:
        with self._pack(self.checked, wanted, known) as pack:
            if pack is not None and _count(pack) < _UNPACKED_OBJECTS:
                self._host.git("unpack-objects", "-q", given=pack)
            elif pack is not None:
                self._host.git("index-pack", "--stdin", given=pack)
        self._host.git.text("rev-list", "--objects", "--quiet", "--stdin", given=_revisions(wanted, known))

    def preserve(self, leaving: Collection[str], staying: Collection[str]) -> int:
        """Keeps the host's objects that only `leaving` leads to. Returns their size."""
        with self._pack(self._host.git, leaving, staying, only_own=False) as pack:
            if pack is None:
                return 0
            self.checked("index-pack", "--stdin", given=pack)
            return os.fstat(pack.fileno()).st_size

    def send(self, inside: InsideRepository, wanted: Collection[str], known: Collection[str]) -> None:
        """Gives the sandbox the host's objects that it lacks."""
        if not wanted:
            return
        with tempfile.TemporaryDirectory(dir=self.place) as folder:
            # git writes a pack in its folder of objects and then renames it, so that must be on this file system.
            options = ("--revs", "--non-empty", "--missing=allow-any", "-q", "--delta-base-offset")
            self.checked.text("pack-objects", *options, f"{folder}/pack", given=_revisions(wanted, known))
            for name in sorted(os.listdir(folder), reverse=True):  # The index last, which makes the pack count.
                with open(f"{folder}/{name}", "rb") as file:
                    inside.put(f"objects/pack/{name}", pieces(file.fileno(), os.fstat(file.fileno()).st_size))
                self._taken.add(f"pack/{name}")

    def deliver_lfs(self, inside: InsideRepository) -> None:
        """Each is named by its SHA-256, which is checked as it is written."""
        host = self._host.shared_files
        for name, size in inside.lfs_files().items():
            if host.look(path := f"lfs/objects/{name}") is None:
                self._spend(size)
                version = Version(Kind.FILE, 0o644, os.path.basename(name), size)
                with contextlib.suppress(Changed):
                    Writer(host).write(
                        Change(Item(path), None, version), None, inside.tree.content(inside.place(path), version)
                    )

    def _take(self, inside: InsideRepository) -> None:
        """git gets copies that the agent cannot change, and makes its own index of each pack."""
        for name, size in inside.object_files().items():
            if name in self._taken:
                continue
            self._spend(size)
            try:
                source, _ = inside.tree.open(inside.place(f"objects/{name}"))
            except Changed:  # It has just been packed, and the next round finds the pack.
                continue
            os.makedirs(os.path.dirname(place := f"{self._raw}/{name}"), exist_ok=True)
            with open(source, "rb"), open(f"{self._raw}/draft", "w+b") as draft:
                draft.writelines(pieces(source, size))
                draft.seek(0)
                if name.startswith("pack/"):
                    with contextlib.suppress(Refused):  # Then what needs it is found to be incomplete.
                        self._unchecked("index-pack", "--stdin", given=draft)
                else:
                    os.rename(draft.name, place)
            self._taken.add(name)

    def _spend(self, size: int) -> None:
        if size > self._room:
            raise Refused(_TOO_MUCH)
        self._room -= size

    @contextlib.contextmanager
    def _pack(
        self, git: Git, wanted: Collection[str], known: Collection[str], only_own: bool = True
    ) -> Iterator[IO[bytes] | None]:
        """None for one with no object."""
        with tempfile.TemporaryFile(dir=self.place, buffering=0) as pack:
            if wanted:
                options = ("--revs", "--stdout", "-q", "--delta-base-offset", *["--local"] * only_own)
                git("pack-objects", *options, given=_revisions(wanted, known).encode(), to=pack)
            pack.seek(0)
            yield pack if wanted and _count(pack) else None


def _revisions(wanted: Iterable[str], known: Iterable[str]) -> str:
    return "".join([*(f"{each}\n" for each in wanted), *(f"^{each}\n" for each in known)])


def _count(pack: IO[bytes]) -> int:
    return int.from_bytes(os.pread(pack.fileno(), _PACK_HEAD, 0)[8:])
