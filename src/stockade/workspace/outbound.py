"""Invariant 5 of the workspace: judges each change of a sandbox's. A reason means that it is held."""

import os
import posixpath
import re
from collections.abc import Iterable

from stockade.linux import no_links
from stockade.model.paths import lies_in
from stockade.workspace import paths, rules
from stockade.workspace.inbound import Inbound
from stockade.workspace.secrets import masking
from stockade.workspace.settings import Settings
from stockade.workspace.tree import Tree
from stockade.workspace.versions import Kind, Version

REVIEW = "the sandbox was started with --review"
_ON_PATH = "it is on your PATH, where it could take the place of any command"
_PLACEHOLDER_BYTES = len(masking.MARK) + 16


class Outbound:
    def __init__(self, host: Tree, settings: Settings, inbound: Inbound, mount_points: set[str]) -> None:
        self._host, self._settings, self._inbound, self._mount_points = host, settings, inbound, mount_points
        self._read_only, self.written_back = paths.Globs(settings.read_only), paths.Globs(settings.write_back)
        self._named: dict[str, str] = {}  # Paths that git's settings name, with the reason to hold each.
        self._guarded: dict[str, str] = {}  # Those, and what held links lead to. In their plain form.
        self._outward: set[str] = set()
        on_path = [each for each in (*settings.on_path, *os.get_exec_path()) if os.path.isabs(each)]  # Ours too.
        self._is_top_on_path = settings.folder in map(os.path.realpath, on_path)
        for each in on_path:
            self.guard(each, _ON_PATH)

    def guard(self, path: str, reason: str) -> None:
        """`path` is absolute, and need not exist."""
        if self._named.get(path) != reason:
            self._named[path] = reason
            self._guard_way(path, reason)

    def learn_links(self, links: Iterable[str]) -> None:
        """The host's links. What a held one leads to, and each link on the way, is held too."""
        folder = self._settings.folder
        self._guarded, self._outward = {}, set()
        for path, reason in self._named.items():
            self._guard_way(path, reason)
        for path in links:
            if not lies_in(os.path.realpath(f"{folder}/{path}"), folder):
                self._outward.add(path)
            if self._by_name(path) or paths.name_of(rules.plain(path)) in rules.HOLDS_LOADED:
                self._guard_way(f"{folder}/{path}", f"the link {path} leads to it")

    def judge(self, path: str, version: Version | None, content: Iterable[bytes]) -> str | None:
        """Raises Changed."""
        if reason := self.judge_path(path, version.content if version and version.kind is Kind.LINK else None):
            return reason
        if version is not None and version.kind is Kind.UNREAD:
            return version.content.partition("\0")[0]
        if path in self.written_back:
            return None
        if rules.names_cache(path):
            return "it is a cache of compiled code"
        if version is not None and version.kind is Kind.FILE and (reason := self._by_content(path, content)):
            return reason
        return REVIEW if self._settings.review else None

    def judge_path(self, path: str, link_target: str | None) -> str | None:
        """What can be said without a file's content. It serves for the paths in commits too."""
        if path in self._read_only:
            return "it is read-only for this sandbox"
        if self._inbound.is_hidden(path) or path in self._inbound.left_out:
            return "the sandbox cannot see the host's version"
        if paths.first_in(paths.parent(path), self._mount_points):
            return "the host has another file system mounted there"
        if path in self.written_back and ".git" not in rules.plain(path).split("/"):
            return None
        if path in self._inbound.masked:
            return "it has placeholders for secrets"
        return self._by_name(path) or self._by_place(path) or (link_target and self._by_target(path, link_target))

    def judge_head(self, path: str) -> str | None:
        """For a file that is named HEAD."""
        if self._settings.writable_git or self._has_head(paths.parent(path)):
            return None
        return "it could make its folder a git repository"

    def _by_name(self, path: str) -> str | None:
        if path in self._read_only or path in self._inbound.hidden:
            return "it is read-only for this sandbox"
        return rules.loaded_by(path) or ("it is installed code" if rules.names_dependencies(path) else None)

    def _by_place(self, path: str) -> str | None:
        if guarded := paths.first_in(rules.plain(path), self._guarded):
            return self._guarded[guarded]
        if self._is_top_on_path and "/" not in path:
            return _ON_PATH
        for each in (path, *paths.ancestors(path)):
            is_telling = rules.plain(paths.name_of(each)) in rules.IN_A_BARE_REPOSITORY
            if is_telling and not self._settings.writable_git and self._has_head(paths.parent(each)):
                return "git reads it as a repository's own"
        return None

    def _has_head(self, folder: str) -> bool:
        try:
            return self._host.look(paths.join(folder, "HEAD")) is not None
        except OSError:
            return False

    def _by_target(self, path: str, target: str) -> str | None:
        folder, plain = self._settings.folder, rules.plain(path)
        if paths.name_of(plain) in rules.HOLDS_LOADED or any(paths.lies_in(each, plain) for each in self._guarded):
            return "it is a link in the place of a folder with held paths"
        if paths.name_of(plain) == "head":
            return "it would make its folder a git repository"
        # After a name, `..` leads wherever that name comes to lead later.
        has_late_dots = ".." in re.sub(r"^(\.\.?(/+|\Z))*", "", target).split("/")
        reached = posixpath.normpath(posixpath.join(folder, paths.parent(path), target))
        ends = [reached, os.path.realpath(reached)]
        if has_late_dots or not all(lies_in(each, folder) for each in ends):
            return "it is a link that leads out of the folder"
        private = (*self._inbound.masked, *self._inbound.left_out, *self._outward)
        for end in (each[len(folder) + 1 :] for each in ends):
            is_secret = self._inbound.is_hidden(end) or any(paths.lies_in(each, end) for each in private)
            if not end or is_secret or rules.loaded_by(end) or self._by_place(end):
                return "it is a link that leads to a secret or a held path"
        return None

    def _by_content(self, path: str, content: Iterable[bytes]) -> str | None:
        if rules.plain(paths.name_of(path)) == "head" and (reason := self.judge_head(path)):
            return reason
        tail = b""
        for piece in content if self._inbound.placeholders else ():
            if not self._inbound.placeholders.isdisjoint(masking.PLACEHOLDER.findall(text := tail + piece)):
                return "it has a placeholder, which stands for nothing there"
            tail = text[-_PLACEHOLDER_BYTES:]
        return None

    def _guard_way(self, path: str, reason: str) -> None:
        links, end = no_links.way_to(path)
        for each in no_links.within(self._settings.folder, [*links, end]):
            self._guarded.setdefault(rules.plain(each), reason)
