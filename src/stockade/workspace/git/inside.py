"""A sandbox's repository, read and written as plain files. Whatever is malformed there counts as absent."""

import contextlib
import itertools
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping

from stockade.model import limits
from stockade.workspace import paths
from stockade.workspace.git import values
from stockade.workspace.git.values import HEAD, STASH, SYMBOLIC, value
from stockade.workspace.tree import Tree
from stockade.workspace.versions import Change, Changed, Item, Kind, Refused, Version
from stockade.workspace.writer import Writer

MARK = "stockade"  # A file that shows this to be the repository that the sandbox was given, and not a later one.

_STASH_LOG = "logs/refs/stash"
_STASH_ENTRY = re.compile(r"[0-9a-f]+ ([0-9a-f]{40,64}) [^\t\n]*\t?([^\n\0]{0,1000})")
_OBJECT_FILE = re.compile(r"[0-9a-f]{2}/[0-9a-f]{38}(?:[0-9a-f]{24})?|pack/[\w-]{1,100}\.pack")
_LFS_FILE = re.compile(r"([0-9a-f]{2})/([0-9a-f]{2})/\1\2[0-9a-f]{60}")


class InsideRepository:
    def __init__(self, copy: Tree, top: str, drafts: Tree) -> None:
        self.tree, self.folder, self._writer = copy, paths.join(top, ".git"), Writer(copy, drafts)

    def place(self, name: str) -> str:
        return paths.join(self.folder, name)

    def has(self, name: str) -> bool:
        return self.tree.look(self.place(name)) is not None

    def read(self, name: str, most: int = limits.GIT_FILE_BYTES) -> bytes:
        return self.tree.read(self.place(name), most) or b""

    def walk(self, name: str, most: int) -> Iterator[tuple[str, os.stat_result]]:
        """Paths from that folder. Raises Refused."""
        start = len(self.place(name)) + 1
        for count, (path, found) in enumerate(self.tree.walk(self.place(name))):
            if count > most or len(path) > limits.PATH_BYTES:
                raise Refused(f"its {name} has over {most:,} entries, or lies too deep")
            yield path[start:], found

    def refs(self) -> dict[str, Version]:
        """Loose ones before packed ones, as git reads them: it packs a ref before it removes the file."""
        loose = [f"refs/{path}" for path, found in self.walk("refs", limits.REFS) if 0 < found.st_size <= 1024]
        texts = {name: os.fsdecode(self.read(name, 1024)).strip() for name in (*loose, HEAD)}
        packed = (line.partition(" ") for line in os.fsdecode(self.read("packed-refs")).split("\n", 2 * limits.REFS))
        texts = {name: text for text, _, name in packed} | {name: text for name, text in texts.items() if text}
        found = {
            name: value(text)
            for name, text in texts.items()
            if (name == HEAD or values.REF.fullmatch(name))
            and (values.OBJECT_ID.fullmatch(text) or (text[:5] == SYMBOLIC and values.REF.fullmatch(text[5:])))
        }
        if found.pop("refs/stash", None):
            entries = _STASH_ENTRY.findall(os.fsdecode(self.read(_STASH_LOG, limits.SEARCHED_BYTES)))
            found |= {STASH: value("\n".join(f"{each} {text}" for each, text in entries))} if entries else {}
        return found

    def object_files(self) -> dict[str, int]:
        """With their sizes."""
        found = self.walk("objects", 10 * limits.NEW_FILES)
        return {
            path: each.st_size for path, each in found if _OBJECT_FILE.fullmatch(path) and stat.S_ISREG(each.st_mode)
        }

    def lfs_files(self) -> dict[str, int]:
        found = self.walk("lfs/objects", limits.NEW_FILES)
        return {path: each.st_size for path, each in found if _LFS_FILE.fullmatch(path) and stat.S_ISREG(each.st_mode)}

    def put(self, name: str, content: Iterable[bytes] | Version | None, modified: int | None = None) -> None:
        """Bytes make a plain file. None removes."""
        version = content if content is None or isinstance(content, Version) else Version(Kind.FILE, 0o644)
        self.put_version(name, version, () if content is None or isinstance(content, Version) else content, modified)

    def put_version(
        self, name: str, version: Version | None, content: Iterable[bytes], modified: int | None = None
    ) -> None:
        if (seen := self.tree.look(path := self.place(name))) is not None or version is not None:
            self._writer.write(Change(Item(path), None, version), seen, content, modified)

    @contextlib.contextmanager
    def locked(self, name: str, is_as_seen: Callable[[], bool]) -> Iterator[None]:
        """As git locks a file, so that none of its commands changes it meanwhile. Raises Changed."""
        folder, lock = paths.parent(path := self.place(name)), f"{paths.name_of(path)}.lock"
        held = os.dup(self.tree.folder(folder, make=True))
        try:
            try:
                os.close(os.open(lock, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=held))
            except FileExistsError:
                raise Changed(name) from None
            try:
                if not is_as_seen():
                    raise Changed(name)
                yield
            finally:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(lock, dir_fd=held)
        finally:
            os.close(held)

    def fill_refs(self, refs: Mapping[str, Version]) -> None:
        """In a new repository."""
        plain = {name: each.content for name, each in refs.items() if name.startswith("refs/")}
        plain = {name: text for name, text in plain.items() if not text.startswith(SYMBOLIC)}
        self.put("packed-refs", [os.fsencode("".join(f"{text} {name}\n" for name, text in plain.items()))])
        for name in refs.keys() - plain.keys():
            self._put_ref(name, refs[name])

    def move_ref(self, name: str, before: Version | None, after: Version | None) -> None:
        """Raises Changed, unless it still has the value `before`."""
        file = "refs/stash" if name == STASH else name

        def is_as_seen() -> bool:
            loose = "" if name == STASH else os.fsdecode(self.read(file, 1024)).strip()
            return (value(loose) if loose else self.refs().get(name)) == before

        with self.locked(file, is_as_seen):
            if after is None and (ending := os.fsencode(f" {file}\n")) in self.read("packed-refs"):
                with self.locked("packed-refs", lambda: True):
                    lines = self.read("packed-refs").splitlines(keepends=True)
                    self.put(
                        "packed-refs", [b"".join(x for x in lines if x[:1] not in b"#^" and not x.endswith(ending))]
                    )
            self._put_ref(name, after)

    def _put_ref(self, name: str, version: Version | None) -> None:
        text = version.content if version else None
        if name == STASH:
            entries = [line.partition(" ") for line in text.split("\n")] if text else []
            ids = ["0" * len(entries[0][0]), *(each[0] for each in entries)] if entries else []
            moves = zip(itertools.pairwise(ids), entries, strict=True)
            log = "".join(f"{old} {new} host <host> 1 +0000\t{each[2]}\n" for (old, new), each in moves)
            self.put(_STASH_LOG, [os.fsencode(log)] if log else None)
            name, text = "refs/stash", ids[-1] if ids else None
        self.put(name, None if text is None else [os.fsencode(f"{text}\n")])
