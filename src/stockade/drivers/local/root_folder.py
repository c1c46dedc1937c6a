"""Put a sandbox's root folder together. Runs in a thread with private mounts, so the host sees none of it."""

import contextlib
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from stockade.drivers.driver import Plan
from stockade.drivers.local import harness, programs
from stockade.drivers.local.files import masks
from stockade.drivers.local.files.borrowed import PLAIN, Borrowed, bind_as_owner
from stockade.drivers.local.files.disks import Disks
from stockade.drivers.local.files.stacks import Stacks
from stockade.drivers.local.images import host_etc, host_image, java_trust, lent_tools
from stockade.drivers.local.images.layers import SharedLayers
from stockade.drivers.local.images.user_tools import Tools
from stockade.drivers.local.launcher import program as launcher
from stockade.install.home import is_rootless
from stockade.linux import home_files, kernel, no_links
from stockade.linux.harness import IN_THE_HOME, JAVA_STORE, NODE_LAUNCHERS, roots_of
from stockade.model.errors import SandboxFailed
from stockade.model.paths import lies_in
from stockade.model.spec import FILE_TOOLS, GID, GVISOR, HOME, LAUNCHERS, UID, WORKSPACE


class RootFolder:
    def __init__(
        self, disk: Path, plan: Plan, disks: Disks, image_files: Path | None, layers: SharedLayers, stacks: Stacks
    ) -> None:
        """`image_files` is None for the host image."""
        self._disk, self._plan, self._disks, self._image_files = disk, plan, disks, image_files
        self._layer = partial(layers.get, disk.parent)
        self._stacks = stacks
        self._own_devices: set[int] = set()  # Of the overlays that take their changes to the sandbox's disk.
        self._borrowed = Borrowed(self._place, self._fresh_folder)
        self.warnings = self._borrowed.warnings
        self._own = self._root = disk / "own"

    def build(self, hidden: Iterable[str], tools: Tools, host_layer: Path | None = None) -> Path:
        self._disks.mount_scratch(self._disk.parent, self._plan.spec.resources.disk, self._disk)
        self._own.mkdir()
        self._masks = masks.Masks(self._fresh_folder())
        harness.write(self._own, self._plan)
        # Outer folders first, and all in /workspace before its second path shows that. The sort is stable, so what the
        # user asked for covers our own.
        steps = sorted(self._steps(), key=lambda step: (not lies_in(step[0], WORKSPACE), step[0].count("/")))
        for path, _ in steps:
            (self._own / path[1:]).mkdir(parents=True, exist_ok=True)
        self._point_to_repository(self._own)
        self._make_image_workdir()
        self._link_var_tmp()
        static_programs = harness.static_programs(has_host_libraries=self._image_files is None)
        if program := launcher.program_for(self._plan.spec):  # A mount too: the API's socket knows a sandbox by it.
            (copy := self._disk / "launcher").write_bytes(program)
            copy.chmod(0o755)
            static_programs[harness.FIRST_PROCESS] = str(copy)
        for path in static_programs:
            (self._own / path[1:]).parent.mkdir(exist_ok=True)
            (self._own / path[1:]).touch()
        roots = roots_of(self._plan.trust_bundle)
        trust = self._layer("roots", partial(harness.write_roots, roots), roots)
        if self._image_files is None:
            etc = self._own / "etc"
            added = [host_layer / "etc"] if host_layer else []
            _stack(etc, etc, trust / "etc", *added, self._layer("/etc", host_etc.copy))
            host_image.mount(self._root, self._fresh_folder(), hidden, self._masks, host_layer)
        else:
            # The harness is the top layer, so nothing in the image can stand in its way or redirect it.
            self._root = self._fresh_folder()
            _stack(self._root, self._own, trust, self._image_files)
        for path, file in static_programs.items():
            with no_links.opened(file) as source, self._place(path) as target:
                kernel.bind(source, target, PLAIN | kernel.READ_ONLY)
        for path, step in steps:
            try:
                step(path)
            except OSError as error:
                raise SandboxFailed(f"cannot mount {path} in the sandbox: {error.strerror}") from None
        self._point_to_repository(self._root)
        lent_tools.mount(tools, self._root, self._borrowed, self._masks, partial(self._mount_scratch, True, 0o755))
        java_trust.cover_own_stores(self._root, self._own / JAVA_STORE[1:], self._plan.spec, tools.installations)
        self._furnish_home({**IN_THE_HOME, **tools.home_files})
        if FILE_TOOLS in static_programs and self._has_on_path("node"):
            self._bind(self._own / NODE_LAUNCHERS[1:], LAUNCHERS, kernel.SEALED)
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

    def _image_has_files_in(self, path: str) -> bool:
        if self._image_files is not None:
            with contextlib.suppress(OSError), no_links.opened(str(self._image_files), path) as folder:
                return bool(os.listdir(no_links.path_to(folder)))
        return False

    def _steps(self) -> list[tuple[str, Callable[[str], None]]]:
        spec = self._plan.spec
        steps: dict[str, Callable[[str], None]] = {
            "/tmp": partial(self._mount_scratch, False, 0o1777),
            HOME: partial(self._mount_scratch, True, 0o700),
            WORKSPACE: partial(self._mount_scratch, True, 0o755),
        }
        if self._image_has_files_in(WORKSPACE):
            steps[WORKSPACE] = self._mount_writable_copy
        steps |= dict.fromkeys(spec.writable, self._mount_writable_copy)
        steps |= dict.fromkeys(spec.layers, self._mount_from_snapshot)
        steps |= {volume.path: partial(self._mount_volume, volume.name) for volume in spec.volumes}
        steps |= {folder: partial(self._borrowed.mount_read_only, folder, spec.reveal) for folder in spec.mounts}
        if spec.workspace is not None and (layout := self._plan.workspace) is not None:
            steps[WORKSPACE] = partial(self._borrowed.mount_copy, spec.workspace, layout)
            steps |= {
                path: partial(self._borrowed.mount_objects, each, layout.owner, spec.runtime == GVISOR)
                for each, path in layout.borrowed
            }
        if (top := spec.workspace or spec.former_workspace) is not None:
            for folder in spec.mounts:  # One inside the workspace has two paths, and is read-only at both.
                if lies_in(folder, top):
                    steps[WORKSPACE + folder.removeprefix(top)] = steps[folder]
        ordered = sorted(steps.items(), key=lambda step: step[0] != WORKSPACE)
        return ordered + [(path, self._mount_workspace_again) for path in spec.workspace_paths[1:]]

    def _fresh_folder(self) -> Path:
        folder = self._disk / str(len(os.listdir(self._disk)))
        folder.mkdir()
        return folder

    def _place(self, path: str) -> AbstractContextManager[int]:
        return no_links.opened(str(self._root), path, create_on={self._disk.stat().st_dev, *self._own_devices})

    def _bind(self, folder: Path, path: str, attributes: int = PLAIN) -> None:
        with no_links.opened(str(folder)) as source, self._place(path) as target:
            kernel.bind(source, target, attributes)

    def _has_on_path(self, program: str) -> bool:
        with no_links.opened(str(self._root)) as root:
            return any(kernel.exists_in(root, f"{folder}/{program}") for folder in self._plan.spec.search_path)

    def _furnish_home(self, files: Mapping[str, bytes]) -> None:
        """The home may be a volume. What an agent has put there stays, and none of its links is followed."""
        if self._plan.spec.workspace is not None and lies_in(HOME, self._plan.spec.workspace):
            return
        for path, content in files.items():
            with contextlib.suppress(OSError), self._place(HOME) as home:
                home_files.add(home, path, content, None if is_rootless() else (UID, GID))

    def _mount_scratch(self, is_the_agents: bool, mode: int, path: str) -> None:
        folder = self._fresh_folder()
        if is_the_agents:
            _give_to_agent(folder)
        folder.chmod(mode)
        self._bind(folder, path)

    def _mount_from_snapshot(self, path: str) -> None:
        layers = self._plan.spec.layers[path]
        upper, work, merged = (self._fresh_folder() for _ in range(3))
        if is_rootless() and not _takes_user_attributes(upper):
            self._stacks.mount_read_only(layers, merged)
            programs.run(["cp", "-R", "--preserve=mode,timestamps,links", f"{merged}/.", str(upper)])
            return self._bind(upper, path)
        self._stacks.mount_writable(layers, upper, work, merged)
        self._own_devices.add(merged.stat().st_dev)
        self._bind(merged, path)

    def _mount_volume(self, name: str, path: str) -> None:
        folder = self._fresh_folder()
        if self._disks.would_make_unbounded(self._plan.owner, name):
            self.warnings.append(f"without root, nothing limits the size of a volume, such as the new {name}")
        self._disks.mount_volume(self._disk.parent, self._plan.owner, name, self._plan.spec.resources.disk, folder)
        self._bind(folder, path)

    def _mount_workspace_again(self, path: str) -> None:
        with self._place(WORKSPACE) as source, self._place(path) as target:
            kernel.bind(source, target, PLAIN, recursive=True)

    def _point_to_repository(self, root: Path) -> None:
        """A subfolder's repository lies in the workspace. With this file git finds it from the repository's top too."""
        if self._plan.workspace is not None and (top := self._plan.workspace.repository_top) is not None:
            with contextlib.suppress(OSError), no_links.opened(str(root), top) as folder:
                if os.fstat(folder).st_dev == self._disk.stat().st_dev:
                    with open(f"{no_links.path_to(folder)}/.git", "x") as file:
                        file.write(f"gitdir: {self._plan.spec.workspace}/.git\n")

    def _mount_writable_copy(self, path: str) -> None:
        lower, upper, work, merged = (self._fresh_folder() for _ in range(4))
        try:
            with (
                no_links.opened(str(self._image_files or "/"), path) as source,
                no_links.opened(str(lower)) as target,
            ):
                bind_as_owner(source, target, PLAIN | kernel.READ_ONLY, path)
        except (FileNotFoundError, NotADirectoryError):
            raise SandboxFailed(f"--writable {path}: the image has no such folder") from None
        # The host's files are root's, so an overlay could not change them.
        if is_rootless() and (self._image_files is None or not _takes_user_attributes(upper)):
            programs.run(["cp", "-R", "--preserve=mode,timestamps", f"{lower}/.", str(merged)])
            return self._bind(merged, path)
        _give_to_agent(upper)
        with no_links.opened(str(self._disk)) as disk:
            at = no_links.path_to(disk)
            # Without redirect_dir, which takes root, renaming one of the image's folders fails with EXDEV.
            kind = "userxattr" if is_rootless() else "redirect_dir=on"
            layers = f"lowerdir={at}/{lower.name},upperdir={at}/{upper.name},workdir={at}/{work.name},{kind}"
            kernel.mount("overlay", str(merged), PLAIN, layers)
        self._bind(merged, path)


def _stack(target: Path, *layers: Path) -> None:
    with contextlib.ExitStack() as stack:
        opened = [no_links.path_to(stack.enter_context(no_links.opened(str(each)))) for each in layers]
        kernel.mount("overlay", str(target), kernel.SEALED, f"lowerdir={':'.join(opened)}")


def _takes_user_attributes(folder: Path) -> bool:
    """An ordinary user's overlay keeps its notes in them. tmpfs has them since Linux 6.6."""
    try:
        os.setxattr(folder, "user.trial", b"")
    except OSError:
        return False
    os.removexattr(folder, "user.trial")
    return True


def _give_to_agent(folder: Path) -> None:
    if not is_rootless():  # Else the agent stands for us, and has it already.
        os.chown(folder, UID, GID)
