"""Mounts that cover single paths of the host image: homes, and sockets and pipes where no overlay deadens them."""

import contextlib
import os
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path

from stockade.drivers.local.files.survey import UNLISTED
from stockade.linux import kernel, no_links

_SOCKETS = "sockets and pipes"

IN_ANY_FOLDER = {_SOCKETS: ["-type", "s,p"]}  # Tests for a survey.


class Masks:
    """Each method takes the descriptor of a mounted folder, and paths in it. One that has gone is passed over."""

    def __init__(self, scratch: Path) -> None:
        self._empty_folder, self._empty_file = scratch / "folder", scratch / "file"
        self._empty_folder.mkdir()
        self._empty_file.touch()

    def disarm(self, folder: int, surveyed: Mapping[str, list[str]]) -> None:
        self.hide(folder, [*surveyed[_SOCKETS], *surveyed[UNLISTED]])

    def hide(self, folder: int, paths: Iterable[str], content: bytes = b"") -> None:
        """A file looks as if it had `content`."""
        file = self._empty_file
        if content:
            (file := file.with_name(os.urandom(8).hex())).write_bytes(content)
        for path in paths:
            with contextlib.suppress(FileNotFoundError), _opened(folder, path) as target:
                cover = self._empty_folder if stat.S_ISDIR(os.fstat(target).st_mode) else file
                with no_links.opened(str(cover)) as source:
                    kernel.bind(source, target, kernel.SEALED)


def _opened(folder: int, path: str) -> contextlib.AbstractContextManager[int]:
    return no_links.opened(no_links.path_to(folder), path, may_end_in_link=True)
