"""What a backup of one machine says about itself, in its file and to the command that asked for it."""

from dataclasses import dataclass

FORMAT = 1


@dataclass(frozen=True, slots=True)
class Backup:
    """It always holds the database and its key. The numbers are of what it holds beside them."""

    format: int
    made: str
    rootless: bool  # Volumes and layers are stored in another way without root.
    volumes: int
    snapshots: int
    images: int
    # Only the command is told of these two.
    incomplete: tuple[str, ...] = ()  # Those that lack a path that is too long.
    left_out: tuple[str, ...] = ()  # Volumes of which a sandbox would not pause.
