"""Judges a sandbox's changes to its repository. A reason means that the change is held."""

import contextlib
import hashlib
import os
import re
import stat
from collections.abc import Collection, Iterable, Iterator

from stockade.model import limits
from stockade.model.text import printable
from stockade.workspace import paths
from stockade.workspace.git import config, values
from stockade.workspace.git.host import HostRepository
from stockade.workspace.git.objects import Objects
from stockade.workspace.git.values import CONFIG, HEAD, INDEX, STASH
from stockade.workspace.outbound import REVIEW, Outbound
from stockade.workspace.settings import Settings
from stockade.workspace.tree import Tree
from stockade.workspace.versions import Changed, Kind, Version

_ORDINARY_REFS = ("refs/heads/", "refs/tags/", "refs/remotes/", "refs/notes/")
# With these, going on with a rebase or a cherry-pick would run a program or write what nobody has judged.
_STEERING = re.compile(r"rebase-apply.*|rebase-merge/(strategy|gpg_sign_opt|autostash)")
_RUNS = re.compile(rb"^\s*(x|exec|strategy|gpg-sign)[\s=]", re.MULTILINE | re.IGNORECASE)
_LINK, _SUBMODULE = "120000", "160000"
CARRIES_HELD = ", which is held"  # Ends the reason of a ref or an index that would bring a held path along.


class GitOutbound:
    def __init__(
        self, top: str, host: HostRepository, objects: Objects, folder: Tree, files: Outbound, settings: Settings
    ) -> None:
        """`top` is the repository's path in the workspace, whose host side is `folder`."""
        self._top, self._host, self._objects, self._folder, self._files = top, host, objects, folder, files
        self._settings = settings
        self.reviews = settings.review

    def judge(self, name: str, version: Version | None, content: Iterable[bytes], known: Collection[str]) -> str | None:
        """The value's objects are checked. The host has all that `known` leads to. Raises Refused or Changed."""
        if name.startswith(CONFIG):
            reason = self._config(name.removeprefix(CONFIG), version)
        elif name.startswith(INDEX):
            entries = [line.split(" ") for line in version.content.split("\n")] if version else [["0", ""]]
            found = self._first_held((name.removeprefix(INDEX), each[0], each[1]) for each in entries)
            reason = found and f"the index changes {found}{CARRIES_HELD}"
        elif values.is_file(name):
            reason = self._file(name, version, content)
        else:
            reason = self._ref(name, version) or self._commits(values.objects_of(name, version), known)
        return reason or (REVIEW if self.reviews else None)

    def _config(self, key: str, version: Version | None) -> str | None:
        remotes = {
            each.removeprefix("remote.").rpartition(".")[0] for each in self._host.local if each[:7] == "remote."
        }
        if self._settings.writable_git or config.is_tracking(key, version and version.content, remotes):
            return None
        return "git's settings can make it run programs"

    def _file(self, name: str, version: Version | None, content: Iterable[bytes]) -> str | None:
        if self._settings.writable_git:
            return None
        if name.startswith("hooks"):
            return None if name == "hooks" else "git runs its hooks by itself"
        if version is None or version.kind is Kind.FOLDER:
            return None
        is_list = paths.name_of(name) in ("git-rebase-todo", "todo", "opts")
        if version.kind is Kind.LINK or _STEERING.fullmatch(name) or (is_list and _RUNS.search(b"".join(content))):
            return "going on with this unfinished git command could run a program"
        return None

    def _ref(self, name: str, version: Version | None) -> str | None:
        target = values.branch_of(version)
        if name in self._host.checked_out or (name == HEAD and target in self._host.checked_out):
            return "another worktree on the host has that branch checked out"
        if name not in (HEAD, STASH) and not name.startswith(_ORDINARY_REFS):
            return "it is no branch, tag or note, and git may act on it"
        if target and not target.startswith("refs/heads/" if name == HEAD else "refs/remotes/"):
            return "it stands for another ref"
        return None

    def _commits(self, tips: Collection[str], known: Collection[str]) -> str | None:
        """Checking a commit out writes its files, so one that changes a held path is held with it."""
        git = self._objects.checked
        revisions = "".join([*(f"{each}\n" for each in tips), *(f"^{each}\n" for each in known)])
        if not tips or not (commits := git.text("rev-list", "--stdin", given=revisions)):
            return None
        options = ("--stdin", "-r", "-c", "--root", "--raw", "-z", "--no-abbrev", "--no-renames", "--no-commit-id")
        found = self._first_held(_changes_in(git.text("diff-tree", *options, given=commits)))
        return found and f"its commits change {found}{CARRIES_HELD}"

    def _first_held(self, entries: Iterable[tuple[str, str, str]]) -> str | None:
        """Each entry is a path in the repository, a mode and an object's id."""
        prefix = self._host.prefix
        for path, mode, object_id in dict.fromkeys(entries):
            if not paths.lies_in(path, prefix) or path == prefix:
                return f"{printable(path)}, outside the workspace"
            place = paths.join(self._top, path[len(prefix) :].lstrip("/"))
            target = self._objects.checked.text("cat-file", "blob", object_id)[:4096] if mode == _LINK else None
            is_held = self._files.judge_path(place, target) or (
                paths.name_of(place).lower() == "head" and self._files.judge_head(place)
            )
            if is_held and not self._is_on_host(place, mode, object_id):
                return printable(place)
        return None

    def _is_on_host(self, path: str, mode: str, object_id: str) -> bool:
        """Then checking it out would change nothing."""
        with contextlib.suppress(Changed, OSError):
            if (found := self._folder.look(path)) is None or not int(mode):
                return found is None and not int(mode)
            if stat.S_ISDIR(found.st_mode) or mode == _SUBMODULE:
                return stat.S_ISDIR(found.st_mode) and mode == _SUBMODULE
            if stat.S_ISLNK(found.st_mode) != (mode == _LINK):
                return False
            version = self._folder.version(path, found) if mode == _LINK else None
            data = os.fsencode(version.content) if version else self._folder.read(path, 16 * limits.MIB) or b""
            return hashlib.new(self._host.format, b"blob %d\0%b" % (len(data), data)).hexdigest() == object_id
        return False


def _changes_in(output: str) -> Iterator[tuple[str, str, str]]:
    """From `git diff-tree --raw -z`. A merge has a colon for each parent."""
    fields = iter(output.split("\0"))
    for head in fields:
        if parents := len(head) - len(head.lstrip(":")):
            words = head.lstrip(":").split(" ")
            yield next(fields), words[parents], words[2 * parents + 1]
