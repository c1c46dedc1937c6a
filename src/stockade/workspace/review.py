"""`workspace diff`, `apply` and `discard`: what the user does with a run's held changes."""

import contextlib
import functools
import hashlib
import json
import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from stockade.model import limits
from stockade.model.errors import Conflict, NotFound
from stockade.model.text import printable
from stockade.workspace import paths, rules
from stockade.workspace.git.outbound import CARRIES_HELD
from stockade.workspace.git.repositories import NEW
from stockade.workspace.host_access import HostAccess, is_value
from stockade.workspace.ledger import fingerprint, without_plain_folders
from stockade.workspace.outbound import REVIEW, Outbound
from stockade.workspace.patches import patch_of
from stockade.workspace.plan import CONFLICT
from stockade.workspace.release import stays_in_copy, tree_with
from stockade.workspace.state.run import Held
from stockade.workspace.tree import Tree
from stockade.workspace.versions import Change, Changed, Item, Kind, Refused, Version, is_folder
from stockade.workspace.write_back import NotEmpty, Wanted

_BY_NAME = "name it to apply it"
_ALONE = "apply it by itself to replace the host's"
_UNSEEN = "its content cannot be shown, so only `stockade workspace apply PATH` takes it"


class Result(NamedTuple):
    done: list[str]
    kept: dict[str, str]  # Each path that stays as it is, with the cause.


