"""All the repositories of a workspace: the one that it lies in, submodules, nested ones, and those a sandbox makes."""

import contextlib
import hashlib
import os
import shutil
from dataclasses import dataclass, field

from stockade.model import limits
from stockade.model.text import printable
from stockade.model.workspace_layout import BORROWED
from stockade.workspace import paths
from stockade.workspace.git import config, values
from stockade.workspace.git.host import HostRepository
from stockade.workspace.git.index_sync import IndexSync
from stockade.workspace.git.inside import InsideRepository
from stockade.workspace.git.objects import Objects
from stockade.workspace.git.outbound import GitOutbound
from stockade.workspace.git.program import Git, GitFailed
from stockade.workspace.git.sync import RepositorySync
from stockade.workspace.git.values import HEAD, WHOLE, value
from stockade.workspace.inbound import Inbound
from stockade.workspace.ledger import Ledger
from stockade.workspace.outbound import REVIEW, Outbound
from stockade.workspace.state.agreed import Agreed
from stockade.workspace.state.journal import Journal
from stockade.workspace.state.run import Held, Run
from stockade.workspace.tree import Tree
from stockade.workspace.versions import Change, Changed, Item, Kind, Refused, Version, is_folder
from stockade.workspace.watch import Watcher
from stockade.workspace.zones import Zones

NEW = "it is a new repository"  # Ends the reason of one that `apply` can bring over.

# The copy's files keep their sizes and times, so with these the host's index is valid for them.
_FOR_THE_COPY = {"core.checkstat": "minimal", "core.trustctime": "false", "core.logallrefupdates": "true"}


def key_of(top: str) -> str:
    return hashlib.sha256(os.fsencode(top)).hexdigest()[:16]


