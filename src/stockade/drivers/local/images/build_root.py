"""Puts the root folder of a build together: its base, read-only, beneath overlays that take all that it writes.

Runs in a thread with private mounts, in the place of `RootFolder`. A build has no workspace, mount or volume.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from stockade.drivers.driver import Plan
from stockade.drivers.local import harness
from stockade.drivers.local.files import id_maps, masks
from stockade.drivers.local.files.borrowed import PLAIN
from stockade.drivers.local.files.disks import Disks
from stockade.drivers.local.files.id_maps import BUILD_IDS, FIRST_BUILD_ID
from stockade.drivers.local.images import host_base, host_etc, host_image
from stockade.drivers.local.images.changes import Changes
from stockade.drivers.local.images.layers import SharedLayers
from stockade.install.home import is_rootless
from stockade.linux import kernel, no_links
from stockade.linux.harness import CERTIFICATES, roots_of
from stockade.model.errors import SandboxFailed
from stockade.model.spec import BUILD_APT_CONFIG, BUILD_TRUST_BUNDLE, HOME, WORKSPACE

_SCRATCH = {"/tmp": 0o1777, HOME: 0o700}
_NEVER_KEPT = ("/.stockade", "/proc", "/sys", "/dev", CERTIFICATES, *_SCRATCH)
# Packages add accounts, so a build has the image's own. These are for an image that has none.
_ACCOUNTS = {"etc/passwd": "root:x:0:0:root:/root:/bin/sh\n", "etc/group": "root:x:0:\n"}
_APT_CONFIG = f'Acquire::https::CAInfo "{BUILD_TRUST_BUNDLE}";\nAPT::Keep-Downloaded-Packages "false";\n'
_APT_WITH_ONE_ID = 'APT::Sandbox::User "root";\n'  # apt checks that it has become `_apt`.


class BuildRoot:
    def __init__(self, disk: Path, plan: Plan, disks: Disks, files: Path | None, layers: SharedLayers) -> None:
        """`files` are the base's. On the host image they are what earlier builds have added, if any."""
        self._disk, self._plan, self._disks, self._files = disk, plan, disks, files
        self._layer = partial(layers.get, disk.parent)
        self._root = disk.with_name("root")
        self._uppers: dict[str, str] = {}

    def build(self, hidden: Iterable[str]) -> tuple[Path, Changes]:
        self._disks.mount_scratch(self._disk.parent, self._plan.spec.resources.disk, self._disk)
        self._root.mkdir(exist_ok=True)
        is_host, own, fallback = self._plan.spec.image.is_host, self._fresh_folder(), self._fresh_folder()
        static_programs = harness.static_programs(has_host_libraries=is_host)
        self._write_harness(own, static_programs)
        self._write_fallback(fallback)
        roots = roots_of(self._plan.trust_bundle)
        trust = self._layer("roots", partial(harness.write_roots, roots), roots)
        left_out = {*_NEVER_KEPT, *(f"/{each.relative_to(own)}" for each in own.rglob("*") if _is_no_folder(each))}
        if is_host:
            self._mount_host([own, trust], fallback, hidden)
        else:
            assert self._files is not None
            self._overlay("/", [self._view(str(each)) for each in (own, trust, self._files, fallback)])
        for path, program in static_programs.items():
            with no_links.opened(program) as source, no_links.opened(str(self._root), path) as target:
                kernel.bind(source, target, kernel.SEALED)
        for path, mode in _SCRATCH.items():
            (folder := self._roots_folder()).chmod(mode)
            with no_links.opened(str(folder)) as source, no_links.opened(str(self._root), path) as target:
                kernel.bind(source, target, PLAIN)
        disk = os.open(self._disk, os.O_PATH | os.O_CLOEXEC)
        return self._root, Changes(disk, self._uppers, frozenset(left_out))

    def _write_harness(self, own: Path, static_programs: Iterable[str]) -> None:
        harness.write(own, self._plan)
        for name in (*_ACCOUNTS, "etc/nsswitch.conf"):
            (own / name).unlink()
        for path in _SCRATCH:
            (own / path[1:]).mkdir(parents=True)
        for path in static_programs:
            (own / path[1:]).touch()
        (own / BUILD_TRUST_BUNDLE[1:]).write_text(self._plan.trust_bundle)
        (own / BUILD_APT_CONFIG[1:]).write_text(_APT_CONFIG + (_APT_WITH_ONE_ID if is_rootless() else ""))

    def _write_fallback(self, layer: Path) -> None:
        for path in ("/etc", self._plan.spec.image.workdir or WORKSPACE):
            with no_links.opened(str(layer), path, create_on=self._disk.stat().st_dev):
                pass
        for name, text in _ACCOUNTS.items():
            (layer / name).write_text(text)

    def _mount_host(self, harness_layers: list[Path], fallback: Path, hidden: Iterable[str]) -> None:
        """An overlay does not reach into other file systems, so each of the host's folders has its own."""
        shown = host_image.make_system_folders(fallback)
        databases = host_base.furnish(fallback)
        folders = [*shown, *filter(os.path.isdir, host_image.mounts_within(shown)), *databases]
        added = [self._files] if self._files else []
        etc = self._layer("/etc for builds", host_etc.copy_for_builds)
        self._overlay("/", [self._view(str(each)) for each in (*harness_layers, *added, fallback, etc)])
        for folder in folders:
            lowers = [self._view(str(each), folder) for each in added if host_base.has_folder(each, folder)]
            lowers += [self._without_private(folder)] if folder in databases else []
            self._overlay(folder, [*lowers, self._view(folder, may_stay_unmapped=folder not in shown)])
        covers = masks.Masks(self._fresh_folder())
        for folder in shown:
            host_image.hide_within(self._root, folder, hidden, covers)
            with no_links.opened(str(self._root), folder) as mounted:
                covers.hide(mounted, host_base.private_paths(folder))

    def _without_private(self, folder: str) -> Path:
        """A layer of whiteouts. A cover would not do: dpkg and apt make their locks and drafts under these names."""
        layer = self._fresh_folder()
        for path in filter(None, host_base.private_paths(folder)):
            (layer / path).parent.mkdir(parents=True, exist_ok=True)
            os.mknod(layer / path, stat.S_IFCHR)
        return self._view(str(layer))

    def _view(self, base: str, path: str = "", may_stay_unmapped: bool = False) -> Path:
        """Read-only, with each owner as the same one in the build's user namespace."""
        view, idmap = self._fresh_folder(), None if is_rootless() else id_maps.shifted(FIRST_BUILD_ID, BUILD_IDS)
        with no_links.opened(base, path) as source, no_links.opened(str(view)) as target:
            try:
                kernel.bind(source, target, kernel.SEALED, idmap)
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.EPERM):
                    raise
                if not may_stay_unmapped:
                    raise SandboxFailed(
                        f"{base} is on a file system without idmapped mounts, which a build needs; "
                        "keep STOCKADE_HOME on ext4, XFS or Btrfs, and build from an image that was pulled"
                    ) from None
                kernel.bind(source, target, kernel.SEALED)
        return view

    def _overlay(self, path: str, lowers: Sequence[Path]) -> None:
        """With no redirects and no copies of metadata alone, the upper folder says all by itself."""
        upper, work = self._roots_folder(), self._fresh_folder()
        self._uppers[path] = upper.name
        with contextlib.ExitStack() as stack:
            at = no_links.path_to(stack.enter_context(no_links.opened(str(self._disk))))
            target = no_links.path_to(stack.enter_context(no_links.opened(str(self._root), path)))
            options = f"lowerdir={':'.join(f'{at}/{each.name}' for each in lowers)},"
            options += f"upperdir={at}/{upper.name},workdir={at}/{work.name},index=off,"
            options += "userxattr" if is_rootless() else "redirect_dir=off,metacopy=off"
            try:
                kernel.mount("overlay", target, PLAIN, options)
            except OSError as error:
                raise SandboxFailed(
                    f"cannot mount {path} for the build ({error.strerror}); that needs Linux 5.19 or later"
                ) from None
        if is_rootless() and not _takes_user_attributes(work):
            raise SandboxFailed("without root, a build needs Linux 6.6 or later; run the command with sudo")

    def _fresh_folder(self) -> Path:
        (folder := self._disk / str(len(os.listdir(self._disk)))).mkdir()
        return folder

    def _roots_folder(self) -> Path:
        folder = self._fresh_folder()
        if not is_rootless():
            os.chown(folder, FIRST_BUILD_ID, FIRST_BUILD_ID)
        return folder


def _is_no_folder(path: Path) -> bool:
    return path.is_symlink() or not path.is_dir()


def _takes_user_attributes(folder: Path) -> bool:
    try:
        os.setxattr(folder, "user.trial", b"")
    except OSError:
        return False
    return True
