"""Keeps one sandbox's copy in step with its folder, from the sandbox's start or from a takeover, round by round."""

import contextlib
import os
import sqlite3
from typing import NamedTuple

from stockade.model.errors import SandboxFailed
from stockade.model.text import printable
from stockade.model.workspace_layout import FILES, LENT_FILES, WorkspaceLayout
from stockade.workspace import lending, paths
from stockade.workspace.files import REMOVED, FileSync
from stockade.workspace.git.repositories import Repositories
from stockade.workspace.host_side import HostSide
from stockade.workspace.inbound import Inbound, notes_on_hidden, notes_on_secrets, notes_on_unmatched
from stockade.workspace.ledger import Ledger
from stockade.workspace.loans import Loans
from stockade.workspace.outbound import Outbound
from stockade.workspace.sandbox_side import SandboxSide
from stockade.workspace.secrets import masking
from stockade.workspace.state.agreed import Agreed
from stockade.workspace.state.folder import FolderState, remove_tree
from stockade.workspace.state.journal import Journal
from stockade.workspace.state.run import Run
from stockade.workspace.tree import Tree, host_folder
from stockade.workspace.versions import Changed, Item, Refused
from stockade.workspace.watch import Watcher
from stockade.workspace.zones import Zones

_FEW = 3  # Deletions that need no word of how to take them back.


class Summary(NamedTuple):
    """Of what has happened since a mark."""

    mark: int
    line: str | None  # For the user.
    unbound: list[str]  # The variables of `.env` files whose placeholders stand for nothing.


