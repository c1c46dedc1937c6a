"""Adds a file to an agent's home before the sandbox starts, for both drivers."""

import contextlib
import os

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def add(home: int, path: str, content: bytes, owner: tuple[int, int] | None) -> None:
    """Follows no link, and replaces nothing: either raises OSError. `owner` gets all that is made."""
    *folders, name = path.split("/")
    with contextlib.ExitStack() as stack:

        def give(descriptor: int) -> None:
            if owner is not None:  # Last: the sidecar cannot write in a folder that it has given away.
                stack.callback(os.fchown, descriptor, *owner)

        current = home
        for folder in folders:
            is_new = False
            with contextlib.suppress(FileExistsError):
                os.mkdir(folder, 0o755, dir_fd=current)
                is_new = True
            stack.callback(os.close, current := os.open(folder, _FOLDER, dir_fd=current))
            if is_new:
                give(current)
        file = stack.enter_context(
            open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=current), "wb")
        )
        give(file.fileno())
        file.write(content)
