"""Sends the copy's changes into the sandbox. Each file arrives whole, and only in the place of the one last seen."""

import os
import shlex
import stat
import tarfile
import tempfile
from collections.abc import Callable, Iterable
from typing import IO

from stockade.model import limits
from stockade.model.errors import SandboxFailed
from stockade.model.text import printable
from stockade.remote_workspace import listing
from stockade.remote_workspace.listing import INCOMING, STAMP, Entry
from stockade.remote_workspace.mirrored import Mirrored
from stockade.remote_workspace.shell import Shell, word
from stockade.workspace import paths
from stockade.workspace.tree import mode_of
from stockade.workspace.versions import Kind

Found = dict[str, os.stat_result]

_STEPS_AT_ONCE = 1000
# In each step, $1 is the path, $2 the stamp that it must have, and $3 the new file. busybox cannot exchange two
# files, so `replace` keeps a link to the old one, and puts it back if it was written meanwhile.
_STEPS = f"""old={INCOMING}/old
same() {{ [ "$($0 stat -c '{STAMP}' "$1")" = "$2" ]; }}
absent() {{ [ ! -e "$1" -a ! -L "$1" ]; }}
add() {{ absent "$1" && $0 mv -nT "$3" "$1" && absent "$3"; }}
remove() {{ same "$1" "$2" && $0 mv -fT "$1" $old && {{ same $old "$2" || {{ $0 mv -nT $old "$1"; false; }}; }}; }}
replace() {{
    $0 ln -f "$1" $old && same $old "$2" && [ "$1" -ef $old ] && $0 mv -fT "$3" "$1" &&
        {{ same $old "$2" || {{ $0 mv -fT $old "$1"; false; }}; }}
}}
merge() {{ $0 mv -fT "$3" "$1" || $0 cp -af "$3/." "$1"; true; }}
drop() {{ $0 rm -f "$1" || $0 rmdir "$1"; true; }}
locked() {{ (set -C; : >"$2.lock") && {{ "$@"; status=$?; $0 rm -f "$2.lock"; return $status; }}; }}
step() {{ "$@"; printf $((!$?)); }}
"""
_PREPARE = f"umask 0; $0 rm -rf {INCOMING}; $0 mkdir {INCOMING}; echo '*' >{INCOMING}/.gitignore"
_CLEAR = f"$0 rm -rf {INCOMING}"


