"""Put a sandbox's root folder together. Runs in a thread with private mounts, so the host sees none of it."""

import errno
import os
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from stockade.drivers.driver import Plan
from stockade.drivers.local import harness, programs
from stockade.drivers.local.files import id_maps, masks
from stockade.drivers.local.files.disks import Disks
from stockade.drivers.local.files.survey import survey
from stockade.drivers.local.files.workspace import Workspace
from stockade.drivers.local.images import host_image, java_trust
from stockade.install.home import is_rootless
from stockade.linux import kernel, no_links
from stockade.linux.harness import JAVA_STORE
from stockade.model.errors import SandboxFailed
from stockade.model.spec import GID, HOME, UID, WORKSPACE

_PLAIN = kernel.NO_SUID | kernel.NO_DEV
_PINS = "/.stockade/pins"


class RootFolder:
    def __init__(
        self, disk: Path, plan: Plan, disks: Disks, image_files: Path | None, workspace: Workspace | None
    ) -> None:
        """`image_files` is None for the host image."""
        self._disk, self._plan, self._disks, self._image_files = disk, plan, disks, image_files
        self._workspace = workspace
        self._own = self._root = disk / "own"

    def build(self, hidden: Iterable[str]) -> Path:
        self._disks.mount_scratch(self._disk.parent, self._plan.spec.resources.disk, self._disk)
        self._own.mkdir()
        self._masks = masks.Masks(self._fresh_folder())
        harness.write(self._own, self._plan)
        # Outer folders first. The sort is stable, so what the user asked for covers our own.
        steps = sorted(self._steps(), key=lambda step: step[0].count("/"))
        for path, _ in steps:
            (self._own / path[1:]).mkdir(parents=True, exist_ok=True)
        self._make_image_workdir()
        self._link_var_tmp()
        static_programs = harness.static_programs()
        for path in static_programs:
            (self._own / path[1:]).parent.mkdir(exist_ok=True)
            (self._own / path[1:]).touch()
        if self._image_files is None:
            host_image.mount(self._root, self._fresh_folder(), hidden, self._masks)
        else:
            self._mount_image(self._image_files)
        for path, program in static_programs.items():
            with no_links.opened(program) as source, self._place(path) as target:
                kernel.bind(source, target, _PLAIN | kernel.READ_ONLY)
        for path, step in steps:
            try:
                step(path)
            except OSError as error:
                raise SandboxFailed(f"cannot mount {path} in the sandbox: {error.strerror}") from None
        self._protect_workspace()
        java_trust.cover_own_stores(self._root, self._own / JAVA_STORE[1:], self._plan.spec)
        # The runtime enters this path for each later command too, so it has to exist outside our mounts.
        (final := self._disk.with_name("root")).mkdir(exist_ok=True)
        with no_links.opened(str(self._root)) as source, no_links.opened(str(final)) as target:
            kernel.bind(source, target, 0, recursive=True)
        with no_links.opened(str(final)) as mounted:
            kernel.restrict(mounted, kernel.READ_ONLY)
        return final

    def _make_image_workdir(self) -> None:
        """An image may name a WORKDIR that it does not hold."""
        if self._image_files is None or not (workdir := self._plan.spec.image.workdir):
            return
        try:
            with no_links.opened(str(self._image_files), workdir):
                return
        except FileNotFoundError:
            with no_links.opened(str(self._own), workdir, create_on=self._disk.stat().st_dev):
                return
        except OSError:  # It passes through one of the image's links, which the sandbox follows for itself.
            return

    def _link_var_tmp(self) -> None:
        """Programs expect to write there. The link hides no mount, and nothing that the image keeps."""
        if self._image_files is not None:
            try:
                with no_links.opened(str(self._image_files), "/var/tmp") as folder:
                    if os.listdir(no_links.path_to(folder)):
                        return
            except FileNotFoundError:
                pass
            except OSError:  # The image has a link of its own.
                return
        if not (link := self._own / "var/tmp").exists():
            link.parent.mkdir(exist_ok=True)
            link.symlink_to("/tmp")

    def _steps(self) -> list[tuple[str, Callable[[str], None]]]:
        spec = self._plan.spec
        steps: dict[str, Callable[[str], None]] = {
            "/tmp": partial(self._mount_scratch, False, 0o1777),
            HOME: partial(self._mount_scratch, True, 0o700),
            WORKSPACE: partial(self._mount_scratch, True, 0o755),
        }
        steps |= dict.fromkeys(spec.writable, self._mount_writable_copy)
        steps |= {volume.path: partial(self._mount_volume, volume.name) for volume in spec.volumes}
        steps |= {folder: partial(self._mount_read_only, folder) for folder in spec.mounts}
        if spec.workspace is not None:
            steps[WORKSPACE] = partial(self._mount_host_folder, spec.workspace, _PLAIN)
            steps[_PINS] = partial(self._mount_pins, spec.workspace)
            for folder in spec.mounts:  # One inside the workspace has two paths, and is read-only at both.
                if no_links.lies_in(folder, spec.workspace):
                    steps[WORKSPACE + folder.removeprefix(spec.workspace)] = steps[folder]
        ordered = sorted(steps.items(), key=lambda step: step[0] != WORKSPACE)
        return ordered + [(path, self._mount_workspace_again) for path in self._workspace_paths()[1:]]

    def _fresh_folder(self) -> Path:
        folder = self._disk / str(len(os.listdir(self._disk)))
        folder.mkdir()
        return folder

    def _place(self, path: str) -> AbstractContextManager[int]:
        return no_links.opened(str(self._root), path, create_on=self._disk.stat().st_dev)

    def _bind(self, folder: Path, path: str) -> None:
        with no_links.opened(str(folder)) as source, self._place(path) as target:
            kernel.bind(source, target, _PLAIN)

    def _mount_image(self, files: Path) -> None:
        """The harness is the top layer, so nothing in the image can stand in its way or redirect it."""
        self._root = self._fresh_folder()
        with no_links.opened(str(self._own)) as own, no_links.opened(str(files)) as image:
            layers = f"lowerdir={no_links.path_to(own)}:{no_links.path_to(image)}"
            kernel.mount("overlay", str(self._root), _PLAIN | kernel.READ_ONLY, layers)

    def _mount_scratch(self, is_the_agents: bool, mode: int, path: str) -> None:
        folder = self._fresh_folder()
        if is_the_agents:
            _give_to_agent(folder)
        folder.chmod(mode)
        self._bind(folder, path)

    def _mount_volume(self, name: str, path: str) -> None:
        folder = self._fresh_folder()
        self._disks.mount_volume(self._disk.parent, self._plan.owner, name, self._plan.spec.resources.disk, folder)
        self._bind(folder, path)

    def _mount_host_folder(self, folder: str, attributes: int, path: str) -> None:
        with no_links.opened("/", folder) as source, self._place(path) as target:
            _bind_as_owner(source, target, attributes, folder)

    def _mount_read_only(self, folder: str, path: str) -> None:
        self._mount_host_folder(folder, kernel.SEALED, path)
        with self._place(path) as mounted:
            self._masks.disarm(mounted, survey(mounted, folder, masks.IN_ANY_FOLDER))

    def _mount_workspace_again(self, path: str) -> None:
        with self._place(WORKSPACE) as source, self._place(path) as target:
            kernel.bind(source, target, _PLAIN, recursive=True)

    def _mount_pins(self, folder: str, path: str) -> None:
        assert self._workspace is not None
        self._mount_host_folder(folder, kernel.SEALED, path)
        with self._place(path) as view:
            self._workspace.pin(view, self._masks)
            self._masks.hide(view, [""])

    def _protect_workspace(self) -> None:
        """Last, so that no other mount uncovers anything."""
        if self._workspace is not None:
            for path in self._workspace_paths():
                with self._place(path) as view:
                    self._workspace.protect(view, self._masks)

    def _workspace_paths(self) -> list[str]:
        folder = self._plan.spec.workspace
        return [] if folder is None else [WORKSPACE] if no_links.lies_in(folder, WORKSPACE) else [WORKSPACE, folder]

    def _mount_writable_copy(self, path: str) -> None:
        lower, upper, work, merged = (self._fresh_folder() for _ in range(4))
        try:
            with (
                no_links.opened(str(self._image_files or "/"), path) as source,
                no_links.opened(str(lower)) as target,
            ):
                _bind_as_owner(source, target, _PLAIN | kernel.READ_ONLY, path)
        except (FileNotFoundError, NotADirectoryError):
            raise SandboxFailed(f"--writable {path}: the image has no such folder") from None
        if is_rootless() and self._image_files is None:  # The files are root's, so an overlay could not change them.
            programs.run(["cp", "-R", "--preserve=mode,timestamps", f"{lower}/.", str(merged)])
            return self._bind(merged, path)
        _give_to_agent(upper)
        with no_links.opened(str(self._disk)) as disk:
            at = no_links.path_to(disk)
            # Without redirect_dir, which takes root, renaming one of the image's folders fails with EXDEV.
            kind = "userxattr" if is_rootless() else "redirect_dir=on"
            layers = f"lowerdir={at}/{lower.name},upperdir={at}/{upper.name},workdir={at}/{work.name},{kind}"
            kernel.mount("overlay", str(merged), _PLAIN, layers)
        self._bind(merged, path)


def _give_to_agent(folder: Path) -> None:
    if not is_rootless():  # Else the agent stands for us, and has it already.
        os.chown(folder, UID, GID)


def _bind_as_owner(source: int, target: int, attributes: int, name: str) -> None:
    owner = os.fstat(source)
    try:
        kernel.bind(source, target, attributes, id_maps.as_sandbox_user(owner.st_uid, owner.st_gid))
    except OSError as error:
        if is_rootless() and error.errno == errno.EINVAL:
            raise SandboxFailed(f"{name} holds a mount point, which takes root; name a folder inside it") from None
        if error.errno not in (errno.EINVAL, errno.EPERM):
            raise
        raise SandboxFailed(
            f"{name} is on a file system without idmapped mounts; move it to ext4, XFS or Btrfs, "
            f"or give it to {UID}:{GID}"
        ) from None
