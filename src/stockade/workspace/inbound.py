"""Invariant 2 of the workspace: what a sandbox gets to see of each of the host's files."""

import os
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from stockade.linux import no_links
from stockade.model import limits
from stockade.workspace import paths, rules
from stockade.workspace.secrets import masking, scripts, table, values
from stockade.workspace.secrets.table import Format
from stockade.workspace.settings import Settings
from stockade.workspace.tree import Tree, mode_of, pieces
from stockade.workspace.versions import Version

_TOKENS = 200  # Searched for in other files.


class Shown(NamedTuple):
    """One of the host's files, as it enters a sandbox."""

    version: Version
    data: bytes | None  # None for a large file, which enters as it is.
    found: os.stat_result
    is_judged_by_name: bool  # So the result can change although the file does not.


class Inbound:
    def __init__(self, tree: Tree, settings: Settings, in_git: Callable[[str], bytes | None]) -> None:
        """`in_git` gives the version of a file that git's index holds, which the sandbox can read in any case."""
        self._tree, self._folder, self._in_git = tree, settings.folder, in_git
        self.revealed, self.hidden = paths.Globs(settings.reveal), paths.Globs(settings.hidden)
        self._bound = dict(settings.bound)
        self.aliases: dict[str, str] = {}  # A file that a link leads to, and the link's path, if that is telling.
        self.masked: dict[str, list[masking.Hidden]] = {}
        self.left_out: set[str] = set()
        self.tracked_secrets: set[str] = set()
        self.met_hidden: set[str] | None = set()  # Gathered during the start.
        self.placeholders: set[bytes] = set()
        self._tokens: set[bytes] = set()

    def format_of(self, path: str) -> Format | None:
        form = table.format_of(f"{self._folder}/{path}")
        return table.format_of(f"{self._folder}/{self.aliases[path]}") or form if path in self.aliases else form

    def is_hidden(self, path: str) -> bool:
        if self.aliases and (target := paths.first_in(path, self.aliases)) and self.aliases[target] in self.hidden:
            return True
        if (is_hidden := path in self.hidden) and self.met_hidden is not None:
            self.met_hidden.add(path)
        return is_hidden

    def follow(self, path: str) -> str | None:
        """Where a path leads, if that is in the folder. A secret file's name passes to what it is a link to."""
        target = next(iter(no_links.within(self._folder, [os.path.realpath(f"{self._folder}/{path}")])), None)
        if target not in (None, path) and (self.format_of(path) is not None or path in self.hidden):
            self.aliases[target] = path
        return target

    def forget(self, path: str) -> None:
        self.masked.pop(path, None)
        self.left_out.discard(path)

    def read(self, path: str, own: Iterable[Version | None] = (), may_be_a_copy: bool = True) -> Shown | None:
        """None if it is left out. A file that is one of `own` is no secret from the sandbox. Raises Changed."""
        self.forget(path)
        file, found = self._tree.open(path)
        try:
            is_small = found.st_size <= limits.SEARCHED_BYTES
            data = b"".join(pieces(file, found.st_size if is_small else limits.SEARCHED_BYTES))
        finally:
            os.close(file)
        form, mode = self.format_of(path), mode_of(found)
        if self.is_hidden(path):
            return Shown(Version.of_bytes(b"", mode), b"", found, True)
        version = Version.of_bytes(data, mode) if is_small else self._tree.version(path, found)
        assert version is not None
        shown = Shown(version, data if is_small else None, found, form is not None)
        if form is not None and table.is_script(path) and is_small and not scripts.has_secret(data):
            form = None
        is_key = table.is_key(data)
        is_copy = may_be_a_copy and form in (None, Format.IF_SHAPED) and any(each in data for each in self._tokens)
        if not (is_key or is_copy or form not in (None, Format.IF_SHAPED)) or path in self.revealed or not data:
            return shown
        if any(each is not None and each.content == version.content for each in own):
            return shown
        if not is_small or (entering := self._without_secrets(path, data, None if is_key or is_copy else form)) is None:
            self.left_out.add(path)
            return None
        return Shown(Version.of_bytes(entering, mode), entering, found, True)

    def restored(self, path: str, data: bytes) -> bytes:
        """The sandbox's version of a file, with the real values that the host's has now."""
        if self._tree.look(path) is None or (form := self.format_of(path)) is None:
            return data
        self.read(path)
        return masking.restore(data, form, self.masked[path]) if path in self.masked else data

    def _without_secrets(self, path: str, data: bytes, form: Format | None) -> bytes | None:
        masked = None
        bound = self._bound if form is Format.ASSIGNMENTS else {}
        if form is not None and form is not Format.WHOLE:
            masked = masking.mask(path, data, form, bound)
            if masked is not None and not masked.hidden:
                return data
        if (committed := self._in_git(path)) is not None:
            is_unchanged = committed.replace(b"\r\n", b"\n") == data.replace(b"\r\n", b"\n")
            if masked is not None and form is not None:
                public = frozenset(each.value for each in masked.hidden if is_unchanged or each.value in committed)
                if any(map(values.looks_random, public)):
                    self.tracked_secrets.add(path)
                masked = masking.mask(path, data, form, {} if is_unchanged else bound, public)
            elif is_unchanged:
                return data
        if masked is None:
            return None
        if masked.hidden:
            self.masked[path] = masked.hidden
        for each in masked.hidden:
            self.placeholders.update(masking.PLACEHOLDER.findall(each.placeholder))
            if len(self._tokens) < _TOKENS and values.looks_random(each.value):
                self._tokens.add(each.value)
        return masked.data


def notes_on_secrets(inbound: Inbound, where: str = "") -> list[str]:
    notes = []
    if left_out := sorted(each for each in inbound.left_out if not rules.names_dependencies(each)):
        notes.append(f"left out as secret{where}: {paths.named(left_out)}; --reveal GLOB lets one in")
    if inbound.tracked_secrets:
        found = paths.named(sorted(inbound.tracked_secrets))
        notes.append(f"git tracks {found} with what looks like a real secret, so the agent can read that; replace it")
    return notes


def notes_on_unmatched(option: str, globs: Iterable[str], found: Collection[str]) -> list[str]:
    unmatched = [glob for glob in globs if not any(map(paths.Globs([glob]).__contains__, found))]
    return [f"{option} {glob.removeprefix('**/')} matches nothing yet" for glob in unmatched]


def notes_on_hidden(inbound: Inbound, globs: Iterable[str], is_tracked: Callable[[str], bool]) -> list[str]:
    """Where `--hide` does less than its user may think."""
    met, inbound.met_hidden = {*(inbound.met_hidden or ()), *inbound.aliases.values()}, None
    notes = notes_on_unmatched("--hide", globs, met)
    if tracked := sorted(each for each in met if is_tracked(each) and inbound.is_hidden(each)):
        notes.append(f"git's history has {paths.named(tracked)}, and the agent can read that in spite of --hide")
    return notes
