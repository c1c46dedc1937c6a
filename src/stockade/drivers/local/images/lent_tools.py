"""Puts the user's own tools, as `user_tools` chose them, into a sandbox's root folder."""

import contextlib
import functools
import logging
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path

from stockade.drivers.local.files.borrowed import PLAIN, Borrowed
from stockade.drivers.local.files.masks import Masks
from stockade.drivers.local.images.user_tools import Tools
from stockade.linux import kernel, no_links
from stockade.model.errors import SandboxFailed
from stockade.model.paths import lies_in

log = logging.getLogger(__name__)


def mount(tools: Tools, root: Path, borrowed: Borrowed, masks: Masks, mount_scratch: Callable[[str], None]) -> None:
    """A tool that cannot be lent is left out. A secret that cannot be covered fails the start."""
    device, overlay_of = root.stat().st_dev, functools.cache(borrowed.overlay_of)

    @contextlib.contextmanager
    def new_name(path: str) -> Iterator[str]:
        """Only on the sandbox's own disk, so never among the host's files."""
        with no_links.opened(str(root), os.path.dirname(path), create_on=device) as folder:
            if os.fstat(folder).st_dev != device:
                raise FileExistsError(path)
            yield f"{no_links.path_to(folder)}/{os.path.basename(path)}"

    for folder in sorted({*tools.throwaway, *tools.scratch}):
        with _or_left_out(folder):
            mount_scratch(folder)
    for path, home in sorted(tools.shown.items()):
        throwaway = next((each for each in tools.throwaway if lies_in(path, each)), None)
        top = throwaway or os.path.join(home, os.path.relpath(path, home).split("/")[0])
        with (
            _or_left_out(path),
            no_links.opened(str(overlay_of(top, throwaway is not None)), os.path.relpath(path, top)) as source,
            new_name(path) as name,
        ):
            if stat.S_ISDIR(os.fstat(source).st_mode):
                os.makedirs(name, exist_ok=True)
            else:
                open(name, "x").close()
            with no_links.opened(str(root), path) as target:
                kernel.bind(source, target, PLAIN if throwaway else kernel.SEALED)
    for path, text in tools.copied.items():
        with _or_left_out(path), new_name(path) as name, open(name, "xb") as file:
            file.write(text)
            os.fchmod(file.fileno(), 0o755)
    for path, destination in tools.links.items():
        with _or_left_out(path), new_name(path) as name:
            os.symlink(destination, name)
    with no_links.opened(str(root)) as mounted:
        for path, content in tools.covered.items():
            if os.path.realpath(path) == path:
                masks.hide(mounted, [path], content)


@contextlib.contextmanager
def _or_left_out(path: str) -> Iterator[None]:
    try:
        yield
    except FileExistsError:  # Another piece shows it.
        pass
    except (OSError, SandboxFailed) as error:
        log.warning("%a is not lent: %s", path, error)
