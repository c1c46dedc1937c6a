"""File systems of a fixed size in sparse files: a sandbox's own disk, and volumes.

An ordinary user can mount no such file. The disk is then in memory, and a volume is a folder of any size.
"""

import os
import shutil
import threading
from pathlib import Path

from stockade.drivers.driver import Volume
from stockade.drivers.local import kernel, no_links, programs
from stockade.model.errors import NotFound, SandboxFailed
from stockade.model.home import is_rootless
from stockade.model.spec import GID, UID

_MOUNT_OPTIONS = "loop,nosuid,nodev,noatime,noinit_itable"


def mount_scratch(folder: Path, size: int) -> None:
    """A disk that has no name once it is mounted, so that it ends with the last process that uses it."""
    if is_rootless():
        folder.mkdir(exist_ok=True)
        files = size // 4096  # Each costs memory that `size` does not count.
        return kernel.mount("tmpfs", str(folder), kernel.NO_SUID | kernel.NO_DEV, f"size={size},nr_inodes={files}")
    image = folder.with_suffix(".ext4")
    try:
        _format(image, size, "^has_journal,^resize_inode,sparse_super2", "num_backup_sb=0")
        _mount(image, folder, f"{_MOUNT_OPTIONS},nobarrier")
    finally:
        image.unlink(missing_ok=True)


class Volumes:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()

    def mount(self, owner: str, name: str, size: int, at: Path) -> None:
        """Makes the volume on first use."""
        if is_rootless():
            (files := self._folder / owner / f"{name}.files").mkdir(parents=True, exist_ok=True)
            with no_links.opened(str(files)) as source, no_links.opened(str(at)) as target:
                return kernel.bind(source, target, kernel.NO_SUID | kernel.NO_DEV)
        image = self._folder / owner / f"{name}.ext4"
        # One at a time, so that `mount` finds the loop device of a volume that is in use, and shares it.
        with self._lock:
            if fresh := not image.exists():
                image.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                _format(draft := image.with_suffix(".draft"), size, "^resize_inode", f"root_owner={UID}:{GID}")
                draft.rename(image)
            _mount(image, at, f"{_MOUNT_OPTIONS},discard")
            if fresh:
                (at / "lost+found").rmdir()  # Tools such as initdb and git clone want an empty folder.

    def list(self) -> list[Volume]:
        if is_rootless():
            return [Volume(each.stem, each.parent.name, None, None) for each in sorted(self._folder.glob("*/*.files"))]
        found = ((image, image.stat()) for image in sorted(self._folder.glob("*/*.ext4")))
        return [Volume(image.stem, image.parent.name, s.st_size, s.st_blocks * 512) for image, s in found]

    def delete(self, owner: str, name: str) -> None:
        try:
            if is_rootless():
                return shutil.rmtree(self._folder / owner / f"{name}.files")
            (self._folder / owner / f"{name}.ext4").unlink()
        except FileNotFoundError:
            raise NotFound(f"there is no volume {name}; `stockade volume list` shows them") from None


def _format(image: Path, size: int, features: str, extended: str) -> None:
    with open(os.open(image, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.truncate(size)
    lazy = "lazy_itable_init=1,lazy_journal_init=1,nodiscard"
    programs.run(["mkfs.ext4", "-qF", "-b4096", "-m0", "-O", features, "-E", f"{lazy},{extended}", str(image)])


def _mount(image: Path, at: Path, options: str) -> None:
    at.mkdir(exist_ok=True)
    try:
        programs.run(["mount", "--no-mtab", "-t", "ext4", "-o", options, str(image), str(at)])
    except programs.ProgramFailed as error:
        raise SandboxFailed(
            f"cannot mount the sandbox's disk, which needs loop devices (modprobe loop): {error.said}"
        ) from None
