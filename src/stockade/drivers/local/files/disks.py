"""File systems of a fixed size in sparse files: a sandbox's own disk, and volumes.

An ordinary user can mount no such file. The disk is then in memory, and a volume is a folder of any size.
"""

import contextlib
import errno
import os
import threading
from collections.abc import Iterator
from pathlib import Path

from stockade.drivers.driver import Volume
from stockade.drivers.local import programs
from stockade.drivers.local.files import balloon_holder, room, trees
from stockade.drivers.local.files.backed_disk import BLOCK, BackedDisk, Space
from stockade.drivers.local.files.headroom import Headroom
from stockade.install.home import is_rootless
from stockade.linux import kernel, loop_devices, no_links
from stockade.model import limits
from stockade.model.errors import NotFound, SandboxFailed
from stockade.model.spec import GID, UID
from stockade.model.text import did_you_mean

# Neither `discard` nor `init_itable`: both would punch holes into space that the host has allocated.
_VOLUME_OPTIONS = "noinit_itable"
_SCRATCH_OPTIONS = f"{_VOLUME_OPTIONS},nobarrier"
_NO_LOOP_DEVICE = "cannot mount the sandbox's disk, which needs loop devices (modprobe loop)"
_IMAGE, _VOLUMES_NOTE = "disk.ext4", "volumes"  # In a sandbox's folder.


class Disks:
    """Creates, mounts and deletes disks and volumes, for the local driver.

    `sandbox` is a sandbox's folder. The methods that mount run in a thread with private mounts.
    """

    def __init__(self, home: Path) -> None:
        self._home, self._volumes = home, home / "volumes"
        self._headroom = Headroom(home)
        self.reserve = self._headroom.reserve
        # One volume at a time, so that `mount` finds the loop device of one that is in use, and shares it.
        self._lock = threading.Lock()
        self._reopened: dict[tuple[str, str], threading.Event] = {}  # Of the volumes that a backup has closed.

    def mount_scratch(self, sandbox: Path, size: int, at: Path) -> None:
        if is_rootless():
            at.mkdir(exist_ok=True)
            files = size // 4096  # Each costs memory that `size` does not count.
            return kernel.mount("tmpfs", str(at), kernel.NO_SUID | kernel.NO_DEV, f"size={size},nr_inodes={files}")
        with _needing_room(sandbox):
            _format(sandbox / _IMAGE, size, "^has_journal,^resize_inode,sparse_super2", "num_backup_sb=0")
            _mount_new(sandbox / _IMAGE, at, _SCRATCH_OPTIONS)
            self._watch_scratch(sandbox / _IMAGE, at, is_in_use=False)

    def would_make_unbounded(self, owner: str, name: str) -> bool:
        return is_rootless() and not (self._volumes / owner / f"{name}.files").exists()

    def mount_volume(self, sandbox: Path, owner: str, name: str, size: int, at: Path) -> None:
        """Makes the volume on first use."""
        self._await_open(owner, name)
        if is_rootless():
            (files := self._volumes / owner / f"{name}.files").mkdir(parents=True, exist_ok=True)
            with no_links.opened(str(files)) as source, no_links.opened(str(at)) as target:
                return kernel.bind(source, target, kernel.NO_SUID | kernel.NO_DEV)
        image = self._volumes / owner / f"{name}.ext4"
        image.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._lock, _needing_room(image.parent), contextlib.ExitStack() as on_failure:
            is_in_use = self._is_in_use(image)
            with (sandbox / _VOLUMES_NOTE).open("a") as note:
                note.write(f"{owner}/{image.name}\n")
            if fresh := not image.exists():
                on_failure.callback((draft := image.with_suffix(".draft")).unlink, missing_ok=True)
                _format(draft, size, "^resize_inode", f"root_owner={UID}:{GID}")
                on_failure.callback(draft.rename(image).unlink)
            self._attach_volume(image, at, is_in_use)
            if fresh:
                (at / "lost+found").rmdir()  # Tools such as initdb and git clone want an empty folder.
            on_failure.pop_all()

    def adopt(self, sandbox: Path) -> None:
        """Looks after the disks of a sandbox that an earlier server started."""
        if (sandbox / _IMAGE).exists():
            kernel.enter_private_mounts()
            _mount(sandbox / _IMAGE, sandbox / "disk", _SCRATCH_OPTIONS)
            self._watch_scratch(sandbox / _IMAGE, sandbox / "disk", is_in_use=True)
            with self._lock:
                for image in self._volumes_of(sandbox):
                    self._attach_volume(image, sandbox / "disk", is_in_use=True)

    def release(self, sandbox: Path) -> None:
        """Once it has ended. A volume that no other sandbox uses gives its free space back to the host."""
        (sandbox / _IMAGE).unlink(missing_ok=True)
        self._headroom.remove(sandbox / _IMAGE)
        if images := self._volumes_of(sandbox):
            with self._lock:
                for image in images:
                    if not self._is_in_use(image, apart_from=sandbox):
                        balloon_holder.end(image)
                        self._headroom.remove(image, give_back=True)
                (sandbox / _VOLUMES_NOTE).unlink(missing_ok=True)  # Last: the next server may have to finish this.

    def space(self, sandbox: Path) -> Space | None:
        return self._headroom.space(sandbox / _IMAGE)

    def volumes(self) -> list[Volume]:
        if is_rootless():
            return [Volume(each.stem, each.parent.name, None, None) for each in sorted(self._volumes.glob("*/*.files"))]
        found = []
        for image in sorted(self._volumes.glob("*/*.ext4")):
            file, space = image.stat(), self._headroom.space(image)
            used = file.st_blocks * 512 if space is None else space.used
            found.append(Volume(image.stem, image.parent.name, file.st_size, used))
        return found

    def delete_volume(self, owner: str, name: str) -> None:
        self._await_open(owner, name)
        place = self._place(owner, name)
        if not place.exists():
            own = (each.stem for each in place.parent.glob(f"*{place.suffix}"))
            raise NotFound(f"there is no volume {name}; {did_you_mean(name, own, '`stockade volume list` shows them')}")
        trees.remove(place)
        self.reserve.release()

    @contextlib.contextmanager
    def closed_volume(self, owner: str, name: str) -> Iterator[None]:
        """Whoever would mount or delete it waits for the block's end. This does not block."""
        self._reopened[owner, name] = threading.Event()
        try:
            yield
        finally:
            self._reopened.pop((owner, name)).set()

    @contextlib.contextmanager
    def flushed_volume(self, owner: str, name: str) -> Iterator[Path]:
        """Where a closed volume is stored, with all that its paused sandboxes have written. For a thread of its own."""
        with self._headroom.unchanged(place := self._place(owner, name)):
            if self._is_in_use(place):
                kernel.enter_private_mounts()
                with self._lock:
                    _mount(place, at := self._volumes / ".view", _VOLUME_OPTIONS)
                descriptor = os.open(at, os.O_RDONLY | os.O_DIRECTORY)
                try:
                    kernel.sync_file_system(descriptor)
                finally:
                    os.close(descriptor)
            yield place

    def _await_open(self, owner: str, name: str) -> None:
        if reopened := self._reopened.get((owner, name)):
            reopened.wait()

    def _place(self, owner: str, name: str) -> Path:
        return self._volumes / owner / f"{name}.{'files' if is_rootless() else 'ext4'}"

    def _watch_scratch(self, image: Path, at: Path, is_in_use: bool) -> None:
        balloon = os.open(at / "balloon", os.O_RDWR | os.O_CREAT, 0o600)  # The sandbox sees only folders beside it.
        self._headroom.add(image, BackedDisk(image, balloon), is_in_use)

    def _attach_volume(self, image: Path, at: Path, is_in_use: bool) -> None:
        _mount(image, at, _VOLUME_OPTIONS)
        if image in self._headroom:
            return
        if (balloon := balloon_holder.open_balloon(image, at)) is not None:
            return self._headroom.add(image, BackedDisk(image, balloon), is_in_use)
        with image.open("r+b") as file:  # With no balloon, all of it needs space.
            if room.available(image.parent) < (found := image.stat()).st_size - found.st_blocks * 512:
                raise SandboxFailed(room.ADVICE)
            kernel.allocate(file.fileno(), 0, found.st_size)

    def _volumes_of(self, sandbox: Path) -> set[Path]:
        try:
            return {self._volumes / line for line in (sandbox / _VOLUMES_NOTE).read_text().splitlines()}
        except FileNotFoundError:
            return set()

    def _is_in_use(self, image: Path, apart_from: Path | None = None) -> bool:
        folders = (self._home / "sandboxes").iterdir()
        return any(image in self._volumes_of(each) for each in folders if each != apart_from)


