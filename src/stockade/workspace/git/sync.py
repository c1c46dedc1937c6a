"""One round for one repository: its values are planned like files, and what is checked out moves as a whole."""

import contextlib
import functools
import os
from collections.abc import Iterable, Mapping

from stockade.model import limits
from stockade.workspace import paths
from stockade.workspace.git import config, values
from stockade.workspace.git.host import HostRepository, files_of
from stockade.workspace.git.index_sync import IndexSync
from stockade.workspace.git.inside import MARK, InsideRepository
from stockade.workspace.git.objects import Objects
from stockade.workspace.git.outbound import CARRIES_HELD, GitOutbound
from stockade.workspace.git.values import CONFIG, HEAD, INDEX, STASH, WHOLE, value
from stockade.workspace.git.write_back import tips_of, write_values
from stockade.workspace.ledger import Ledger, fingerprint
from stockade.workspace.plan import in_order, plan
from stockade.workspace.state.agreed import Agreed
from stockade.workspace.state.journal import Journal
from stockade.workspace.state.run import Held
from stockade.workspace.tree import Tree
from stockade.workspace.versions import Change, Changed, Item, Kind, Refused, Version, is_folder
from stockade.workspace.watch import Watcher
from stockade.workspace.write_back import Wanted, write_back

Values = dict[str, Version]

_FILES = (*values.SHARED_FILES, *values.STATE_FILES)
_WATCHED = ("refs", "logs/refs", "reftable", "hooks", "info", "rebase-merge", "rebase-apply", "sequencer")
_REPLACED = "the sandbox has replaced its repository"
_LATER = "later"  # Not held, but put off.


class _Changes:
    """Whether the watcher has seen anything on one side."""

    is_dirty = True

    def changed(self, folder: str, name: str, with_contents: bool) -> None:
        self.is_dirty = True