class Session(contextlib.ExitStack):
    """The caller has claimed the run."""

    def __init__(self, state: FolderState, run: Run, watches: bool = True) -> None:
        super().__init__()
        self._state, self.run, settings = state, run, run.settings
        self._is_new = run.fact("layout") is None
        self._distrusts = not self._is_new and run.fact("boot") != _boot_id()
        for name in (FILES, LENT_FILES, "drafts"):
            os.makedirs(f"{run.copy}/{name}", exist_ok=True)
        if self._is_new:
            remove_tree(f"{run.copy}/git")
            remove_tree(f"{run.copy}/drafts/{REMOVED}")
        folder = self.enter_context(contextlib.closing(host_folder(settings.folder)))
        copy, lent, drafts = (
            self.enter_context(contextlib.closing(Tree(each)))
            for each in (f"{run.copy}/{FILES}", f"{run.copy}/{LENT_FILES}", f"{run.copy}/drafts")
        )
        self.watcher = watcher = self.enter_context(contextlib.closing(Watcher(watches)))
        self.ledger, self._journal = Ledger(run), Journal(state, run)
        self.callback(self._journal.kept.close)
        self._agreed = agreed = Agreed(f"{run.copy}/agreed")
        self.zones = zones = Zones(settings)
        self._inbound = inbound = Inbound(folder, settings, lambda path: self._git.in_git(path))
        outbound = Outbound(folder, settings, inbound, zones.mount_points)
        self._git: Repositories = Repositories(run, folder, copy, drafts, watcher, zones, inbound, outbound)
        self.callback(self._git.close)
        self._host = HostSide(folder, watcher, agreed, zones, inbound)
        self._sandbox = SandboxSide(copy, lent, watcher, agreed, zones, self._git.syncs)
        self._host.on_repository, self._sandbox.on_repository = self._git.found_on_host, self._git.found_in_sandbox
        self._loans = Loans(run.copy, self._host, zones, self._git.is_ignored)
        self._files = FileSync(
            self._host, self._sandbox, agreed, zones, outbound, self._journal, self.ledger, drafts, run.began
        )
        self._problem: str | None = None

    @property
    def is_dirty(self) -> bool:
        return self._host.is_dirty or self._sandbox.is_dirty or self._git.is_dirty or self._problem is not None

    @property
    def has_problem(self) -> bool:
        return self._problem is not None

    def open(self) -> tuple[WorkspaceLayout, list[str]]:
        """What to mount, and what to tell the user. Raises SandboxFailed."""
        self.run.note(is_closed=False)
        self._git.found_on_host("")
        if not self._is_new:
            self._inbound.met_hidden = None
            self._loans.resume()
            self._note_loans()
            for path, mark in self._loans.folders.items():  # To know its secret files again.
                if not mark:
                    lending.cover(self._host.tree, path, self._inbound, None)
            self.round(is_thorough=True)
            return WorkspaceLayout(self.run.copy, *self.run.fact("layout")[:4]), []
        try:
            with self._state.locked():
                layout = self._start_afresh()
            self.run.note(layout=layout[1:], boot=_boot_id())
        except (OSError, Changed, sqlite3.Error) as error:
            cause = getattr(error, "strerror", None) or error
            raise SandboxFailed(f"cannot copy the workspace into STOCKADE_HOME: {cause}; make room there") from None
        hidden = notes_on_hidden(self._inbound, self.run.settings.hidden, self.zones.is_tracked)
        unmatched = notes_on_unmatched("--read-only", self.run.settings.read_only, self._host.listing)
        return layout, [*self._git.warnings, *notes_on_secrets(self._inbound), *hidden, *unmatched]

    def round(self, is_thorough: bool) -> None:
        """If it fails, as on a full disk, every change stays in the copy, and the next round tries again."""
        self.watcher.deliver()
        try:
            with self._state.locked():
                self._journal.resume()
                self._take_settled()
                self._files.round(is_thorough, self._git.guard_named_paths, self._distrusts)
                self._git.round(self._journal, self.ledger, is_thorough, self._host.listing)
            if self._distrusts:
                self.run.note(boot=_boot_id())
            self._problem, self._distrusts = None, False
        except (OSError, Changed, Refused, sqlite3.Error) as error:
            self._problem = printable(str(getattr(error, "strerror", None) or error))
            self._host.look_again("", with_contents=True)
            self._sandbox.look_again("", with_contents=True)

    def finish(self) -> None:
        """The last round, once nothing runs in the copy. It also finds writes of which no event tells."""
        self._sandbox.look_again("", with_contents=True)
        for _ in range(3):
            self.round(is_thorough=True)
            if not (self._host.is_dirty or self._sandbox.is_dirty):
                break
        if self._problem is None and not self._sandbox.is_dirty:
            self.run.note(is_closed=True, approved=[])

    def dispute(self, path: str) -> None:
        """For a mirror: the sandbox changed this path before it got the host's version, so both sides have."""
        if not self._git.dispute(path):
            self._files.dispute(path)

    def delivered(self, path: str) -> None:
        """For a mirror: the sandbox has the copy's version."""
        self._git.delivered(path)

    def summary(self, since: int) -> Summary:
        written, held = self.ledger.since(since)
        gone = [each for each in written if each in self.ledger.deleted]
        written = [each for each in written if each not in self.ledger.deleted]
        files, refs = sum(each.repository is None for each in written), _branches(written)
        deleted = [f"branch {each}" for each in _branches(gone)]
        deleted += sorted(each.name for each in gone if each.repository is None)
        done = [f"{files} {'file' if files == 1 else 'files'}"] * bool(files)
        done += [f"{'branch' if len(refs) == 1 else 'branches'} {paths.named(refs)}"] * bool(refs)
        parts = [f"{' and '.join(done)} written back"] * bool(done)
        way_back = " (`stockade workspace undo` brings them back)" * (len(deleted) > _FEW)
        parts += [f"deleted: {paths.named(deleted)}{way_back}"] * bool(deleted)
        parts += [f"held: {paths.named(held)} (see `stockade workspace diff`)"] * bool(held)
        if self._problem is not None:
            parts.append(f"not all could be written back ({self._problem}); `stockade workspace apply` tries again")
        hidden = (each for found in self._inbound.masked.values() for each in found)
        unbound = {each.key for each in hidden if masking.MARK in each.placeholder and each.key.isidentifier()}
        return Summary(self.ledger.mark, f"workspace: {'; '.join(parts)}" if parts else None, sorted(unbound))

    def _start_afresh(self) -> WorkspaceLayout:
        settings, copy = self.run.settings, self._sandbox.tree
        self._host.lend = self._loans.choose if settings.lends else lambda *_: False
        self._sandbox.on_repository = lambda top: remove_tree(f"{copy.top}/{paths.join(top, '.git')}")

        def prepare_loans() -> list[str]:
            emptied = self._loans.prepare(copy)
            self._note_loans()
            return emptied

        made = self._files.start_afresh(prepare_loans)
        self._host.lend, self._sandbox.on_repository = None, self._git.found_in_sandbox
        self._git.fill(may_borrow=settings.lends)
        self._sandbox.pass_over_own_writes(made)
        self._loans.make_mount_points(copy)
        outer = top.host if (top := self._git.syncs.get("")) else None
        lent = tuple(self._loans.folders), tuple(self._loans.files)
        return WorkspaceLayout(
            self.run.copy, *lent, tuple(self._git.borrowed), outer.top if outer and outer.prefix else None
        )

    def _note_loans(self) -> None:
        self._sandbox.lent_files = set(self._loans.files)
        self._inbound.placeholders |= {lending.STUB} if self._loans.files else set()

    def _take_settled(self) -> None:
        done = [
            each.item
            for each in self.ledger.take_settled()
            if (self._files if each.item.repository is None else self._git).take_settled(each)
        ]
        self._agreed.save()
        self.run.drop_held(done)


def _branches(items: list[Item]) -> list[str]:
    refs = (each.name for each in items if each.repository is not None)
    return [each.removeprefix("refs/heads/") for each in refs if each.startswith("refs/heads/")]


def _boot_id() -> str:
    with open("/proc/sys/kernel/random/boot_id") as file:
        return file.read()
