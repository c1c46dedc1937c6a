"""Images on a cluster. The server reads an image's digest and settings, and the node pulls that digest."""

import asyncio
import contextlib
import fnmatch
import hashlib
import json
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from pydantic import TypeAdapter

from stockade.drivers.driver import ListedImage, Pull
from stockade.drivers.image_facts import explained, image_of
from stockade.drivers.kubernetes.manifest import GatewayContact, Source
from stockade.model import clock, limits
from stockade.model.errors import Forbidden, InvalidInput
from stockade.model.image_names import InRegistry, parse_image
from stockade.model.placement import Placement
from stockade.model.secret import Secret
from stockade.model.spec import Image
from stockade.system_calls import memfd_create

_PREFIX = "image "
_OUTPUT_BYTES = 4 * limits.MIB


class SealedValues(Protocol):
    """Encrypted values by name in the server's database, where this driver keeps image entries and logs."""

    def under(self, prefix: str) -> dict[str, bytes]: ...

    def put(self, name: str, value: bytes | None, shared: bool = False) -> None: ...


@dataclass(frozen=True, slots=True)
class _Entry:
    """What is stored of one user's image: its digest, its settings, and the login that nodes pull it with."""

    listed: ListedImage
    image: Image
    login: str | None


_ENTRY = TypeAdapter(_Entry)


class _OutOfReach(Exception):
    """The image's registry cannot be reached."""


class ClusterImages:
    """The `ImageStore` on a cluster. It stores no layers."""

    are_intercepted = True
    builder = None

    def __init__(self, placement: Placement, gateway: GatewayContact, sealed_values: SealedValues) -> None:
        self._placement, self._gateway, self._sealed_values = placement, gateway, sealed_values
        self._entries: dict[tuple[str, str], _Entry] = {}
        self._lock = asyncio.Lock()
        # Every tag of the platform's own: a sandbox that stopped before an upgrade names an older one.
        own = str(parse_image(placement.platform_image)).rpartition(":")[0] + ":*"
        self._defaults = (str(parse_image(placement.default_image)), own)

    async def reload(self) -> None:
        async with self._lock:
            entries = map(_ENTRY.validate_json, (await asyncio.to_thread(self._sealed_values.under, _PREFIX)).values())
            self._entries = {(each.listed.owner, each.listed.reference): each for each in entries}

    def source_of(self, owner: str, image: Image) -> Source:
        name, entry = self._permitted(image.reference), self._entries.get((owner, image.reference))
        if image.digest is None:  # The node never dials a registry that the guard has not seen.
            return Source(image.reference, "IfNotPresent" if self._is_the_nodes(image.reference) else "Never", None)
        login = Secret(entry.login.encode()) if entry and entry.login else None
        return Source(str(name._replace(version=f"@{image.digest}")), "IfNotPresent", login)

    async def find(self, owner: str, reference: str) -> Image | None:
        self._permitted(reference)
        if self._is_the_nodes(reference):
            return Image(reference)
        return entry.image if (entry := self._entries.get((owner, reference))) else None

    async def pull(self, pull: Pull, progress: Callable[[str], None]) -> Image:
        name, image, size = self._permitted(pull.reference), Image(pull.reference), 0
        progress("looking it up")
        try:
            if not self._is_the_nodes(pull.reference):
                manifest = await self._inspect(pull, name, "--raw")
                digest = f"sha256:{hashlib.sha256(manifest).hexdigest()}"
                config = await self._inspect(pull, name._replace(version=f"@{digest}"), "--config")
                image, size = image_of(pull.reference, digest, config), _size_in(manifest)
        except _OutOfReach:
            progress("its registry is unreachable (see `stockade audit`), so it runs only on a node that has a copy")
        login = pull.login.reveal().decode() if pull.login else None
        listed = ListedImage(pull.reference, pull.owner, image.digest or "", size, clock.now())
        await self._keep(pull.owner, pull.reference, _Entry(listed, image, login))
        return image

    def list(self) -> list[ListedImage]:
        return [entry.listed for _, entry in sorted(self._entries.items())]

    async def forget(self, owner: str, reference: str) -> None:
        await self._keep(owner, reference, None)

    async def collect(self, in_use: Callable[[], set[str]]) -> None:
        pass  # Each node does.

    async def _keep(self, owner: str, reference: str, entry: _Entry | None) -> None:
        await asyncio.to_thread(
            self._sealed_values.put, f"{_PREFIX}{owner} {reference}", _ENTRY.dump_json(entry) if entry else None, True
        )
        await self.reload()

    def _permitted(self, reference: str) -> InRegistry:
        if not isinstance(name := parse_image(reference), InRegistry):
            raise InvalidInput(f"{reference} is a file, and a cluster runs images from a registry; push it to one")
        patterns = self._placement.permitted_images
        if patterns and not matches(reference, (*patterns, *self._defaults)):
            raise Forbidden(f"this install does not permit the image {reference}; use one of {', '.join(patterns)}")
        return name

    def _is_the_nodes(self, reference: str) -> bool:
        return matches(reference, (*self._placement.node_images, *self._defaults))

    async def _inspect(self, pull: Pull, name: InRegistry, what: str) -> bytes:
        """Through the forward proxy, so that the guard, the corporate proxy and the trail apply."""
        assert pull.confinement is not None
        if name.is_on_this_machine:  # skopeo would pass the proxy by.
            raise _OutOfReach
        grant, gateway = pull.confinement, self._gateway
        host = f"[{gateway.address}]" if ":" in gateway.address else gateway.address
        proxy = f"http://{grant.id}:{grant.proxy_password.reveal().decode()}@{host}:{gateway.proxy_port}"
        with tempfile.TemporaryDirectory() as folder, open(memfd_create("logins"), "wb", buffering=0) as logins:
            logins.write(b'{"auths": %b}' % (pull.login.reveal() if pull.login else b"{}"))
            (roots := Path(folder, "roots.pem")).write_text(grant.ca_certificate)
            skopeo = await asyncio.create_subprocess_exec(
                *(
                    "skopeo",
                    "inspect",
                    what,
                    "--authfile",
                    f"/proc/{os.getpid()}/fd/{logins.fileno()}",
                    f"docker://{name}",
                ),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.PIPE,
                env={
                    "PATH": "/usr/bin",
                    "HOME": folder,
                    "SSL_CERT_FILE": str(roots),
                    "HTTPS_PROXY": proxy,
                    "HTTP_PROXY": proxy,
                },
            )
            try:
                output, said = await asyncio.wait_for(skopeo.communicate(), 3 * limits.DIAL_SECONDS)
            except TimeoutError:
                raise _OutOfReach from None
            finally:
                with contextlib.suppress(ProcessLookupError):
                    skopeo.kill()
        if skopeo.returncode == 0:
            return output[:_OUTPUT_BYTES]
        if b"pinging container registry" in said and (b" 502 " in said or b" 504 " in said):
            raise _OutOfReach
        raise explained(pull.reference, said.decode(errors="replace"))


def matches(reference: str, patterns: tuple[str, ...]) -> bool:
    """The registry and the rest apart, so that a * in the first cannot reach into another registry's paths."""
    registry, _, rest = reference.partition("/")
    return any(
        fnmatch.fnmatchcase(registry, registries) and fnmatch.fnmatchcase(rest, paths or "*")
        for registries, _, paths in (each.partition("/") for each in patterns)
    )


def _size_in(manifest: bytes) -> int:
    """Compressed, and 0 for an image of several architectures."""
    with contextlib.suppress(ValueError, KeyError, TypeError):
        return sum(int(each["size"]) for each in json.loads(manifest)["layers"])
    return 0
