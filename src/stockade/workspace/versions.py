"""The values that the workspace's code passes around: what stands at a path, and a change to it."""

import hashlib
from enum import StrEnum
from typing import Any, NamedTuple


class Kind(StrEnum):
    FILE = "file"
    FOLDER = "folder"
    LINK = "link"
    GIT = "git"  # A value in a repository, such as a ref.
    UNREAD = "unread"  # Something that cannot or need not be read. It equals nothing on the other side.


class Version(NamedTuple):
    """What stands at a path. Two versions are equal when a program could not tell them apart."""

    kind: Kind
    mode: int = 0
    content: str = ""  # A file's SHA-256, a link's target, or a git value's text.
    size: int = 0

    @classmethod
    def of_bytes(cls, data: bytes, mode: int) -> "Version":
        return cls(Kind.FILE, mode, hashlib.sha256(data).hexdigest(), len(data))


class Item(NamedTuple):
    """A path in the folder; or, with `repository`, a value in the repository whose top is at that path."""

    name: str
    repository: str | None = None

    @property
    def path(self) -> str:
        """Where it lies in the sandbox's copy. All the keys of a config, or entries of an index, share one path."""
        if self.repository is None:
            return self.name
        file = self.name.partition(":")[0]
        return "/".join(filter(None, (self.repository, ".git", file)))


class Change(NamedTuple):
    item: Item
    before: Version | None  # As the host has it, secrets and all.
    after: Version | None


class Changed(Exception):
    """Something is no longer as it was seen. The next round will see it anew."""


class Refused(Exception):
    """A change cannot be written. The message is the reason for which it is held."""


_KINDS = {kind.value: kind for kind in Kind}


def version_from(fields: list[Any] | None) -> Version | None:
    """From its form in JSON."""
    return None if fields is None else Version(_KINDS[fields[0]], *fields[1:4])


def is_folder(version: Version | None) -> bool:
    return version is not None and version.kind is Kind.FOLDER
