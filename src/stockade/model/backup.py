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
    incomplete: tuple[str, ...] = ()  # Those that lack a path that is too long. Only the command is told.
