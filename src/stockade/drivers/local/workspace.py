"""What a sandbox may not change or see in its workspace: git's own files, and what --read-only and --hide name."""

import os
import posixpath
from collections.abc import Iterable
from pathlib import Path

from stockade.drivers.driver import Plan
from stockade.drivers.local import credential_files, git_files, masks, no_links
from stockade.drivers.local.masks import Masks
from stockade.drivers.local.survey import survey
from stockade.model import globs
from stockade.model.text import printable

_NAMED = 5  # Files in one warning.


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
            self._hidden = self._with_destinations(self._matches(hidden))
            self._warn_of(credential_files.find(opened))
        sealed = self._matches(read_only)
        if not spec.writable_git:
            git = git_files.GitFiles(folder, plan.id, git_note)
            sealed += git.to_seal(self._surveyed)
            self.warnings += git.warnings
            if (hooks := git.hooks_elsewhere) and not any(no_links.lies_in(hooks, each) for each in sealed):
                shown = printable(hooks)
                self.warnings.append(
                    f"git runs hooks from {shown}, which the agent can change; add --read-only {shown}"
                )
        self._sealed = self._with_destinations(sealed)

    def pin(self, view: int, covers: Masks) -> None:
        """A folder above a protected path could be renamed, and another put in its place. The kernel renames no
        folder that is a mount point in any view, so mounts in a `view` that the agent never sees prevent that."""
        parents = {str(parent) for path in (*self._sealed, *self._hidden) for parent in Path(path).parents[:-1]}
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

    def _with_destinations(self, paths: list[str]) -> list[str]:
        """To protect a link alone would not protect what it leads to."""
        real = (os.path.realpath(posixpath.join(self._folder, path)) for path in paths)
        inside = (os.path.relpath(each, self._folder) for each in real if no_links.lies_in(each, self._folder))
        return sorted({*paths, *inside} - {"."})

    def _warn_of(self, suspects: Iterable[str]) -> None:
        if seen := [path for path in suspects if not any(no_links.lies_in(path, each) for each in self._hidden)]:
            names = ", ".join(map(printable, seen[:_NAMED])) + (" and more" if len(seen) > _NAMED else "")
            self.warnings.append(
                f"the agent can read what looks like credentials: {names}; add --hide {printable(seen[0])}, "
                "and pass keys with --secret"
            )


def _test(glob: str) -> list[str]:
    return ["-regex", rf"\./{globs.expression(glob)}"]
