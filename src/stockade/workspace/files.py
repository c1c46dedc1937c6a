"""One round for a workspace's files: see what each side has changed, plan, and carry the plan out."""

import contextlib
import errno
import functools
import os
import stat
from collections.abc import Callable, Iterable

from stockade.linux import no_links
from stockade.model import limits
from stockade.workspace import paths, rules
from stockade.workspace.host_side import HostSide
from stockade.workspace.ledger import Ledger, fingerprint
from stockade.workspace.outbound import Outbound
from stockade.workspace.plan import in_order, plan
from stockade.workspace.sandbox_side import SandboxSide
from stockade.workspace.side import Found
from stockade.workspace.state.agreed import Agreed
from stockade.workspace.state.folder import remove_tree
from stockade.workspace.state.journal import Journal
from stockade.workspace.state.run import Held
from stockade.workspace.tree import Tree, stamp_of
from stockade.workspace.versions import Change, Changed, Item, Kind, Refused, Version, is_folder
from stockade.workspace.write_back import NotEmpty, Wanted, write_back
from stockade.workspace.writer import Writer
from stockade.workspace.zones import Zone, Zones

AFTER_A_RESTART = "the machine went down before it was written back, so it may be damaged"
REMOVED = "removed"  # A folder among the drafts.
_CHANGING = "it is still changing"
_UNKNOWN = Version(Kind.UNREAD, 0, "unknown")  # What the host had, where it has changed a lent file since the start.


