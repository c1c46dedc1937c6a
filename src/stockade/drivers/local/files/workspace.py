"""What a sandbox may not change or see in its workspace: git's own files, and what --read-only and --hide name."""

import os
import posixpath
import shlex
from collections.abc import Iterable
from pathlib import Path

from stockade.drivers.driver import Plan
from stockade.drivers.local.files import credential_files, git_files, masks
from stockade.drivers.local.files.masks import Masks
from stockade.drivers.local.files.survey import UNLISTED, survey
from stockade.linux import no_links
from stockade.model import limits
from stockade.model.errors import SandboxFailed
from stockade.model.text import printable
from stockade.text import globs

_NAMED = 5  # Files in one warning.
_PINS = 10 * limits.MASKS


class Workspace:
    def __init__(self, folder: str, plan: Plan, git_note: Path) -> None:
        self._folder, self.warnings = folder, list[str]()
        spec = plan.spec
        read_only = {f"--read-only {each}": each for each in spec.read_only}
        hidden = {f"--hide {each}": each for each in spec.hidden}
        tests = {f"matches of {option}": _test(glob) for option, glob in (read_only | hidden).items()}
        with no_links.opened("/", folder) as opened:
            self._surveyed = survey(
                opened, folder, masks.IN_A_WRITABLE_FOLDER | ({} if spec.writable_git else git_files.TESTS) | tests
            )
            self._hidden = sorted(self._with_destinations(self._matches(hidden)))
            self._warn_of(credential_files.find(opened))
        if tracked := git_files.tracked(folder, self._hidden):
            self.warnings.append(
                f"git tracks {_named(tracked)}, so its history still shows what you hide, and `git commit -a` inside "
                "would commit it as emptied; prevent that with `git update-index --skip-worktree`"
            )
        if closed := self._surveyed[UNLISTED]:
            self.warnings.append(f"these cannot be searched, so they are hidden: {_named(closed)}; check their modes")
        sealed = self._with_destinations(self._matches(read_only))
        if not spec.writable_git:
            git = git_files.GitFiles(folder, plan.id, git_note)
            sealed |= self._with_destinations(git.to_seal(self._surveyed)) - git.repositories
            self.warnings += git.warnings
            if (hooks := git.hooks_elsewhere) and not any(no_links.lies_in(hooks, each) for each in sealed):
                shown = printable(hooks)
                self.warnings.append(
                    f"git runs hooks from {shown}, which the agent can change; add --read-only {shlex.quote(shown)}"
                )
        self._sealed = sorted(sealed)

    def pin(self, view: int, covers: Masks) -> None:
        """A folder above a protected path could be renamed, and another put in its place. The kernel renames no
        folder that is a mount point in any view, so mounts in a `view` that the agent never sees prevent that."""
        parents: set[str] = set()
        for path in (*self._sealed, *self._hidden):
            while (path := posixpath.dirname(path)) and path not in parents:
                parents.add(path)
            if len(parents) > _PINS:
                raise SandboxFailed(f"the paths to protect lie too deep, in over {_PINS} folders; have fewer")
        covers.hide(view, sorted(parents, reverse=True))

    def protect(self, view: int, covers: Masks) -> None:
        covers.seal(view, self._sealed)
        covers.disarm(view, self._surveyed)
        covers.hide(view, self._hidden)

    def _matches(self, options: Iterable[str]) -> list[str]:
        found = []
        for option in options:
            if not (paths := self._surveyed[f"matches of {option}"]):
                self.warnings.append(f"{printable(option)} matches nothing in the workspace, so it protects nothing")
            found += paths
        return found

    def _with_destinations(self, paths: list[str]) -> set[str]:
        """To protect a link alone would not protect what it leads to, nor the other links on the way."""
        found, dangling = set(paths), []
        for path in paths:
            links, end = no_links.way_to(f"{self._folder}/{path}")
            if links and not os.path.lexists(end):
                dangling += [f"{path} leads to {each}" for each in no_links.within(self._folder, [end])]
            found.update(no_links.within(self._folder, [*links, end] if os.path.lexists(end) else links))
        if dangling:
            self.warnings.append(f"the agent can make what is missing behind a protected link: {_named(dangling)}")
        return found

    def _warn_of(self, suspects: Iterable[str]) -> None:
        if seen := [path for path in suspects if not any(no_links.lies_in(path, each) for each in self._hidden)]:
            self.warnings.append(
                f"the agent can read what looks like credentials: {_named(seen)}; add --hide {printable(seen[0])}, "
                "and pass keys with --secret"
            )


def _named(paths: list[str]) -> str:
    return ", ".join(printable(each or ".") for each in paths[:_NAMED]) + (" and more" if len(paths) > _NAMED else "")


def _test(glob: str) -> list[str]:
    return ["-regex", rf"\./{globs.expression(glob)}"]
