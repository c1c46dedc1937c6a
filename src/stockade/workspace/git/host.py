"""A repository of the host's: finds it, reads its values, and changes them through git, from the value last seen."""

import contextlib
import itertools
import os
import shutil
import stat
import tempfile
from collections.abc import Collection, Iterable, Iterator

from stockade.linux.homes import homes
from stockade.model import limits
from stockade.workspace import paths
from stockade.workspace.git import config, index, values
from stockade.workspace.git.program import Git, GitFailed
from stockade.workspace.git.values import CONFIG, HEAD, INDEX, STASH, SYMBOLIC, value
from stockade.workspace.tree import Tree
from stockade.workspace.versions import Change, Changed, Version

_WHO = {"GIT_COMMITTER_NAME": "Stockade", "GIT_COMMITTER_EMAIL": "stockade@localhost"}  # In the reflog.
_FILES = 2000  # In one of a repository's folders, such as that of a rebase.


class HostRepository:
    def __init__(self, folder: str) -> None:
        """The repository that `folder` is the top of, or lies in. Raises GitFailed."""
        asked = ("--absolute-git-dir", "--git-common-dir", "--show-toplevel", "--show-object-format", "--show-prefix")
        own, common, self.top, self.format, prefix = Git(folder).text("rev-parse", *asked).split("\n")[:5]
        self.own, self.common = own, os.path.realpath(os.path.join(folder, common))
        self.prefix = prefix.rstrip("/")
        if paths.join(self.top, self.prefix) != folder or (self.prefix and self.top in homes()):
            raise GitFailed("its work tree is elsewhere, or is a whole home")
        self.git = Git(self.top, {"GIT_DIR": own, "GIT_WORK_TREE": self.top, **_WHO})
        self.objects = os.path.realpath(f"{self.common}/objects")
        self._own_files, self.shared_files = Tree(own), Tree(self.common)
        self.settings: list[tuple[str, str]] = []  # Of every scope, as last read.
        self.config_files: set[str] = set()
        self.local: dict[str, str] = {}
        self.checked_out: set[str] = set()  # The branches of its other worktrees.

    def close(self) -> None:
        self._own_files.close()
        self.shared_files.close()

    def tree_of(self, name: str) -> Tree:
        return self.shared_files if name.startswith(values.SHARED_FILES) or name == "shallow" else self._own_files

    def refs(self) -> dict[str, Version]:
        found, self.checked_out = {}, set()
        form = "--format=%(objectname) %(refname) %(symref) %(worktreepath)"
        for line in self.git.text("for-each-ref", form).split("\n")[:-1]:
            object_id, name, target, worktree = line.split(" ", 3)
            found[name] = value(SYMBOLIC + target if target else object_id)
            self.checked_out |= {name} if worktree not in ("", self.top, self.own) else set()
        if found.pop("refs/stash", None):
            entries = self.git.text("log", "--no-show-signature", "-g", "--format=%H %gs", "refs/stash", "--")
            found[STASH] = value("\n".join(reversed(entries.split("\n")[:-1])))
        head = os.fsdecode(self._own_files.read(HEAD, 4096) or b"").strip()
        if not (values.OBJECT_ID.fullmatch(head) or values.REF.fullmatch(head.removeprefix(SYMBOLIC))):
            branch = self.git.text_or_none("symbolic-ref", HEAD)  # Its refs are kept in a reftable.
            head = (SYMBOLIC + branch if branch else self.git.text("rev-parse", HEAD)).strip()
        return found | {HEAD: value(head)}

    def read_config(self) -> dict[str, str]:
        """What enters a sandbox."""
        fields = self.git.text("config", "--list", "-z", "--show-scope", "--show-origin").split("\0")
        self.settings = list(config.parse("\0".join([*fields[2::3], ""])))
        scoped = list(zip(fields[0::3], self.settings, strict=False))
        self.local = config.gather(each for scope, each in scoped if scope in ("local", "worktree"))
        self.config_files = {os.path.join(self.top, each.removeprefix("file:")) for each in fields[1::3]}
        return config.entering(self.local, config.gather(each for _, each in scoped))

    def setting(self, key: str) -> str | None:
        return dict(self.settings).get(key)

    def index_entries(self) -> dict[str, str]:
        return index.listed(self.git.text("ls-files", "--stage", "-z"))

    def index_stamp(self) -> list[int]:
        found = self._own_files.look("index")
        return [found.st_ino, found.st_size, found.st_mtime_ns] if found else []

    def index_for_sandbox(self, unseen: Iterable[str], scratch: str) -> tuple[bytes, int | None]:
        """The index in its plainest form, and its time. git is told not to look for the `unseen` paths."""
        if (found := self._own_files.look("index")) is None:
            return b"", None
        data, skipped = self._own_files.read("index", limits.GIT_FILE_BYTES) or b"", "".join(f"{p}\0" for p in unseen)
        is_plain = not any(name.startswith("sharedindex.") for name in self._own_files.names(""))
        if skipped or not is_plain or self.setting("index.sparse"):
            with tempfile.TemporaryDirectory(dir=scratch) as folder:
                shutil.copy2(f"{self.own}/index", file := f"{folder}/index")
                options = (
                    "-c",
                    "index.sparse=false",
                    "-c",
                    "core.splitIndex=false",
                    "update-index",
                    "--force-write-index",
                )
                self.git.with_variables(GIT_INDEX_FILE=file).text(
                    *options, "--skip-worktree", "-z", "--stdin", given=skipped
                )
                with open(file, "rb") as rewritten:
                    data = rewritten.read()
        return data, found.st_mtime_ns

    def existing(self, object_ids: Collection[str]) -> set[str]:
        asked = "".join(f"{each}\n" for each in object_ids)
        lines = self.git.text("cat-file", "--batch-check=%(objectname)", given=asked).split("\n") if asked else []
        return set(lines).intersection(object_ids)

    def in_index(self, path: str) -> bytes | None:
        """`path` is from the repository's top."""
        with contextlib.suppress(GitFailed):
            return self.git("cat-file", "blob", f":0:{path}")
        return None

    def current(self, names: Iterable[str]) -> dict[str, Version]:
        """As they are now, secrets and all. For values, not for files."""
        wanted, found = set(names), dict[str, Version]()
        if any(values.is_ref(name) or name == STASH for name in wanted):
            found |= self.refs()
        if any(name.startswith(CONFIG) for name in wanted):
            self.read_config()
            found |= {CONFIG + key: value(text) for key, text in self.local.items()}
        if any(name.startswith(INDEX) for name in wanted):
            found |= {INDEX + path: value(entry) for path, entry in self.index_entries().items()}
        return {name: version for name, version in found.items() if name in wanted}

    def write(self, changes: list[Change], message: str) -> Iterator[tuple[list[Change], GitFailed | None]]:
        """Yields the changes in the groups that succeed or fail together."""
        staged = [each for each in changes if each.item.name.startswith(INDEX)]
        others = [each for each in changes if not each.item.name.startswith(INDEX)]
        # Removals come first, since one may free a name; and HEAD comes after the branch that it names.
        others.sort(key=lambda each: (each.item.name == HEAD, each.after is not None))
        for group in [*([each] for each in others), *([staged] if staged else [])]:
            try:
                self._write_index(group) if group is staged else self._write_one(group[0], message)
                yield group, None
            except GitFailed as error:
                yield group, error

    def _write_one(self, change: Change, message: str) -> None:
        (name, _), before, after = change
        old, new = before.content if before else "", after.content if after else ""
        if name.startswith(CONFIG):
            self.git.text_or_none("config", "--local", "--unset-all", "--", key := name.removeprefix(CONFIG))
            for each in new.split("\0")[:-1]:
                self.git("config", "--local", "--add", "--", key, each)
        elif name == STASH:
            kept = old.split("\n") if old and f"{new}\n".startswith(f"{old}\n") else []
            if old and not kept:
                self.git("update-ref", "-d", "refs/stash", old.rpartition("\n")[2].partition(" ")[0])
            for line in new.split("\n")[len(kept) :] if new else ():
                object_id, _, text = line.partition(" ")
                self.git("update-ref", "--create-reflog", "-m", text or "stash", "refs/stash", object_id)
        elif new.startswith(SYMBOLIC):
            self.git("symbolic-ref", "-m", message, name, new.removeprefix(SYMBOLIC))
        else:
            expected = [] if old.startswith(SYMBOLIC) else [old]
            self.git("update-ref", "--no-deref", "-m", message, *([name, new] if new else ["-d", name]), *expected)

    def _write_index(self, changes: list[Change]) -> None:
        removal = f"0 {'0' * (64 if self.format == 'sha256' else 40)} 0"
        lines = [f"{removal}\t{each.item.name.removeprefix(INDEX)}\0" for each in changes]
        for (name, _), _, after in changes:
            lines += [f"{entry}\t{name.removeprefix(INDEX)}\0" for entry in after.content.split("\n")] if after else []
        options = ("-c", "core.protectHFS=true", "-c", "core.protectNTFS=true")
        self.git.text(*options, "update-index", "-z", "--index-info", given="".join(lines))


def files_of(tree: Tree, tops: Iterable[str], start: str = "") -> dict[str, Version]:
    """The small files and the folders at or beneath `tops`, in a repository's folder at `start`."""
    found = {}
    for top in tops:
        with contextlib.suppress(Changed, OSError):
            if (seen := tree.look(place := paths.join(start, top))) is None:
                continue
            for path, each in [(place, seen), *itertools.islice(tree.walk(place), _FILES)]:
                name = path[len(start) + 1 :] if start else path
                is_wanted = each.st_size <= limits.SEARCHED_BYTES and not name.endswith(".sample") and ":" not in name
                if is_wanted and (version := tree.version(path, each)) is not None:
                    found[name] = version._replace(mode=0o755) if stat.S_ISDIR(each.st_mode) else version
    return found