class Review:
    """`chosen` are paths in the workspace. A folder stands for all that is in it, and none for everything.

    What the user has seen is known in one of two ways. The run remembers the last diff, for the command. A caller that
    looks beside it, such as the console, gives `digests` of its own diff: nothing else is then touched or remembered.
    """

    def __init__(self, access: HostAccess, digests: list[str] | None = None) -> None:
        self._access, self._run, self._digests = access, access.run, digests
        self._newly_in_conflict: set[Item] = set()
        self._held = self._brought_up_to_date(list(self._run.held().values()))
        self._choosable = self._held if digests is None else _with_digests(self._held, digests)

    def diff(self, chosen: list[str], with_patches: bool, remember: bool = True) -> list[dict[str, str]]:
        found: dict[str, dict[str, str]] = {}
        room = limits.DIFF_BYTES if with_patches else 0
        changes = self._select(chosen)
        digests = _digests(changes) if with_patches else {}
        for each in without_plain_folders(changes):
            kind = "added" if each.before is None else "deleted" if each.after is None else "modified"
            entry = found.setdefault(
                path := each.item.path, {"path": shown(path), "change": kind, "reason": printable(each.reason)}
            )
            entry["change"] = "modified" if ":" in each.item.name and each.item.repository is not None else kind
            if with_patches:
                entry.pop("digest", None)
                entry |= {"digest": digests[path]} if room > 0 else {}
                patch = patch_of(self._access, each, self._content) if room > 0 else "(too much to show; name it)\n"
                entry["patch"], room = entry.get("patch", "") + patch, room - len(patch)
        if changes and remember:
            self._run.mark_shown(changes)
            self._run.note(has_looked=True)
        return [found[path] for path in sorted(found)]

    def discard(self, chosen: list[str]) -> Result:
        self._require_held(chosen)
        changes = self._select(chosen)
        files = [each for each in without_plain_folders(changes) if each.item.repository is None]
        if dropped := _paths(each for each in files if each.reason != REVIEW):
            self._run.note(discarded=dropped[0])
        self._settle(changes + self._new_folders_of(changes))
        return Result(_paths(without_plain_folders(changes)), {})

    def apply(self, chosen: list[str]) -> Result:
        access, kept, by_digest = self._access, dict[str, str](), self._digests is not None
        seen, has_looked = ({}, False) if by_digest else (self._run.shown(), self._run.fact("has_looked"))
        if by_digest:
            self._require_held(chosen)
        access.journal.resume()
        discarded = self._run.fact("discarded")
        changes, whole = [], [path for path in chosen if not self._select([path])]
        for each in self._select(chosen):
            is_named = each.item.path in chosen or shown(each.item.path) in chosen
            if seen.get(each.item, each.after) != each.after:
                kept[each.item.path] = "it has changed since you saw it; look at it again"
            elif has_looked and each.item not in seen and not is_named:
                kept[each.item.path] = "your last diff did not show it; look at it first"
            elif by_digest and stays_in_copy(each):  # A digest says nothing of what nobody has read.
                kept[each.item.path] = _UNSEEN
            elif discarded and each.reason.endswith(CARRIES_HELD) and not is_named:
                how = "apply it by itself" if by_digest else "name it to apply it"
                kept[each.item.path] = f"it may bring back {discarded}, which you discarded; {how} all the same"
            elif each.reason.endswith(NEW):
                self._run.note(approved=[*self._run.fact("approved", []), each.item.repository])
            elif stays_in_copy(each) and each.item.repository is not None:
                kept[each.item.path] = each.reason
            elif each.item in self._newly_in_conflict or (
                (each.reason == CONFLICT or stays_in_copy(each)) and not is_named
            ):
                kept[each.item.path] = f"{each.reason}; {_ALONE if by_digest else _BY_NAME}"
            else:
                changes.append(each)
        if any(path.startswith(".git/refs/heads/") or "/.git/refs/heads/" in path for path in kept):
            staying = [
                each
                for each in changes
                if each.item.repository is not None and each.item.name[:6] in ("index:", "HEAD")
            ]
            kept |= {each.item.path: "it goes with a branch that is held" for each in staying}
            changes = [each for each in changes if each not in staying]
        changes = self._new_folders_around(changes) + changes
        with contextlib.ExitStack() as trees:
            files = [self._wanted(each) for each in changes if not is_value(each.item) and not stays_in_copy(each)]
            for path in (*whole, *(each.item.name for each in changes if stays_in_copy(each))):
                files += self._from_copy(path, trees, kept, is_held=path not in whole)
            failures = access.write(files, [Change(*each[:3]) for each in changes if is_value(each.item)], "apply")
        for item, failure in failures.items():
            if not isinstance(failure, NotEmpty):
                kept[item.path] = str(failure) if isinstance(failure, Refused) else "it has just changed; try again"
        done = [each for each in changes if each.item.path not in kept]
        self._settle(done)
        approved = [each for each in self._select(chosen) if each.reason.endswith(NEW) and each.item.path not in kept]
        return Result(
            _paths(without_plain_folders(done + approved)) + list(map(shown, whole)),
            {shown(p): printable(why) for p, why in kept.items()},
        )

    def _new_folders_around(self, changes: list[Held]) -> list[Held]:
        """The writer would make them anyway, but outside the journal, and undo would then leave them."""
        around = {folder for each in changes if each.after is not None for folder in paths.ancestors(each.item.path)}
        around -= {each.item.path for each in changes}
        return [each for each in self._held if each.item.path in around and not each.before and is_folder(each.after)]

    def _new_folders_of(self, changes: list[Held]) -> list[Held]:
        """Those that hold no other held change."""
        rest = set(self._held) - {*changes, *(around := self._new_folders_around(changes))}
        in_use = {folder for each in rest for folder in paths.ancestors(each.item.path)}
        return [each for each in around if each.item.path not in in_use]

    def _settle(self, changes: list[Held]) -> None:
        """Once the user has dealt with everything, their last diff says nothing about what comes next."""
        self._run.hold(changes, settled=True)
        if changes and len(changes) == len(self._held) and self._digests is None:
            self._run.note(has_looked=False)

    def _select(self, chosen: list[str]) -> list[Held]:
        def is_chosen(path: str) -> bool:
            return not chosen or any(paths.lies_in(path, each) or paths.lies_in(shown(path), each) for each in chosen)

        return [each for each in self._choosable if is_chosen(each.item.path)]

    def _require_held(self, chosen: list[str]) -> None:
        if missing := [path for path in chosen if not self._select([path])]:
            raise NotFound(f"nothing is held at {shown(missing[0])}; `stockade workspace diff` shows what is")

    def _brought_up_to_date(self, held: list[Held]) -> list[Held]:
        """The host may have changed since they were held."""
        access, found, moved, gone = self._access, [], [], []
        current = access.current_values([each.item for each in held if is_value(each.item)])
        for each in sorted(held, key=lambda each: (each.item.path, each.item.name)):
            now = each.before
            with contextlib.suppress(Refused):
                if not stays_in_copy(each):
                    now = (
                        current.get(each.item)
                        if is_value(each.item)
                        else fingerprint(access.tree_of(each.item), each.item.name)
                    )
            if now != each.before and now == each.after:
                gone.append(each)
            elif now != each.before:
                self._newly_in_conflict.add(each.item)
                moved.append(each._replace(before=now, reason=CONFLICT))
                found.append(moved[-1])
            else:
                found.append(each)
        self._run.hold(moved)
        self._run.hold(gone, settled=True)
        return found

    def _wanted(self, change: Held) -> Wanted:
        access, (item, before, after, _) = self._access, change
        content: Iterable[bytes] = self._content(change) if after and after.kind is Kind.FILE else ()
        if after and after.kind is Kind.FILE and item.repository is None and after.size <= limits.SEARCHED_BYTES:
            with contextlib.suppress(Changed, OSError):  # It then fails again, and is reported.
                content = [data := access.inbound.restored(item.name, b"".join(self._content(change)))]
                after = Version.of_bytes(data, after.mode)
        return Wanted(item, after, lambda _: fingerprint(access.tree_of(item), item.name) == before, content)

    def _content(self, change: Held) -> Iterator[bytes]:
        assert change.after is not None
        if self._access.journal.kept.look(change.after.content) is not None:
            yield from self._access.journal.content(change.after)
            return
        with contextlib.closing(tree_with(self._run.copy, change.item.path)) as tree:
            yield from tree.content(change.item.path, change.after)

    def _from_copy(self, top: str, trees: contextlib.ExitStack, kept: dict[str, str], is_held: bool) -> list[Wanted]:
        """A folder of dependencies, or what was too large or too many to look at. It is added to what the host has."""
        access, copy = self._access, self._run.copy if os.path.isdir(self._run.copy) else self._run.fact("spare", "")
        tree = trees.enter_context(contextlib.closing(tree_with(copy, top))) if os.path.isdir(copy) else None
        if tree is None or (found := tree.look(top)) is None or not (is_held or _is_installed(tree, top)):
            raise NotFound(f"nothing is held at {shown(top)}; `stockade workspace diff` shows what is")
        entries = [(top, found), *tree.walk(top)]
        if sum(each.st_size for _, each in entries) > shutil.disk_usage(access.folder.top).free:
            kept[top] = "the host's disk has no room for it"
            return []
        outbound, wanted = Outbound(access.folder, self._run.settings, access.inbound, set()), []
        for path, seen in entries:
            with contextlib.suppress(Changed):
                before = fingerprint(access.folder, path)
                is_inner = is_held and path != top  # Nobody has seen it, so it is judged, and replaces nothing.
                if not path or (is_inner and before is not None) or ".git" in rules.plain(path).split("/"):
                    continue
                try:
                    version = tree.version(path, seen)
                except OSError:
                    kept[path] = "it cannot be read"
                    continue
                if version is None or version == before or (is_folder(version) and is_folder(before)):
                    continue
                if is_inner and (
                    reason := outbound.judge_path(path, version.content if version.kind is Kind.LINK else None)
                ):
                    kept[path] = reason
                elif not self._has_secret(path, before):
                    content = tree.content(path, version) if version.kind is Kind.FILE else ()
                    is_expected = functools.partial(_is_still, access.folder, path, before)
                    wanted.append(Wanted(Item(path), version, is_expected, content, seen.st_mtime_ns))
        return wanted

    def _has_secret(self, path: str, before: Version | None) -> bool:
        inbound = self._access.inbound
        if before is None or before.kind is not Kind.FILE or inbound.format_of(path) is None:
            return False
        return inbound.read(path) is None or path in inbound.masked


