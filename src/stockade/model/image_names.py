"""Parses the image references that `--image` takes. Used by the client, the server and both drivers."""

import re
from typing import NamedTuple

from stockade.model.errors import InvalidInput
from stockade.model.text import quoted

FILE_KINDS = ("oci", "oci-archive", "docker-archive")
DEFAULT_REGISTRY = ""  # For a name with no host in it, skopeo picks the usual one.
_SETUP_PREFIX = "setup-"  # Of the names of the images that `--setup` builds.

_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REGISTRY = re.compile(r"(?:[A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9a-fA-F:]+\])(?::[0-9]{1,5})?")
_LOOPBACK = re.compile(r"(localhost|127(\.[0-9]+){3}|\[::1\])(:[0-9]+)?")
_REST = re.compile(rf"({_PART}(?:/{_PART})*)(?::(\w[\w.-]{{0,127}}))?(?:@(sha256:[0-9a-f]{{64}}))?", re.ASCII)


class InRegistry(NamedTuple):
    """A reference to an image in a registry."""

    registry: str
    repository: str
    version: str  # `:TAG` or `@DIGEST`.

    @property
    def is_on_this_machine(self) -> bool:
        return _LOOPBACK.fullmatch(self.registry) is not None

    def __str__(self) -> str:
        return f"{self.registry}/{self.repository}{self.version}".removeprefix("/")


class InFile(NamedTuple):
    """A reference to an image in an OCI layout or an archive on the server's machine."""

    kind: str
    path: str
    tag: str  # With its colon, or empty.

    def __str__(self) -> str:
        return f"{self.kind}:{self.path}{self.tag}"


def name_for_build(tag: str) -> str:
    """The reference of an image that is built as `tag`. With no host and no slash, it passes for no registry's."""
    match = _REST.fullmatch(tag) if len(tag) <= 128 else None
    if match is None or "/" in tag or match[3] or match[1] in (*FILE_KINDS, "host") or tag.startswith(_SETUP_PREFIX):
        raise InvalidInput(
            f"-t {quoted(tag)} cannot name a built image; write one like tools or tools:v2, with no registry or slash, "
            f"and other than host or {_SETUP_PREFIX}*"
        )
    return str(parse_image(tag))


def name_for_setup(key: str) -> str:
    """`key` is in hexadecimal."""
    return f"{_SETUP_PREFIX}{key[:24]}:latest"


def is_of_a_setup(reference: str) -> bool:
    return re.fullmatch(rf"{_SETUP_PREFIX}[0-9a-f]{{24}}:latest", reference) is not None


def parse_image(reference: str) -> InRegistry | InFile:
    kind, _, rest = reference.partition(":")
    if kind in FILE_KINDS and rest and rest.isprintable():
        path, colon, tag = rest.partition(":")
        return InFile(kind, path, colon + tag)
    name = reference.removeprefix("docker://")
    registry, slash, rest = name.partition("/")
    if not slash or not ("." in registry or ":" in registry or registry == "localhost"):
        registry, rest = DEFAULT_REGISTRY, name
    has_registry = registry == DEFAULT_REGISTRY or _REGISTRY.fullmatch(registry)
    match = _REST.fullmatch(rest) if len(name) <= 512 and has_registry else None
    if match is None:
        raise InvalidInput(
            f"{quoted(reference)} is not an image; write registry.example.com/name:tag in lower case, "
            "oci:DIR:TAG, oci-archive:FILE or docker-archive:FILE"
        )
    repository, tag, digest = match.groups()
    return InRegistry(registry, repository, f"@{digest}" if digest else f":{tag or 'latest'}")
