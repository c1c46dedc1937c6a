"""The interface through which the server has a driver turn a build's sandbox into an image."""

from dataclasses import dataclass
from typing import Protocol

from stockade.model.spec import Image


@dataclass(frozen=True, slots=True)
class FinishedBuild:
    """A sandbox whose spec has `is_build`, once its command has succeeded and its processes have ended."""

    sandbox_id: str
    owner: str
    reference: str  # The new image's name.
    base: Image
    base_version: str  # From before the build began.
    most_bytes: int
    forbidden: dict[bytes, str]  # What no file may hold, each with its name for an error.


class ImageBuilder(Protocol):
    """Used by `server.sandboxes.builds`."""

    async def version_of(self, base: Image) -> str:
        """Changes when the image's files do."""

    def built_from(self, owner: str, reference: str) -> str | None:
        """The version of its base. None unless the user has built an image of that name."""

    async def keep(self, build: FinishedBuild) -> Image:
        """Stores the base with the sandbox's changes, whole or not at all."""