def shown(path: str) -> str:
    """As text that is safe anywhere. A path is found under this form too."""
    return printable(os.fsencode(path).decode(errors="backslashreplace")) or "."


def _digests(held: list[Held]) -> dict[str, str]:
    """For each path that a diff lists, of both its versions and the reason."""
    by_path: dict[str, list[Held]] = {}
    for each in without_plain_folders(held):
        by_path.setdefault(each.item.path, []).append(each)
    return {path: hashlib.sha256(json.dumps(parts).encode()).hexdigest() for path, parts in by_path.items()}


def _with_digests(held: list[Held], given: list[str]) -> list[Held]:
    """Those changes, and the folders that come or go with them alone."""
    now, wanted = _digests(held), set(given)
    if not wanted <= set(now.values()):
        raise Conflict("what is held has changed since it was shown, so nothing was done; look at it again")
    around_others = {folder for path in now if now[path] not in wanted for folder in paths.ancestors(path)}

    def is_wanted(change: Held) -> bool:
        if (path := change.item.path) in now:
            return now[path] in wanted
        return path not in around_others and None in (change.before, change.after)

    return list(filter(is_wanted, held))


def _paths(changes: Iterable[Held]) -> list[str]:
    return list(dict.fromkeys(shown(each.item.path) for each in changes))


def _is_still(tree: Tree, path: str, before: Version | None, _: object) -> bool:
    return fingerprint(tree, path) == before


def _is_installed(tree: Tree, path: str) -> bool:
    for folder in (path, *paths.ancestors(path)):
        if (found := tree.look(folder)) and stat.S_ISDIR(found.st_mode):
            name, has_sibling = paths.name_of(folder), tree.names(paths.parent(folder)).__contains__
            if rules.is_dependency_folder(name, tree.names(folder), has_sibling) or rules.is_cache(
                name, lambda _: True
            ):
                return True
    return False