@dataclass
class Repositories:
    run: Run
    folder: Tree
    copy: Tree
    drafts: Tree
    watcher: Watcher
    zones: Zones
    inbound: Inbound
    outbound: Outbound
    syncs: dict[str, RepositorySync] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    borrowed: list[tuple[str, str]] = field(default_factory=list)
    _tried: set[str] = field(default_factory=set)  # Of the host's.
    _unfilled: list[str] = field(default_factory=list)
    _made_inside: set[str] = field(default_factory=set)
    _muted: set[str] = field(default_factory=set)

    @property
    def is_dirty(self) -> bool:
        return any(each.is_dirty for top, each in self.syncs.items() if top not in self._unfilled)

    def found_on_host(self, top: str) -> None:
        """Before its files are looked at, since it matters which of them git tracks."""
        if top in self.syncs:
            return
        settings, is_first = self.run.settings, top not in self._tried
        self._tried.add(top)
        try:
            host = HostRepository(paths.join(settings.folder, top))
            tracked = host.git.text("ls-files", "-z", "--", f":(literal){host.prefix}" if host.prefix else ".")
        except (GitFailed, OSError) as error:
            if is_first and self.folder.look(place := paths.join(top, ".git")) is not None:
                cause = "the host has no git" if isinstance(error, FileNotFoundError) else error
                self.warnings.append(f"{printable(place)} is left out, so git will not work there: {cause}")
            return
        if host.prefix and not (tracked and settings.at_host_path):
            return host.close()
        files = (
            (each[len(host.prefix) :].lstrip("/") for each in tracked.split("\0"))
            if host.prefix
            else tracked.split("\0")
        )
        self.zones.track((f"{top}/{each}" for each in files if each) if top else files)
        self.zones.track([top])
        self._add(top, host)
        if not os.path.exists(self._agreed_file(top)):
            self._unfilled.append(top)

    def found_in_sandbox(self, top: str) -> None:
        self._made_inside.add(top)
        if top in self.syncs:  # It may be another than the one that is watched.
            self.syncs[top].look_inside_again()

    def in_git(self, path: str) -> bytes | None:
        if (sync := self._of(path)) is None:
            return None
        return sync.host.in_index(paths.join(sync.host.prefix, path[len(sync.top) :].lstrip("/")))

    def is_ignored(self, path: str) -> bool:
        if (sync := self._of(path)) is None:
            return False
        inner = paths.join(sync.host.prefix, path[len(sync.top) :].lstrip("/"))
        return sync.host.git.text_or_none("check-ignore", "-z", "--stdin", given=f"./{inner}/\0") is not None

    def fill(self, may_borrow: bool) -> None:
        """Gives the sandbox a repository for each new one of the host's, unless it has made its own there."""
        while self._unfilled:
            sync = self.syncs[top := self._unfilled.pop()]
            if sync.inside.has(""):
                self._drop(top)
                continue
            borrowed = None
            if may_borrow and sync.host.shared_files.look("objects/info/alternates") is None:
                borrowed = f"{BORROWED}/{key_of(top)}/objects"
                self.borrowed.append((sync.host.objects, borrowed))
                if os.path.isdir(large := os.path.realpath(f"{sync.host.common}/lfs/objects")):
                    self.borrowed.append((large, f"{BORROWED}/{key_of(top)}/lfs/objects"))  # Where git-lfs looks.
            try:
                sync.fill(self.watcher, borrowed)
            except (Refused, Changed) as error:
                self.warnings.append(f"git may not work in {printable(top) or 'the workspace'}: {error}")
                self._drop(top)
            else:
                self._guard_named_paths(sync.host)

    def guard_named_paths(self) -> None:
        """Before the files are judged."""
        for top, sync in list(self.syncs.items()):
            if top not in self._unfilled and sync.refresh_host(self.watcher):
                self._guard_named_paths(sync.host)

    def take_settled(self, change: Held) -> bool:
        if (sync := self.syncs.get(top := str(change.item.repository))) is not None:
            return sync.take_settled(change)
        self._muted.add(top)
        return False

    def dispute(self, path: str) -> bool:
        """Returns whether the path lies in one of the repositories."""
        for sync in self.syncs.values():
            if paths.lies_in(path, sync.inside.folder):
                sync.dispute(path[len(sync.inside.folder) + 1 :])
                return True
        return False

    def delivered(self, path: str) -> None:
        if path.endswith(".git/index") and (sync := self.syncs.get(paths.parent(paths.parent(path)))):
            sync.index_delivered()

    def round(self, journal: Journal, ledger: Ledger, is_thorough: bool, on_host: dict[str, Version]) -> None:
        self.fill(may_borrow=False)
        for top in sorted(self._made_inside - self.syncs.keys()) if is_thorough else ():
            self._consider_new(top, journal, ledger, is_there=not top or is_folder(on_host.get(top)))
        for top, sync in list(self.syncs.items()):
            if not os.path.exists(f"{sync.host.own}/HEAD"):  # The user has removed it, and it stays removed.
                self._drop(top)
                continue
            sync.round(self.watcher, journal, ledger, is_thorough, f"stockade: {self.run.settings.sandbox}")
            sync.outbound.reviews = self.run.settings.review

    def close(self) -> None:
        for top in list(self.syncs):
            self._drop(top)

    def _consider_new(self, top: str, journal: Journal, ledger: Ledger, is_there: bool) -> None:
        """One that the sandbox has made gets an empty twin, made by the host's git. Its settings stay held."""
        inside, reason = InsideRepository(self.copy, top, self.drafts), None
        is_approved = top in self.run.fact("approved", [])
        with contextlib.suppress(Changed, OSError):
            if not (inside.has("objects") and inside.has("refs")) or (top in self._muted and not is_approved):
                pass
            elif self.folder.look(inside.folder) is not None:
                reason = "the host has another repository there"
            elif os.path.exists(self._agreed_file(top)):
                pass
            elif is_there and is_approved:
                self._make(top, inside, journal).outbound.reviews = False
            elif cause := self._objection(top, is_there):
                reason = f"{cause}, and {NEW}"
            elif inside.has(HEAD):
                self._make(top, inside, journal)
        if top not in self.syncs:
            ledger.hold(top, {WHOLE: (Version(Kind.UNREAD), reason)} if reason else {}, lambda _: None)

    def _objection(self, top: str, is_there: bool) -> str | None:
        if self.run.settings.review:
            return REVIEW
        if not is_there or (top and self.outbound.judge_path(top, None)):
            return "its folder is held"
        if self.run.fact("repositories", 0) >= limits.NEW_REPOSITORIES:
            return f"the sandbox has made {limits.NEW_REPOSITORIES} already"
        return None if shutil.which("git") else "the host has no git"

    def _make(self, top: str, inside: InsideRepository, journal: Journal) -> RepositorySync:
        is_long = b"sha256" in inside.read("config", limits.SEARCHED_BYTES).partition(b"objectformat")[2][:12]
        shallow = values.OBJECT_ID.findall(os.fsdecode(inside.read("shallow", limits.SEARCHED_BYTES)))
        journal.record([Change(Item(WHOLE, top), None, value("repository"))])
        self.run.note(repositories=self.run.fact("repositories", 0) + 1)
        self.folder.folder(top)  # No link on the way.
        place = paths.join(self.run.settings.folder, top)
        Git(place)("init", "--quiet", "--template=", f"--object-format={'sha256' if is_long else 'sha1'}")
        if shallow:
            with open(f"{place}/.git/shallow", "x") as file:
                file.writelines(f"{each}\n" for each in shallow)
        self._tried.add(top)
        sync = self._add(top, HostRepository(place))
        sync.adopt(self.watcher)
        return sync

    def _add(self, top: str, host: HostRepository) -> RepositorySync:
        settings, inside = self.run.settings, InsideRepository(self.copy, top, self.drafts)
        objects = Objects(host, f"{self.run.place}/git/{key_of(top)}")
        os.makedirs(f"{self.run.copy}/git", exist_ok=True)
        own = {"core.repositoryformatversion": "0", **_FOR_THE_COPY}
        if host.format != "sha1":
            own |= {"core.repositoryformatversion": "1", "extensions.objectformat": host.format}
        if host.prefix:  # The rest of the repository counts as not checked out.
            own |= {"core.worktree": host.top, "core.sparsecheckout": "true", "core.sparsecheckoutcone": "false"}
            own |= {"sparse.expectfilesoutsideofpatterns": "true"}

        def is_unseen(path: str) -> bool:
            inner = paths.join(top, path[len(host.prefix) :].lstrip("/"))
            return (
                not paths.lies_in(path, host.prefix) or self.inbound.is_hidden(inner) or inner in self.inbound.left_out
            )

        has_unseen = host.prefix or settings.hidden
        index = IndexSync(
            top, host, inside, objects, f"{self._agreed_file(top)}.index", is_unseen if has_unseen else None
        )
        outbound = GitOutbound(top, host, objects, self.folder, self.outbound, settings)
        own = {key: f"{text}\0" for key, text in own.items()}
        self.syncs[top] = RepositorySync(
            top, host, inside, objects, outbound, Agreed(self._agreed_file(top)), index, own
        )
        return self.syncs[top]

    def _drop(self, top: str) -> None:
        self.syncs.pop(top).host.close()

    def _of(self, path: str) -> RepositorySync | None:
        return self.syncs.get(paths.first_in(paths.parent(path), self.syncs) or "")

    def _agreed_file(self, top: str) -> str:
        return f"{self.run.copy}/git/{key_of(top)}"

    def _guard_named_paths(self, host: HostRepository) -> None:
        """Those in the workspace from which git takes settings or programs."""
        if self.run.settings.writable_git:
            return

        def guard(base: str, named: str, reason: str) -> None:
            self.outbound.guard(os.path.join(base, os.path.expanduser(named)), reason)

        for folder in (host.own, host.common, *host.config_files):
            guard("/", folder, "git reads it as a repository's own")
        for key, text in host.settings:
            if key == "core.hookspath":
                guard(host.top, text, "git runs hooks from there")
            elif key.startswith(("include.", "includeif.")):
                for base in {host.common, *map(os.path.dirname, host.config_files)}:
                    guard(base, text, "git's settings include it")
        for word in config.named_programs(host.settings):
            if os.path.isfile(os.path.join(host.top, word)):
                guard(host.top, word, "git's settings name it as a program")
        with contextlib.suppress(OSError), os.scandir(f"{host.common}/hooks") as hooks:
            for hook in (f"{host.common}/hooks", *(each.path for each in hooks if each.is_symlink())):
                guard("/", hook, "git runs it as a hook")