class Push:
    """One pass. What does not go through is left to the next pull, which finds what is in its way."""

    def __init__(self, shell: Shell, mirrored: Mirrored, scratch: str, is_apart: Callable[[str], bool]) -> None:
        self._shell, self._mirrored, self._copy = shell, mirrored, mirrored.copy
        self._scratch, self._is_apart = scratch, is_apart
        self.sent: list[str] = []

    def run(self, unsent: dict[str, os.stat_result | None]) -> None:
        known = self._mirrored.inside
        present = {path: seen for path, seen in unsent.items() if seen is not None}
        going = [path for path, seen in unsent.items() if path in known and not _can_become(known[path], seen)]
        try:
            for part in _parts(sorted(going, reverse=True)):
                self._shell.ask(_PREPARE, 0)
                for path in self._carry_out({path: self._removal(path) for path in part}):
                    self._mirrored.note(path, None)
            # A new folder arrives in one step, with all that it holds.
            arriving: dict[str, Found] = {}
            for path in sorted(present):
                if path not in known or _can_become(known[path], present[path]):
                    top = next((each for each in paths.ancestors(path) if each in arriving and each not in known), path)
                    arriving.setdefault(top, {})[path] = present[path]
            for part in _parts(sorted(arriving, key=lambda path: _order(path, present[path]))):
                self._send([(path, arriving[path]) for path in part])
        finally:
            self._mirrored.save()

    def _removal(self, path: str) -> str:
        if self._is_apart(path):
            return f"drop {word(path)}"
        if (was := self._mirrored.inside[path]).kind is Kind.FOLDER:
            return f"$0 rmdir {word(path)}"
        return f"{_lock(path)}remove {word(path)} {shlex.quote(was.stamp)}"

    def _send(self, arriving: list[tuple[str, Found]]) -> None:
        staged, steps = self._stage(arriving), {}
        for number, (top, found) in enumerate(arriving):
            was, new = self._mirrored.inside.get(top), f"{INCOMING}/{number}"
            if was is not None and was.kind is Kind.FOLDER:
                steps[top] = f"$0 chmod {mode_of(found[top]):o} {word(top)}"
            elif self._is_apart(top):
                steps[top] = f"merge {word(top)} '' {new}"
            else:
                lock = "" if stat.S_ISDIR(found[top].st_mode) else _lock(top)
                verb, stamp = ("add", "") if was is None else ("replace", was.stamp)
                steps[top] = f"{lock}{verb} {word(top)} {shlex.quote(stamp)} {new}"
        done = set(self._carry_out(steps))
        for number, (top, found) in enumerate(arriving):
            for path, seen in found.items() if top in done else ():
                if (entry := staged.get(f"{number}{path[len(top) :]}")) is not None:
                    self._mirrored.note(path, entry._replace(changed=0), seen)  # The move has changed its ctime.
                    self.sent.append(path)

    def _stage(self, arriving: list[tuple[str, Found]]) -> dict[str, Entry]:
        """Unpacks them beside the workspace's files, each under its number. Returns what has arrived there."""
        # tar keeps whole seconds, so that an edit could seem older than what was built from the file before it.
        edited = [str(at) for at, (top, _) in enumerate(arriving) if top in self._mirrored.inside and not _lock(top)]
        with tempfile.TemporaryFile(dir=self._scratch) as archive:
            self._pack(arriving, archive)
            blocks = archive.tell() // tarfile.RECORDSIZE
            archive.seek(0)
            # What is not read here would be taken for a script.
            read = f"$0 dd bs={tarfile.RECORDSIZE} count={blocks} iflag=fullblock status=none || kill -KILL $$"
            unpack = f"$0 tar -x -o -f - -C {INCOMING} 2>&1 | $0 tail -c 200; $0 cat >/dev/null || kill -KILL $$"
            said = self._shell.ask(f"{_PREPARE}; {{ {read}; }} | {{ {unpack}; }}", 200, archive)
        if said:
            self._shell.ask(_CLEAR, 0)
            cause = printable(said.decode(errors="replace").strip().rpartition(": ")[2])
            advice = "; give it more with --disk" if cause.startswith(("No space", "short write")) else ""
            raise SandboxFailed(f"the workspace's files cannot be put into the sandbox: {cause}{advice}")
        most = sum(listing.LINE_BYTES + len(os.fsencode(path)) for _, found in arriving for path in found)
        touch = f"$0 touch -ch {' '.join(edited)}; " * bool(edited)
        find = f"$0 find . -mindepth 1 -exec {listing.STAT} '{{}}' +"
        return listing.parse(self._shell.ask(f"cd {INCOMING} && {{ {touch}{find}; }}", most + limits.KIB))

    def _pack(self, arriving: list[tuple[str, Found]], to: IO[bytes]) -> None:
        with tarfile.open(fileobj=to, mode="w", format=tarfile.GNU_FORMAT) as archive:
            for number, (top, found) in enumerate(arriving):
                for path, seen in found.items():
                    member = tarfile.TarInfo(f"{number}{path[len(top) :]}")
                    member.mode, member.mtime = mode_of(seen), max(0, int(seen.st_mtime))
                    if stat.S_ISREG(seen.st_mode):
                        member.size = seen.st_size
                        with open(self._copy.open(path)[0], "rb") as file:
                            archive.addfile(member, file)
                        continue
                    member.type = tarfile.DIRTYPE if stat.S_ISDIR(seen.st_mode) else tarfile.SYMTYPE
                    if member.issym():
                        member.linkname = os.readlink(paths.name_of(path), dir_fd=self._copy.folder(paths.parent(path)))
                    archive.addfile(member)

    def _carry_out(self, steps: dict[str, str]) -> list[str]:
        """Returns the paths whose steps went through."""
        script = "\n".join([_STEPS, *(f"step {each}" for each in steps.values()), _CLEAR])
        answers = self._shell.ask(script, len(steps)).decode("latin-1")
        return [path for path, answer in zip(steps, answers, strict=False) if answer == "1"]


def _can_become(was: Entry, seen: os.stat_result | None) -> bool:
    """Without being removed first."""
    is_kind = {Kind.FILE: stat.S_ISREG, Kind.FOLDER: stat.S_ISDIR}.get(was.kind)
    return seen is not None and is_kind is not None and is_kind(seen.st_mode)


def _lock(path: str) -> str:
    """A repository's files are changed under git's own lock."""
    return "locked " if ".git" in path.split("/")[:-1] else ""


def _order(path: str, seen: os.stat_result) -> tuple[int, bool, int]:
    """Objects come before the refs that lead to them, a pack before its index, and files as they were saved."""
    stage = 0 if ".git/objects/" in path else 2 if _lock(path) else 1
    return stage, path.endswith((".idx", "/HEAD")), seen.st_mtime_ns


def _parts(whole: list[str]) -> Iterable[list[str]]:
    return (whole[at : at + _STEPS_AT_ONCE] for at in range(0, len(whole), _STEPS_AT_ONCE))