class RepositorySync:
    def __init__(
        self,
        top: str,
        host: HostRepository,
        inside: InsideRepository,
        objects: Objects,
        outbound: GitOutbound,
        agreed: Agreed,
        index: IndexSync,
        own_settings: Mapping[str, str],
    ) -> None:
        """`own_settings` are those that make the sandbox's repository work, and are no part of either listing."""
        self.top, self.host, self.inside, self.objects, self.outbound = top, host, inside, objects, outbound
        self._agreed, self._index, self._own_settings = agreed, index, own_settings
        self._host_changes, self._inside_changes = _Changes(), _Changes()
        self._outside: Values = {}
        self._checked: set[str] = set()
        self._has_put_off = self._is_muted = False
        self._parsed: tuple[bytes, Values] = b"", {}

    @property
    def is_dirty(self) -> bool:
        return self._host_changes.is_dirty or self._inside_changes.is_dirty

    def fill(self, watcher: Watcher, borrowed: str | None) -> None:
        """Makes the sandbox's repository. It borrows the host's objects at that path, or else is sent them."""
        outside, inside = self._read_host(watcher), self.inside
        for folder in ("objects/info", "objects/pack", "refs/heads", "refs/tags", "hooks"):
            inside.tree.folder(inside.place(folder), make=True)
        if borrowed:
            inside.put("objects/info/alternates", [os.fsencode(f"{borrowed}\n")])
        for name in ("shallow", "info/sparse-checkout"):
            if content := self.host.tree_of(name).read(name, limits.GIT_FILE_BYTES):
                inside.put(name, [content])
        if self.host.prefix:
            inside.put("info/sparse-checkout", [os.fsencode(f"/{_escaped(self.host.prefix)}/\n")])
        self.objects.send(inside, () if borrowed else tips_of(outside), ())
        self._index.fill(sends_objects=not borrowed)
        for name in sorted(filter(values.is_file, outside)):
            self._send_file(name, outside[name])
        self._put_config(outside)
        inside.put(MARK, [b""])
        inside.fill_refs({name: each for name, each in outside.items() if values.is_ref(name) or name == STASH})
        for name, version in outside.items():
            self._agreed.set(name, version)
        self._agreed.save()
        self._watch(watcher, self._inside_changes, inside.tree, inside.folder)
        self._parsed = inside.read("config"), {name: each for name, each in outside.items() if name.startswith(CONFIG)}

    def adopt(self, watcher: Watcher) -> None:
        """The sandbox has made its repository, and the host's is new and empty."""
        self.inside.put(MARK, [b""])
        for name, version in self._read_host(watcher).items():
            if name == HEAD:
                self._agreed.set(name, version)
        self._agreed.save()

    def look_inside_again(self) -> None:
        self._inside_changes.is_dirty = True

    def refresh_host(self, watcher: Watcher) -> bool:
        """Returns whether anything may have changed."""
        if not self._host_changes.is_dirty:
            return False
        self._inside_changes.is_dirty = True
        try:
            self._read_host(watcher)
        except (Refused, Changed):  # The round meets it again, and reports it.
            self._host_changes.is_dirty = True
        return True

    def take_settled(self, change: Held) -> bool:
        """As for a file."""
        self._host_changes.is_dirty = True
        if change.after is not None and change.after.kind is Kind.UNREAD:
            self._is_muted = True
            return False
        if change.item.name.startswith(INDEX):
            self._index.settle(change.item.name, change.after)
        else:
            self._agreed.set(change.item.name, change.after)
        return True

    def dispute(self, file: str) -> None:
        """What was last agreed of that file's values no longer holds, so those that differ are in conflict."""
        self._host_changes.is_dirty = True
        if file == "index":
            return self._index.dispute()
        if file == "config":
            names = [name for name in self._agreed.listing if name.startswith(CONFIG)]
        else:
            names = [STASH if file.endswith("refs/stash") else file]
        for name in names:
            self._agreed.set(name, value(f"{values.SYMBOLIC}refs/unknown") if name == HEAD else None)
        self._agreed.save()

    def index_delivered(self) -> None:
        self._index.delivered()

    def round(self, watcher: Watcher, journal: Journal, ledger: Ledger, is_thorough: bool, message: str) -> None:
        if not (self.is_dirty or (is_thorough and self._has_put_off)):
            return
        self._inside_changes.is_dirty = self._has_put_off = False
        try:
            self._watch(watcher, self._inside_changes, self.inside.tree, self.inside.folder)
            outside = self._read_host(watcher) if self._host_changes.is_dirty else self._outside
            if self.inside.has("index.lock") and not is_thorough:  # git is at work.
                self._has_put_off = True
            elif self.inside.has(HEAD):  # Else it has been removed, and that removes nothing outside.
                self._round(outside, journal, ledger, is_thorough, message)
        except Changed:
            self._inside_changes.is_dirty = True
        except (Refused, OSError) as error:
            self._has_put_off = True
            reason = str(error) if isinstance(error, Refused) else f"it cannot be read or written: {error.strerror}"
            ledger.hold(self.top, {} if self._is_muted else {WHOLE: (Version(Kind.UNREAD), reason)}, lambda _: None)

    def _round(self, outside: Values, journal: Journal, ledger: Ledger, is_thorough: bool, message: str) -> None:
        agreed, inside, staged = self._agreed.listing, self._read_inside(), self._index.staged()
        inside.setdefault(HEAD, agreed[HEAD])
        if is_replaced := not self.inside.has(MARK):
            inside = {**agreed, **inside}
        changed = {name: inside.get(name) for name in agreed.keys() | inside if inside.get(name) != agreed.get(name)}
        if len([name for name in changed if values.is_ref(name)]) > limits.REF_CHANGES:
            raise Refused(f"over {limits.REF_CHANGES:,} of its refs have changed")
        known = tips_of(outside)
        refused = self._check(
            {name: each for name, each in changed.items() if each != outside.get(name)}, staged, known
        )

        def objection(name: str) -> str | None:
            version = staged[name].after if name in staged else inside.get(name)
            if is_replaced or name in refused:
                return refused.get(name, _REPLACED)
            if version is None and (values.is_ref(name) or name == STASH):
                if name == values.branch_of(inside[HEAD]) == values.branch_of(outside.get(HEAD)):
                    return "the branch that is checked out has gone"
                if not is_thorough:  # It may be the start of `rm -r .git`.
                    return _LATER
            if name.startswith(values.STATE_FILES) and not is_thorough:  # git may be in the middle of it.
                return _LATER
            return self.outbound.judge(name, version, self._content(name, version), known)

        unsettled = {
            name
            for name in {*agreed, *outside, *inside}
            if not agreed.get(name) == outside.get(name) == inside.get(name)
        }
        planned = plan(unsettled, agreed, outside, inside, objection, has_folders=False)
        held = planned.hold | {name: reason for name in staged if (reason := objection(name))}
        branch, hosts_branch = values.branch_of(inside[HEAD]), values.branch_of(outside.get(HEAD))
        checkout = functools.partial(_is_checkout, {branch, hosts_branch})
        causes = [reason for name, reason in held.items() if _is_checkout({branch}, name)]
        if cause := min(causes, key=lambda each: each == _LATER, default=None):
            others = [name for name in (*planned.write_back, *staged) if checkout(name) and name not in held]
            theirs = f"it goes with the sandbox's checkout, and {cause}" if cause.endswith(CARRIES_HELD) else cause
            held |= {name: theirs if name == hosts_branch != branch else cause for name in others}
        after = {
            name: staged[name].after if name in staged else inside.get(name) for name in {*changed, *staged, *held}
        }
        writing = {name: after[name] for name in (*planned.write_back, *staged) if name not in held}
        held |= self._write_back(writing, staged, journal, ledger, message)
        if not is_replaced:
            sending = [name for name in planned.send if not (cause and checkout(name))]
            self._send(sending, outside, inside, with_index=not any(name in held for name in staged) and not cause)
        for name in planned.agree:
            self._agreed.set(name, inside.get(name))
        self._agreed.save()
        self._has_put_off |= _LATER in held.values() or bool(refused)
        now_held = {
            name: (Version(Kind.UNREAD) if name in refused else after[name], reason)
            for name, reason in held.items()
            if reason != _LATER and not (name in refused and self._is_muted)
        }
        before = functools.cache(lambda: self.host.current(name for name in now_held if not values.is_file(name)))
        ledger.hold(
            self.top,
            now_held,
            lambda name: fingerprint(self.host.tree_of(name), name) if values.is_file(name) else before().get(name),
        )

    def _check(
        self, changed: Mapping[str, Version | None], staged: Mapping[str, Change], known: set[str]
    ) -> dict[str, str]:
        """Returns the names whose objects git refuses, with its reason."""
        groups = [{name: values.objects_of(name, each)} for name, each in changed.items()]
        groups.append({name: values.objects_of(name, each.after) for name, each in staged.items()})
        groups = [group for group in groups if any(ids - self._checked - known for ids in group.values())]
        refused: dict[str, str] = {}
        # All at once; and if that fails, one by one, so that one bad commit does not hold back the rest.
        for attempt in ([{name: ids for group in groups for name, ids in group.items()}], groups) if groups else ():
            refused = {}
            for group in attempt:
                try:
                    self.objects.check(self.inside, wanted := set().union(*group.values()) - self._checked, known)
                    self._checked |= wanted
                except Refused as refusal:
                    refused |= dict.fromkeys(group, str(refusal))
            if not refused or len(groups) > 20:
                break
        return refused

    def _write_back(
        self,
        writing: Mapping[str, Version | None],
        staged: Mapping[str, Change],
        journal: Journal,
        ledger: Ledger,
        message: str,
    ) -> dict[str, str]:
        """Returns those that turned out to be held."""
        if not writing:
            return {}
        self.objects.deliver_lfs(self.inside)
        changes = [
            Change(Item(name, self.top), staged[name].before if name in staged else self._raw(name), version)
            for name, version in writing.items()
            if not values.is_file(name)
        ]
        failures: dict[Item, Exception] = dict(write_values(self.host, self.objects, journal, changes, message))
        present = {name: version for name, version in writing.items() if version is not None}
        for name in in_order(filter(values.is_file, writing), present):
            tree, version = self.host.tree_of(name), writing[name]
            is_expected = functools.partial(self._is_as_read, name)
            failures |= write_back(
                tree, journal, [Wanted(Item(name, self.top), version, is_expected, self._content(name, version))]
            )
        for name in writing.keys() - staged.keys() - {item.name for item in failures}:
            self._agreed.set(name, writing[name])
        written = [Item(name, self.top) for name in writing]
        written = [each for each in written if each not in failures and not is_folder(writing[each.name])]
        ledger.wrote(written, deleted=[each for each in written if writing[each.name] is None])
        self._host_changes.is_dirty = True
        self._has_put_off |= bool(failures)
        return {item.name: str(error) if isinstance(error, Refused) else _LATER for item, error in failures.items()}

    def _send(self, names: list[str], outside: Values, inside: Values, with_index: bool) -> None:
        arriving = {each for name in names for each in values.objects_of(name, outside.get(name))}
        if arriving:
            self.objects.send(self.inside, arriving, self.host.existing(tips_of(self._agreed.listing)))
        settings = [name for name in names if name.startswith(CONFIG)]
        for name in sorted(names, key=lambda each: each == HEAD):
            if values.is_file(name):
                self._send_file(name, outside.get(name))
            elif name not in settings:
                self.inside.move_ref(name, inside.get(name), outside.get(name))
            if name not in settings:
                self._agreed.set(name, outside.get(name))
        if settings:
            merged = {name: each for name, each in inside.items() if name not in settings}
            with self.inside.locked("config", lambda: self.inside.read("config") == self._parsed[0]):
                self._put_config(merged | {name: outside[name] for name in settings if name in outside})
            for name in settings:
                self._agreed.set(name, outside.get(name))
        if with_index:
            self._index.send()

    def _send_file(self, name: str, version: Version | None) -> None:
        is_file = version is not None and version.kind is Kind.FILE
        with contextlib.suppress(OSError):  # A folder that the sandbox has more in.
            self.inside.put_version(
                name, version, self.host.tree_of(name).content(name, version) if version and is_file else ()
            )

    def _put_config(self, listing: Values) -> None:
        settings = {
            name.removeprefix(CONFIG): each.content for name, each in listing.items() if name.startswith(CONFIG)
        }
        self.inside.put("config", [config.render({**self._own_settings, **settings})])

    def _read_host(self, watcher: Watcher) -> Values:
        self._host_changes.is_dirty = False
        for tree in (self.host.tree_of(HEAD), self.host.shared_files):
            self._watch(watcher, self._host_changes, tree, "")
        found = self.host.refs() | {CONFIG + key: value(text) for key, text in self.host.read_config().items()}
        for key, text in self.host.local.items():  # What the sandbox has set is no secret from it.
            if self._agreed.listing.get(CONFIG + key) == value(text):
                found[CONFIG + key] = value(text)
        found |= files_of(self.host.shared_files, values.SHARED_FILES) | files_of(
            self.host.tree_of(HEAD), values.STATE_FILES
        )
        self._outside = {
            name: each for name, each in found.items() if name.removeprefix(CONFIG) not in self._own_settings
        }
        return self._outside

    def _read_inside(self) -> Values:
        if (text := self.inside.read("config", limits.SEARCHED_BYTES)) != self._parsed[0]:
            listed = os.fsdecode(self.host.git("config", "--file", "-", "--no-includes", "--list", "-z", given=text))
            settings = config.gather(config.parse(listed))
            self._parsed = text, {CONFIG + k: value(v) for k, v in settings.items() if k not in self._own_settings}
        return self.inside.refs() | self._parsed[1] | files_of(self.inside.tree, _FILES, self.inside.folder)

    def _raw(self, name: str) -> Version | None:
        if not name.startswith(CONFIG):
            return self._outside.get(name)
        return None if (text := self.host.local.get(name.removeprefix(CONFIG))) is None else value(text)

    def _is_as_read(self, name: str, _: object) -> bool:
        return files_of(self.host.tree_of(name), [name]).get(name) == self._outside.get(name)

    def _content(self, name: str, version: Version | None) -> Iterable[bytes]:
        return (
            self.inside.tree.content(self.inside.place(name), version) if version and version.kind is Kind.FILE else ()
        )

    def _watch(self, watcher: Watcher, listener: _Changes, tree: Tree, start: str) -> None:
        tree.forget()
        pending = [start, *(paths.join(start, each) for each in _WATCHED)]
        for count, folder in enumerate(pending):
            with contextlib.suppress(Changed, OSError):
                watcher.watch(listener, folder, opened := tree.folder(folder))
                if folder.startswith(paths.join(start, "refs")) and count < limits.REF_CHANGES:
                    with os.scandir(opened) as entries:
                        pending += [f"{folder}/{each.name}" for each in entries if each.is_dir(follow_symlinks=False)]


def _is_checkout(branches: set[str | None], name: str) -> bool:
    """HEAD, its branch, the index and an unfinished merge or rebase make sense only together."""
    return name == HEAD or name in branches or name.startswith((INDEX, *values.STATE_FILES))


def _escaped(path: str) -> str:
    return "".join(f"\\{each}" if each in "*?[\\ " else each for each in path)