@contextlib.contextmanager
def _needing_room(folder: Path) -> Iterator[None]:
    if room.available(folder) < limits.HEADROOM_SCARCE:
        raise SandboxFailed(room.ADVICE)
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise SandboxFailed(room.ADVICE) from None
        if error.errno == errno.EOPNOTSUPP:
            raise SandboxFailed(
                "the file system under STOCKADE_HOME cannot set space aside; move it to ext4, XFS or Btrfs"
            ) from None
        raise


def _format(image: Path, size: int, features: str, extended: str) -> None:
    image.unlink(missing_ok=True)
    with open(os.open(image, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        kernel.overwrite_in_place(file.fileno())
        file.truncate(size)
    lazy = "lazy_itable_init=1,lazy_journal_init=1,nodiscard"
    programs.run(["mkfs.ext4", "-qF", f"-b{BLOCK}", "-m0", "-O", features, "-E", f"{lazy},{extended}", str(image)])


def _mount_new(image: Path, at: Path, options: str) -> None:
    at.mkdir(exist_ok=True)
    try:
        with loop_devices.attached(image) as device:
            kernel.mount("ext4", str(at), kernel.NO_SUID | kernel.NO_DEV | kernel.NO_ATIME, options, device)
    except OSError as error:
        raise SandboxFailed(f"{_NO_LOOP_DEVICE}: {error}") from None


def _mount(image: Path, at: Path, options: str) -> None:
    """Through the loop device that has the image already, if one does."""
    at.mkdir(exist_ok=True)
    options = f"loop,nosuid,nodev,noatime,{options}"
    try:
        programs.run(["mount", "--no-mtab", "-t", "ext4", "-o", options, str(image), str(at)])
    except programs.ProgramFailed as error:
        raise SandboxFailed(f"{_NO_LOOP_DEVICE}: {error.said}") from None