class FileSync:
    def __init__(
        self,
        host: HostSide,
        sandbox: SandboxSide,
        agreed: Agreed,
        zones: Zones,
        outbound: Outbound,
        journal: Journal,
        ledger: Ledger,
        drafts: Tree,
        began: int,
    ) -> None:
        self._host, self._sandbox, self._agreed, self._zones = host, sandbox, agreed, zones
        self._outbound, self._journal, self._ledger, self._began = outbound, journal, ledger, began
        self._into_copy, self._drafts = Writer(sandbox.tree, drafts), drafts
        self._unsettled: set[str] = set()
        self._verdicts: dict[str, tuple[Version | None, str | None]] = {}
        self._is_first_round = not journal.is_undone
        self._muted: set[str] = set()  # Unlisted folders that the user has dealt with.
        self.suspect = {item.name: each.after for item, each in ledger.held.items() if each.reason == AFTER_A_RESTART}

    def start_afresh(self, prepare_loans: Callable[[], list[str]]) -> list[str]:
        """Makes the copy what the host has, whatever an earlier sandbox left in it. None runs in it now.
        Returns the folders that it has made."""
        on_host = self._host.survey()
        self._host.observe(on_host, lambda path: path not in self._agreed.listing)
        self._forget({*prepare_loans(), *self._emptied_dependencies()}, on_host)
        self._sandbox.most_paths = self._sandbox.room_in_bytes = 2**62
        for path, seen in (left := self._sandbox.survey()).items():
            if self._zones.of(path) is None:
                is_plain = seen is None or stat.S_ISREG(seen.st_mode)
                version = seen and (_UNKNOWN if is_plain else self._sandbox.tree.version(path, seen))
                if seen is not None and version is None:
                    os.unlink(paths.name_of(path), dir_fd=self._sandbox.tree.folder(paths.parent(path)))
                self._sandbox.set(path, version)
                self._agreed.set(path, version)
        if self._sandbox.unlisted:
            raise OSError(errno.EIO, "the copy cannot be listed")
        changed = [path for path in {*on_host, *left} if self._host.listing.get(path) != self._agreed.listing.get(path)]
        for path in in_order(changed, self._host.listing):
            self._send(path, is_alone=True)
        self._settle({*on_host, *left})
        return [path for path in changed if is_folder(self._sandbox.listing.get(path))]

    def round(self, is_thorough: bool, before_judging: Callable[[], None], distrusts: bool) -> None:
        """`is_thorough`: someone waits for the result, so nothing is put off. `distrusts`: every change is suspect."""
        host, sandbox, agreed = self._host, self._sandbox, self._agreed.listing
        for path, kind in self._zones.lent.items() if is_thorough else ():
            if kind is Zone.LENT_DATA and path not in sandbox.lent_files:  # Older kernels tell of no write there.
                sandbox.look_again(path, with_contents=True)
        on_host = host.survey()
        sandbox.most_paths = len(host.listing) + len(on_host) + max(0, limits.NEW_FILES - self._journal.added)
        sandbox.room_in_bytes = limits.WRITTEN_BYTES - self._journal.grown
        sandbox.observe(inside := sandbox.survey(), waits_for_rest=not is_thorough)
        host.observe(on_host, lambda path: path not in agreed and path not in sandbox.listing)
        self._unsettled |= {*on_host, *inside, *self._look_beneath_overlays(inside)}
        if is_thorough:
            self._verdicts.clear()
        self._learn_links()
        before_judging()
        zoned = {path: zone for path in self._unsettled if (zone := self._zones.of(path))}
        one_way = [path for path, zone in zoned.items() if zone is Zone.DEPENDENCIES]
        for path in in_order([each for each in one_way if host.listing.get(each) != agreed.get(each)], host.listing):
            self._send(path)
        self._unsettled -= {path for path, zone in zoned.items() if zone is not Zone.LENT_DATA}
        if self._is_first_round:
            self._recognise_own_writes()
        if distrusts:
            self.suspect |= {path: sandbox.listing.get(path) for path in self._unsettled}
        planned = plan(self._unsettled, agreed, host.listing, sandbox.listing, self._objection)
        for path in planned.send:
            if path not in zoned:  # A layer must not change beneath its overlay.
                self._send(path)
        held = {path: (sandbox.listing.get(path), why) for path, why in planned.hold.items() if why != _CHANGING}
        held |= self._write_back(planned.write_back)
        unlisted = {path: reason for path, reason in sandbox.unlisted.items() if path not in self._muted}
        held |= {path: (Version(Kind.UNREAD), reason) for path, reason in unlisted.items()}
        self._ledger.hold(None, held, functools.partial(fingerprint, host.tree))
        self._settle(self._unsettled)

    def take_settled(self, change: Held) -> bool:
        """The host's version now wins over this one of the sandbox's. Returns whether that is all there is to it."""
        if change.after == Version(Kind.UNREAD):
            self._muted.add(change.item.name)
            return False
        self._agreed.set(path := change.item.name, change.after)
        self._unsettled.add(path)
        self._host.look_again(path)
        return True

    def dispute(self, path: str) -> None:
        self._agreed.set(path, _UNKNOWN)
        self._agreed.save()
        self._unsettled.add(path)

    def _settle(self, looked_at: Iterable[str]) -> None:
        host, sandbox, unsettled = self._host, self._sandbox, set()
        for path in looked_at:
            if (version := host.listing.get(path)) == sandbox.listing.get(path):
                self._agreed.set(path, version, host.stamps.get(path, 0), sandbox.stamps.get(path, 0))
                self._verdicts.pop(path, None)
            else:
                unsettled.add(path)
        self._unsettled = unsettled
        self._learn_links()
        self._agreed.save()

    def _learn_links(self) -> None:
        if self._host.links_changed:
            self._host.links_changed = False
            self._outbound.learn_links(self._host.links)
            self._verdicts.clear()

    def _recognise_own_writes(self) -> None:
        """After a crash, the host may have a version that we wrote and did not get to note."""
        for path in self._unsettled:
            known, outside = self._journal.latest.get(Item(path)), self._host.listing.get(path)
            if known and outside == known[1].after and self._agreed.listing.get(path) == known[1].earlier:
                self._agreed.set(path, outside)
        self._is_first_round = False

    def _objection(self, path: str) -> str | None:
        version = self._sandbox.listing.get(path)
        if (known := self._verdicts.get(path)) is None or known[0] != version:
            try:
                reason = self._outbound.judge(path, version, self._content(path, version))
            except (Changed, OSError):
                self._sandbox.look_again(path)
                return _CHANGING
            is_suspect = path in self.suspect and self.suspect[path] == version
            known = self._verdicts[path] = version, reason or (AFTER_A_RESTART if is_suspect else None)
        return known[1]

    def _content(self, path: str, version: Version | None) -> Iterable[bytes]:
        return self._sandbox.tree_of(path).content(path, version) if version and version.kind is Kind.FILE else ()

    def _send(self, path: str, is_alone: bool = False) -> None:
        """`is_alone`: no sandbox runs in the copy."""
        host, sandbox, tree = self._host, self._sandbox, self._sandbox.tree
        content: Iterable[bytes] = ()
        modified = None
        if (version := host.listing.get(path)) is not None and version.kind in (Kind.FILE, Kind.UNREAD):
            if (shown := host.read(path)) is not None:
                content = host.tree.content(path, shown.version) if shown.data is None else [shown.data]
                modified = shown.found.st_mtime_ns
            if (version := host.listing.get(path)) == self._agreed.listing.get(path) == sandbox.listing.get(path):
                return
            if shown is None and version is not None:
                return
        is_one_way = self._zones.of(path) is Zone.DEPENDENCIES
        try:
            seen = None if is_alone and not is_one_way and path not in sandbox.listing else tree.look(path)
            if not (is_alone or is_one_way or self._is_as_listed(path, seen)):
                raise Changed(path)
            if (is_alone or is_one_way) and seen is not None and stat.S_ISDIR(seen.st_mode) and not is_folder(version):
                self._remove_folder(path, is_alone)
                seen = None
            if is_alone and seen is None and version is not None and version.kind is Kind.FILE:
                written: os.stat_result | None = self._into_copy.create(path, version, content, modified)
            else:
                self._into_copy.write(Change(Item(path), None, version), seen, content, modified)
                written = None
        except (Changed, OSError) as error:
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            if not is_one_way:
                if isinstance(error, Changed):
                    sandbox.look_again(path)
                    host.look_again(path)
                return
            written = None
        if is_alone and written is None and version is not None and version.kind is Kind.FILE:
            written = tree.look(path)
        sandbox.set(path, version, stamp_of(written) if written else 0)
        if not is_alone:  # A start settles all its paths at its end.
            self._agreed.set(path, version, host.stamps.get(path, 0), sandbox.stamps.get(path, 0))

    def _remove_folder(self, path: str, is_alone: bool) -> None:
        """With all that it holds, since what is left of a package would still be taken for one. Beside a running
        sandbox it is only moved out of sight, and the copy's next start removes it."""
        name, parent = paths.name_of(path), self._sandbox.tree.folder(paths.parent(path))
        try:
            os.rmdir(name, dir_fd=parent)
        except OSError:
            if is_alone:
                remove_tree(f"{self._sandbox.tree.top}/{path}")
            else:
                os.rename(name, os.urandom(8).hex(), src_dir_fd=parent, dst_dir_fd=self._drafts.folder(REMOVED, True))
        self._sandbox.tree.forget()

    def _is_as_listed(self, path: str, seen: os.stat_result | None) -> bool:
        if seen is not None and (stamp := self._sandbox.stamps.get(path)) and stamp == stamp_of(seen):
            return True
        listed = self._sandbox.listing.get(path)
        if seen is not None and stat.S_ISREG(seen.st_mode) and listed is not None:
            if listed.kind is Kind.UNREAD:
                return listed.content.endswith(f"\0{seen.st_ino} {seen.st_mtime_ns}")
            if listed.size != seen.st_size:
                return False
        return (seen is None or listed is not None) and (seen and self._sandbox.tree.version(path, seen)) == listed

    def _write_back(self, changed: list[str]) -> dict[str, tuple[Version | None, str]]:
        """Returns those that turned out to be held."""
        host, sandbox, wanted = self._host, self._sandbox, []
        for path in changed:
            version = sandbox.listing.get(path)
            content = self._content(path, version)
            with contextlib.suppress(Changed, OSError):
                seen = sandbox.tree_of(path).look(path) if version and version.kind is Kind.FILE else None
                if seen and version and path in host.inbound.masked and version.size <= limits.SEARCHED_BYTES:
                    content = [data := host.inbound.restored(path, b"".join(content))]
                    version = Version.of_bytes(data, version.mode)
                is_expected = functools.partial(self._host_is_as_listed, path)
                wanted.append(Wanted(Item(path), version, is_expected, content, seen and seen.st_mtime_ns))
        failures, held = write_back(host.tree, self._journal, wanted), {}
        was_there, is_there = set[Item](), set[Item]()
        for each in wanted:
            path, failure = each.item.name, failures.get(each.item)
            version = sandbox.listing.get(path)
            if failure is None:
                if _is_file_or_link(host.listing.get(path)):
                    was_there.add(each.item)
                if _is_file_or_link(version):
                    is_there.add(each.item)
                host.set(path, version)
            elif not isinstance(failure, Refused):
                host.look_again(path)
                sandbox.look_again(path)
            elif not (isinstance(failure, NotEmpty) and version is None):
                held[path] = self._verdicts[path] = version, str(failure)
        written = [each.item for each in wanted if each.item in was_there or each.item in is_there]
        self._ledger.wrote(written, deleted=was_there - is_there, added=is_there - was_there)
        return held

    def _host_is_as_listed(self, path: str, seen: os.stat_result | None) -> bool:
        if (listed := self._host.listing.get(path)) is not None and listed.kind is Kind.UNREAD:
            return listed == fingerprint(self._host.tree, path)
        return self._host.is_as_listed(path, seen)

    def _look_beneath_overlays(self, inside: Found) -> list[str]:
        """Of lent data the copy holds only the changes, so the host is looked at only where those are."""
        host, touched = self._host, []
        for path, seen in inside.items() if self._zones.lent else ():
            if self._zones.of(path) is Zone.LENT_DATA:
                touched.append(path)
                if seen is not None and (not stat.S_ISDIR(seen.st_mode) or self._is_opaque(path)):
                    with contextlib.suppress(OSError):
                        touched += [each for each, _ in host.tree.walk(path) if not rules.names_cache(each)]
        for path in touched:
            with contextlib.suppress(OSError):
                seen = host.tree.look(path)
                if (
                    seen
                    and stat.S_ISREG(seen.st_mode)
                    and (path in host.inbound.masked or path in host.inbound.left_out)
                ):
                    host.read(path)
                elif seen and path in self._agreed.listing and self._agreed.listing[path].kind is Kind.FILE:
                    host.set(
                        path, host.tree.version(path, seen) if seen.st_size <= limits.WRITTEN_FILE_BYTES else _UNKNOWN
                    )
                else:
                    host.set(path, fingerprint(host.tree, path))
                if seen is not None and path not in self._agreed.listing:
                    is_as_lent = stat.S_ISDIR(seen.st_mode) or seen.st_ctime_ns < self._began
                    self._agreed.set(path, host.listing.get(path) if is_as_lent else _UNKNOWN)
        return touched

    def _is_opaque(self, folder: str) -> bool:
        """How overlayfs marks a folder that was removed and made again."""
        try:
            return os.getxattr(no_links.path_to(self._sandbox.tree.folder(folder)), "user.overlay.opaque") == b"y"
        except (Changed, OSError):
            return False

    def _emptied_dependencies(self) -> list[str]:
        """Where an earlier sandbox removed all of the host's, they are sent again."""
        tree, emptied = self._sandbox.tree, []
        for top, zone in self._zones.on_host.items():
            if zone is Zone.DEPENDENCIES and top in self._agreed.listing and not self._zones.of(paths.parent(top)):
                try:
                    emptied += [] if tree.names(top) else [top]
                except Changed:
                    emptied.append(top)
        return emptied

    def _forget(self, emptied: set[str], on_host: Found) -> None:
        """The copy has nothing at or beneath these paths any more."""
        beneath = tuple(f"{each}/" for each in emptied)
        for path in [each for each in self._agreed.listing if each in emptied or each.startswith(beneath)]:
            self._agreed.set(path, None)
            self._sandbox.set(path, None)
            if paths.first_in(path, self._zones.lent):
                self._host.set(path, None)
            on_host[path] = None


def _is_file_or_link(version: Version | None) -> bool:
    return version is not None and not is_folder(version)
