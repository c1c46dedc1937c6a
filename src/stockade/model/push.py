"""The refs that a git push would change: read from the request by the proxy, and judged by a policy's git rules."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import quote, unquote

BRANCHES = "refs/heads/"

_NOT_IN_A_REF = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|/\.|\.lock(?:/|\Z)|[./]\Z")


@dataclass(frozen=True, slots=True)
class Push:
    """Refs have their whole names. git begins a large push with an empty one, to see whether it may log in."""

    updated: tuple[str, ...] = ()
    deleted: tuple[str, ...] = ()
    options: tuple[str, ...] = ()

    @classmethod
    def of(cls, words: Iterable[str]) -> "Push":
        """From `main`, `refs/tags/v1`, `:gone` and `-oci.skip`."""
        updated, deleted, options = [], [], []
        for word in words:
            if word.startswith("-o"):
                options.append(unquote(word[2:]))
            elif word.startswith(":"):
                deleted.append(whole_ref(word[1:]))
            else:
                updated.append(whole_ref(word))
        return cls(tuple(updated), tuple(deleted), tuple(options))

    def __str__(self) -> str:
        options = (f"-o{quote(each, safe='=')}" for each in self.options)
        return " ".join(("git push", *self.updated, *(f":{ref}" for ref in self.deleted), *options))


def whole_ref(name: str) -> str:
    return name if name.startswith("refs/") else BRANCHES + name


def is_ref(name: str) -> bool:
    """As git-check-ref-format(1) has it. What fails could name another ref on a lax server."""
    return name.startswith("refs/") and not _NOT_IN_A_REF.search(name)
