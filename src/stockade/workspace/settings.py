"""What one sandbox's options say about its workspace."""

from typing import NamedTuple


class Settings(NamedTuple):
    folder: str  # Absolute, with no link in it.
    sandbox: str  # Its name.
    review: bool = False
    write_back: tuple[str, ...] = ()  # Globs, as are the next three.
    reveal: tuple[str, ...] = ()
    read_only: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    writable_git: bool = False
    bound: tuple[tuple[str, str], ...] = ()  # Each credential's variable, and its working placeholder.
    lends: bool = True  # False where the sandbox is on another machine, so that all must be copied.
    at_host_path: bool = True  # Whether the sandbox has the folder at its host path too.
    on_path: tuple[str, ...] = ()  # The folders of the user's PATH.
