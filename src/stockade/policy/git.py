"""A policy's `git:` rules, and the recognition of the HTTP requests that they judge (gitprotocol-http(5))."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from fnmatch import fnmatchcase
from functools import cached_property
from typing import NamedTuple
from urllib.parse import quote

from stockade.model.errors import InvalidInput
from stockade.model.facts import Cause
from stockade.model.push import Push, is_ref, whole_ref
from stockade.model.text import quoted
from stockade.policy.paths import PathPattern, RequestPath

PUSH_PATH = "/git-receive-pack"
FETCH_PATH = "/git-upload-pack"


class Service(Enum):
    """What a git request does: fetch, push, or read a file of the repository directly."""

    FETCH = auto()  # With the list of refs, which a push reads too.
    PUSH = auto()
    FILE = auto()  # Of the dumb protocol. Other APIs have such paths too.


_FILES = r"HEAD|objects/(?:info/(?:packs|(?:http-)?alternates)|[0-9a-f]{2}/[0-9a-f]{38,62}|pack/pack-\w+\.(?:pack|idx))"
_SERVICES = (
    (Service.FETCH, ("GET", "HEAD"), re.compile("(.*)/info/refs")),
    (Service.FETCH, ("POST",), re.compile(f"(.*){FETCH_PATH}")),
    (Service.PUSH, ("POST",), re.compile(f"(.*){PUSH_PATH}")),
    (Service.FILE, ("GET", "HEAD"), re.compile(f"(.*)/(?:{_FILES})")),
)
_SERVICE_NAME = re.compile(rb"git-(?:receive|upload)-pack")
_SUFFIX = re.compile(r"(?:\.git)?(?:/\.git)?/*\Z")


class GitRequest(NamedTuple):
    """An HTTP request that is git's, with the repository that it names."""

    service: Service
    repo: RequestPath

    @classmethod
    def of(cls, method: str, path: RequestPath) -> "GitRequest | None":
        """None if it is not git's. Raises InvalidInput if git would not send it, but a server might take it so."""
        request = None
        for service, methods, form in _SERVICES:
            if method in methods and (found := form.fullmatch(path.raw)):
                request = cls(service, RequestPath.parse(found[1] or "/"))
                break
        if any(map(_SERVICE_NAME.search, (request.repo if request else path).readings)):
            raise InvalidInput(f"{method} {quoted(path.raw)} names a service of git's, but not as git does")
        return request


class Objection(NamedTuple):
    """Why git rules refuse a request: in words, and for the record's facts."""

    words: str
    cause: Cause | None = None
    name: str | None = None


@dataclass(frozen=True)
class GitRule:
    """One entry under `git:`. It lets a repository be fetched, and some of its refs be changed."""

    repo: PathPattern
    where: str
    push: tuple[str, ...] = ()
    delete: tuple[str, ...] = ()
    options: tuple[str, ...] = ()

    def concerns(self, repo: RequestPath) -> bool:
        """As wide as a deny, since it keeps a later and more generous rule from deciding."""
        return any(each.matches_any_reading(repo) for each in self._spellings)

    def names(self, repo: RequestPath) -> bool:
        return any(each.matches_literally(repo) for each in self._spellings)

    def objection(self, push: Push) -> Objection | None:
        for names, patterns, what, cause in (
            (push.updated, self.push, "push to", Cause.GIT_PUSH),
            (push.deleted, self.delete, "deletion of", Cause.GIT_DELETE),
            (push.options, self.options, "push option", Cause.GIT_OPTION),
        ):
            for name in names:
                if not any(fnmatchcase(name, pattern) for pattern in patterns):
                    return Objection(f"allows no {what} {shown_name(name[:200])}", cause, name[:200])
        return None

    @cached_property
    def _spellings(self) -> tuple[PathPattern, ...]:
        """git's own server finds one repository under all of these."""
        *folders, name = self.repo.segments
        names = [name] if str(self.repo).endswith("/**") else [name, (*name[:-1], name[-1] + b".git")]
        return tuple(PathPattern((*folders, each, *inner)) for each in names for inner in ((), ((b".git",),)))

    def __str__(self) -> str:
        return f"repo {str(self.repo)[1:] or '/'}"


def shown_name(name: str) -> str:
    """A ref or a push option that a sandbox chose, for a message."""
    return quote(name, safe="/=@+")


def repo_name(path: str) -> str:
    """Without `.git`, and with one leading slash."""
    return "/" + _SUFFIX.sub("", path, count=1).removeprefix("/")


def repo_pattern(text: str) -> PathPattern:
    if re.search(r"://|\A[^/]*@.*:", text):
        raise InvalidInput(f"{quoted(text)} is a URL; write the repository's path alone, such as acme/app")
    return PathPattern.parse(repo_name(text))


def ref_pattern(text: str) -> str:
    if text.startswith(("+", "-")) or not is_ref(whole_ref(text).replace("*", "x")):
        raise InvalidInput(f"{quoted(text)} cannot name a ref; write a branch like agent/*, or refs/tags/v*")
    return whole_ref(text)


def option_pattern(text: str) -> str:
    """Only `*` is special."""
    return re.sub(r"[?\[]", r"[\g<0>]", text)
