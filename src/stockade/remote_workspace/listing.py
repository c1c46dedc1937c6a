"""Lists a sandbox's folder, and parses the answer, of which nothing is trusted."""

import hashlib
import os
import re
import shlex
import stat
import zlib
from collections.abc import Iterable
from typing import NamedTuple

from stockade.model import limits
from stockade.model.spec import WORKSPACE
from stockade.model.workspace_layout import COLLECTED
from stockade.remote_workspace.shell import Broken, Shell
from stockade.workspace.versions import Kind

INCOMING = ".stockade-incoming"  # In the sandbox's folder, while files are on their way in.
STAMP = "%f %s %i %y"  # Mode, size, inode and time, for `stat -c`.
STAT = f"$0 stat -c '{STAMP}|%z|%n//'"  # No path has two slashes in a row.
LINE_BYTES = 160  # Without the path.

_LINE = re.compile(rb"(([0-9a-f]{1,8}) (\d{1,19}) (\d{1,20}) [-+:. \d]{1,50})\|([-+:. \d]{1,50})\|\./([^\0]+)")
_ODD_NAME = re.compile(rb"(?:\A|/)(?:\.{0,2}|[^/]{256,})(?:/|\Z)")
_KINDS = {stat.S_IFREG: Kind.FILE, stat.S_IFDIR: Kind.FOLDER, stat.S_IFLNK: Kind.LINK}


class Entry(NamedTuple):
    """What the sandbox says that it has at a path. Of a folder, only the mode counts."""

    kind: Kind
    mode: int
    stamp: str = ""
    size: int = 0
    changed: int = 0  # Stands for its ctime, which tells of a write even if the file's time is set back.

    @property
    def inode(self) -> str:
        return self.stamp.split(" ")[2]


class Lister:
    def __init__(self, mounted: Iterable[str]) -> None:
        self.entries: dict[str, Entry] = {}
        self.is_cut_short = False
        self.left_out = {INCOMING, *mounted}
        self.shallow: set[str] = set()  # Folders of which only the first level is listed.
        self._digest = ""
        self._noted: str | None = None

    def refresh(self, shell: Shell) -> bool:
        """Returns whether the listing has changed. If it has not, only its checksum crosses the network."""
        most = limits.MIRRORED_LISTING_BYTES
        packed = shell.ask(f"{self._is_same()} || {self._find()} | $0 gzip -1", most + limits.MIB)
        if not packed:
            if not self._digest:
                raise Broken("the sandbox's folder cannot be listed")
            return False
        try:
            text = zlib.decompressobj(wbits=31).decompress(packed, most)
        except zlib.error:
            raise Broken("the sandbox's folder cannot be listed") from None
        self._digest, self.is_cut_short = hashlib.md5(text, usedforsecurity=False).hexdigest(), len(text) >= most
        self.entries = parse(text)
        return True

    def note_collected(self, shell: Shell, is_all: bool) -> None:
        """For the server, whose timers wait while the sandbox has changes that are nowhere else."""
        script = f"cd {WORKSPACE} && {self._is_same()} || echo differs" if is_all else "echo differs"
        if script != self._noted:
            shell.ask(f"printf %s {shlex.quote(script)} >{COLLECTED}.new && $0 mv -fT {COLLECTED}.new {COLLECTED}", 0)
            self._noted = script

    def _is_same(self) -> str:
        return f'[ "$({self._find()} | $0 md5sum)" = "{self._digest}  -" ]' if self._digest else "false"

    def _find(self) -> str:
        unseen = " -o ".join(f"-path {_pattern(each)}" for each in sorted(self.left_out))
        shallow = "".join(f" -path {_pattern(each)}'/*' -prune -o" for each in sorted(self.shallow))
        return (
            f"$0 find . -mindepth 1 '(' {unseen} ')' -prune -o '('{shallow} -name '*' ')' -exec {STAT} '{{}}' +"
            f" | $0 head -c {limits.MIRRORED_LISTING_BYTES}"
        )


def parse(text: bytes) -> dict[str, Entry]:
    """Without sockets, pipes and devices, which never cross, and without whatever is malformed."""
    entries = {}
    for found in (_LINE.fullmatch(text, *span) for span in _lines(text)):
        if found and (kind := _KINDS.get((mode := int(found[2], 16)) & 0o170000)) and not _ODD_NAME.search(found[6]):
            entries[os.fsdecode(found[6])] = (
                Entry(kind, mode & 0o777)
                if kind is Kind.FOLDER
                else Entry(kind, mode & 0o777, found[1].decode(), int(found[3]), zlib.crc32(found[5]) + 1)
            )
    return entries


def _lines(text: bytes) -> Iterable[tuple[int, int]]:
    start = 0
    while (end := text.find(b"//\n", start)) >= 0:
        yield start, end
        start = end + 3


def _pattern(path: str) -> str:
    return shlex.quote("./" + re.sub(r"[][*?\\]", r"\\\g<0>", path))
