"""Mounts the layers of one of a snapshot's folders as one. For threads with private mounts."""

import contextlib
import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from stockade.install.home import is_rootless
from stockade.linux import kernel, no_links
from stockade.model.spec import Layer

FILES = "files"  # In a layer's folder: what overlayfs gets.


class Stacks:
    """Each method takes layers with the oldest first."""

    def __init__(self, home: Path) -> None:
        self.folder = home / "snapshots" / "layers"

    def mount_read_only(self, layers: Sequence[Layer], at: Path) -> None:
        if len(layers) == 1:  # overlayfs wants two, and the oldest has no whiteouts.
            with no_links.opened(str(self._files(layers[0]))) as source, no_links.opened(str(at)) as target:
                return kernel.bind(source, target, kernel.SEALED)
        with _named(*map(self._files, reversed(layers))) as lower:
            kind = ",userxattr" if is_rootless() else ""
            kernel.mount("overlay", str(at), kernel.SEALED, f"lowerdir={':'.join(lower)}{kind}")

    def mount_writable(self, layers: Sequence[Layer], upper: Path, work: Path, at: Path) -> None:
        top = self._files(layers[-1]).stat()  # An overlay's top folder looks like `upper`.
        if not is_rootless():
            os.chown(upper, top.st_uid, top.st_gid)
        upper.chmod(stat.S_IMODE(top.st_mode))
        os.utime(upper, ns=(top.st_atime_ns, top.st_mtime_ns))
        # Both take root. With the first a layer's folder can be renamed, and with the second all is on one device.
        kind = "userxattr" if is_rootless() else "redirect_dir=on,xino=auto"
        with _named(upper, work, *map(self._files, reversed(layers))) as (above, beside, *lower):
            options = f"lowerdir={':'.join(lower)},upperdir={above},workdir={beside},index=off,{kind}"
            kernel.mount("overlay", str(at), kernel.NO_SUID | kernel.NO_DEV, options)

    def _files(self, layer: Layer) -> Path:
        return self.folder / layer.id / FILES


@contextlib.contextmanager
def _named(*folders: Path) -> Iterator[list[str]]:
    """By short paths, since all of a mount's options have to fit in 4 KiB."""
    with contextlib.ExitStack() as stack:
        yield [no_links.path_to(stack.enter_context(no_links.opened(str(each)))) for each in folders]
