"""Takes out of a repository what release 0.1.0 kept there while it had the workspace mounted writable."""

import contextlib
import json
import os
from pathlib import Path

from stockade.linux import no_links

_NOTES = ("repositories", "fenced")  # In the folder of a sandbox that it started with a host folder.


def has_any(sandbox: Path) -> bool:
    return any((sandbox / name).exists() for name in _NOTES)


def tidy(sandbox: Path) -> None:
    with contextlib.suppress(FileNotFoundError, ValueError):
        sandbox_id, *repositories = json.loads((sandbox / _NOTES[0]).read_text())
        for folder in repositories:
            with contextlib.suppress(OSError), no_links.opened("/", folder) as at:
                with no_links.opened(no_links.path_to(at), "stockade") as users:
                    os.unlink(sandbox_id, dir_fd=users)
                os.rmdir("stockade", dir_fd=at)  # Fails while another of its sandboxes works there.
                if os.stat("commondir", dir_fd=at, follow_symlinks=False).st_size == len("./\n"):
                    os.unlink("commondir", dir_fd=at)
    for name in _NOTES:
        (sandbox / name).unlink(missing_ok=True)
