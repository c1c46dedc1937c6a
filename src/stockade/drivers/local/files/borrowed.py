"""Mounts what a sandbox has of the host's folders: its workspace's copy, and overlays of what it borrows.

No host folder is ever mounted writable, and through an overlay none of the host's sockets or pipes is alive.
"""

import contextlib
import errno
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from stockade.drivers.local.files import id_maps
from stockade.install.home import is_rootless
from stockade.linux import kernel, no_links
from stockade.model.errors import SandboxFailed
from stockade.model.spec import GID, UID, WORKSPACE
from stockade.model.workspace_layout import COVERS, FILES, LENT_FILES, WORK, WorkspaceLayout
from stockade.workspace import lending
from stockade.workspace.inbound import Inbound, notes_on_secrets
from stockade.workspace.settings import Settings
from stockade.workspace.tree import Tree

PLAIN = kernel.NO_SUID | kernel.NO_DEV

Place = Callable[[str], contextlib.AbstractContextManager[int]]


class Borrowed:
    def __init__(self, place: Place, fresh_folder: Callable[[], Path]) -> None:
        """`place` opens a path in the sandbox's root. `fresh_folder` makes one that the sandbox does not see."""
        self._place, self._fresh_folder = place, fresh_folder
        self.warnings: list[str] = []

    def mount_read_only(self, folder: str, reveal: tuple[str, ...], path: str) -> None:
        """A `--mount`, behind a layer that covers its secret files."""
        view, covers = self._view(folder), self._fresh_folder()
        with contextlib.closing(Tree(str(view))) as tree:
            inbound = Inbound(tree, Settings(folder, "", reveal=reveal), lambda _: None)
            lending.cover(tree, "", inbound, str(covers))
        self.warnings += [each for each in notes_on_secrets(inbound, f" in {folder}") if each not in self.warnings]
        covers.chmod(view.stat().st_mode & 0o777)
        for each in () if is_rootless() else (covers, *covers.rglob("*")):
            os.chown(each, UID, GID, follow_symlinks=False)
        with self._place(path) as target, _opened(covers, view) as layers:
            kernel.mount("overlay", no_links.path_to(target), kernel.SEALED, "lowerdir={}:{}".format(*layers))

    def mount_copy(self, folder: str, layout: WorkspaceLayout, path: str) -> None:
        copy = self._fresh_folder()
        state, inner = layout.copy.rsplit("/runs/", 1)  # Beneath its state, the folder's owner could put a link.
        with no_links.opened(state, f"runs/{inner}") as source, no_links.opened(str(copy)) as target:
            bind_as_owner(source, target, PLAIN, "STOCKADE_HOME")
        with no_links.opened(str(copy), FILES) as source, self._place(path) as target:
            kernel.bind(source, target, PLAIN)
        for number, lent in enumerate(layout.lent_folders):
            with _unless_moved(), self._place(f"{WORKSPACE}/{lent}") as target:
                lower = self._view(f"{folder}/{lent}", layout.owner)
                _overlay(target, copy, [f"{COVERS}/{number}"], lower, f"{FILES}/{lent}", str(number))
        if layout.lent_files:
            with no_links.opened(str(merged := self._fresh_folder())) as target:
                _overlay(target, copy, [], self._view(folder), LENT_FILES, "files")
            for lent in layout.lent_files:
                with (
                    _unless_moved(),
                    no_links.opened(str(merged), lent) as source,
                    self._place(f"{WORKSPACE}/{lent}") as target,
                ):
                    kernel.bind(source, target, PLAIN)

    def mount_objects(self, folder: str, owner: int, is_gvisor: bool, path: str) -> None:
        """A repository's, read-only. gVisor keeps folders open, which in an overlay would hide the packs of a later
        `git gc`; and it reaches no socket or pipe of the host's in any case."""
        with _unless_moved(), self._place(path) as target:
            if is_gvisor:
                with no_links.opened(str(self._view(folder, owner))) as source:
                    return kernel.bind(source, target, kernel.SEALED)
            with _opened(self._view(folder, owner), self._fresh_folder()) as layers:
                kernel.mount("overlay", no_links.path_to(target), kernel.SEALED, "lowerdir={}:{}".format(*layers))

    def overlay_of(self, folder: str, is_throwaway: bool) -> Path:
        """Out of the sandbox's sight, to bind parts of. What is written to a throw-away one stays on its own disk."""
        view, merged, other = self._view(folder), self._fresh_folder(), self._fresh_folder()
        with _opened(view, other, self._fresh_folder()) as layers:
            if is_throwaway:
                options = "lowerdir={},upperdir={},workdir={},userxattr,index=off".format(*layers)
                kernel.mount("overlay", str(merged), PLAIN, options)
            else:
                kernel.mount("overlay", str(merged), kernel.SEALED, "lowerdir={}:{}".format(*layers))
        return merged

    def _view(self, folder: str, owner: int | None = None) -> Path:
        """Read-only, and the agent's own. What `owner`'s process has named is shown with no more than their rights."""
        view = self._fresh_folder()
        with no_links.opened("/", folder) as source, no_links.opened(str(view)) as target:
            if owner not in (None, 0, os.fstat(source).st_uid):
                kernel.bind(source, target, kernel.SEALED)
            else:
                bind_as_owner(source, target, kernel.SEALED, folder, may_stay_unmapped=True)
        return view


def _overlay(target: int, copy: Path, covers: list[str], lower: Path, upper: str, work: str) -> None:
    with contextlib.ExitStack() as stack:

        def opened(base: Path, path: str = "", create_on: int | None = None) -> str:
            return no_links.path_to(stack.enter_context(no_links.opened(str(base), path, create_on)))

        lowers = ":".join([*(opened(copy, each) for each in covers), opened(lower)])
        folders = f"upperdir={opened(copy, upper)},workdir={opened(copy, f'{WORK}/{work}', copy.stat().st_dev)}"
        kernel.mount("overlay", no_links.path_to(target), PLAIN, f"lowerdir={lowers},{folders},userxattr,index=off")


@contextlib.contextmanager
def _opened(*folders: Path) -> Iterator[list[str]]:
    with contextlib.ExitStack() as stack:
        yield [no_links.path_to(stack.enter_context(no_links.opened(str(each)))) for each in folders]


@contextlib.contextmanager
def _unless_moved() -> Iterator[None]:
    """Either side may have done that since the sandbox's first start."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            raise


def bind_as_owner(source: int, target: int, attributes: int, name: str, may_stay_unmapped: bool = False) -> None:
    """The folder's owner appears as the sandbox's user. One that all may read can do without that."""
    owner = os.fstat(source)
    try:
        kernel.bind(source, target, attributes, id_maps.as_sandbox_user(owner.st_uid, owner.st_gid))
    except OSError as error:
        if is_rootless() and error.errno == errno.EINVAL:
            raise SandboxFailed(f"{name} holds a mount point, which takes root; name a folder inside it") from None
        if error.errno not in (errno.EINVAL, errno.EPERM):
            raise
        if may_stay_unmapped and owner.st_mode & 0o005 == 0o005:
            return kernel.bind(source, target, attributes)
        raise SandboxFailed(
            f"{name} is on a file system without idmapped mounts; move it to ext4, XFS or Btrfs, "
            f"or give it to {UID}:{GID}"
        ) from None
