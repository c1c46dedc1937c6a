"""The service behind `stockade image`, which also pulls the image of a new sandbox."""

import contextlib
import dataclasses
import json
import secrets
from collections.abc import Callable, Iterator

from stockade.drivers.driver import Confinement, ImageStore, ListedImage, Pull
from stockade.model import limits
from stockade.model.errors import Conflict, Forbidden, InvalidInput, NotFound
from stockade.model.image_names import InFile, is_of_a_setup, parse_image
from stockade.model.record import Subject, Transport
from stockade.model.secret import Secret
from stockade.model.spec import Image
from stockade.policy.corporate_proxy import CorporateProxy
from stockade.policy.effective import EffectivePolicy
from stockade.policy.grant import Grant
from stockade.policy.hosts import parse_authority
from stockade.policy.identity import new_identity
from stockade.policy.rules import Policy
from stockade.server.callers import Caller
from stockade.server.data_plane import DataPlane
from stockade.server.registry import Sandbox
from stockade.server.requests import PullRequest
from stockade.server.sandboxes.lifecycle import Lifecycle

# A registry can redirect anywhere, so a user's download runs inside a lockdown: any host, behind the guard.
_ANYWHERE = Policy.EMPTY.allowing(["*", "0.0.0.0/0", "::/0"], "image pull")
_GUARD_ONLY = Policy(tuple(dataclasses.replace(rule, transport=Transport.DIRECT) for rule in _ANYWHERE.rules))


class Images:
    """Applies roles, quotas and the address guard to the driver's `ImageStore`."""

    def __init__(
        self, images: ImageStore, lifecycle: Lifecycle, data_plane: DataPlane, proxy: CorporateProxy | None
    ) -> None:
        self._images, self._sandboxes, self._trail = images, lifecycle.sandboxes, lifecycle.trail
        self._halt, self._data_plane, self._proxy = lifecycle.halt, data_plane, proxy
        self._snapshots = lifecycle.snapshots
        self._coming: list[tuple[str, str]] = []  # The owner and name of each image that is being pulled or built.

    async def find(self, caller: Caller, reference: str) -> Image | None:
        return await self._images.find(caller.user, _canonical(caller, reference))

    async def ensure(self, caller: Caller, reference: str) -> Image:
        found = await self.find(caller, reference)
        return found or await self.pull(caller, PullRequest(reference=reference, logins={}), lambda _: None)

    async def pull(self, caller: Caller, request: PullRequest, progress: Callable[[str], None]) -> Image:
        caller.require_writer("pull an image")
        self._halt.check()
        reference = _canonical(caller, request.reference)
        logins = {
            registry: {
                key: value.get_secret_value() for key, value in entry.items() if key in ("auth", "identitytoken")
            }
            for registry, entry in request.logins.items()
        }
        pull = Pull(reference, caller.user, Secret(json.dumps(logins).encode()))
        if self._images.builder and self._images.builder.built_from(caller.user, reference) is not None:
            raise Conflict(f"{reference} is an image that you have built; to pull one of that name, delete it first")
        if is_of_a_setup(reference):
            raise NotFound(f"{reference} is a name of `--setup`'s, and is never pulled; give --setup again")
        with self.adding(caller, reference):
            return await self._pull(caller, pull, progress)

    @contextlib.contextmanager
    def adding(self, caller: Caller, reference: str) -> Iterator[None]:
        """Holds a place in the caller's quota while an image is pulled or built."""
        others = {each.reference for each in self.visible(caller)}
        others |= {name for owner, name in self._coming if owner == caller.user}
        if not caller.is_admin and len(others - {reference}) >= limits.IMAGES_PER_USER:
            raise Forbidden(f"a user has at most {limits.IMAGES_PER_USER} images; run `stockade image prune`")
        self._coming.append((caller.user, reference))
        try:
            yield
        finally:
            self._coming.remove((caller.user, reference))

    async def _pull(self, caller: Caller, pull: Pull, progress: Callable[[str], None]) -> Image:
        reference = pull.reference
        await self._trail.record(caller, "image.pull", reference, Subject(owner=caller.user))
        if caller.is_admin and not self._images.are_intercepted and not self._needs_proxy(reference):
            return await self._images.pull(pull, progress)
        grant_id = secrets.token_hex(12)
        identity = new_identity(grant_id)
        policy = EffectivePolicy(_ANYWHERE if self._images.are_intercepted else _GUARD_ONLY)
        confinement = Confinement(grant_id, identity.proxy_password, identity.ca_certificate)
        try:
            await self._data_plane.grant(Grant(grant_id, Subject(owner=caller.user), identity, policy))
            return await self._images.pull(dataclasses.replace(pull, confinement=confinement), progress)
        except InvalidInput as error:
            raise InvalidInput(f"{error} (the address guard applies to this pull: see `stockade audit`)") from None
        finally:
            await self._data_plane.revoke(grant_id)

    def _needs_proxy(self, reference: str) -> bool:
        """The lockdown is also the way to the corporate proxy."""
        name = parse_image(reference)
        if self._proxy is None or isinstance(name, InFile) or name.is_on_this_machine:
            return False
        return not (name.registry and self._proxy.is_bypassed(*parse_authority(name.registry)))

    def visible(self, caller: Caller) -> list[ListedImage]:
        return [each for each in self._images.list() if caller.sees(each.owner)]

    async def delete(self, caller: Caller, reference: str, owner: str | None) -> None:
        caller.require_writer("delete an image")
        owner, reference = caller.acting_for(owner), str(parse_image(reference))
        image = next((each for each in self._images.list() if (each.owner, each.reference) == (owner, reference)), None)
        if image is None:
            raise NotFound(f"{owner} has no image {reference}; `stockade image list` shows them")
        if users := _users_of(image, await self._sandboxes.everywhere(owner)):
            raise Conflict(f"the sandbox {users[0]} uses {reference}; delete it first")
        if snapshots := self._snapshots_on(caller, image):
            raise Conflict(f"the snapshot {snapshots[0]} needs {reference}, which cannot be pulled; delete it first")
        await self._forget(caller, [image])

    async def prune(self, caller: Caller) -> list[ListedImage]:
        caller.require_writer("delete an image")
        sandboxes = await self._sandboxes.everywhere(None)
        unused = [
            each
            for each in self.visible(caller)
            if not (_users_of(each, sandboxes) or self._snapshots_on(caller, each))
        ]
        await self._forget(caller, unused)
        return unused

    def _snapshots_on(self, caller: Caller, image: ListedImage) -> list[str]:
        """Only for a built image. Any other is pulled again when a snapshot needs it."""
        if self._images.builder is None or self._images.builder.built_from(image.owner, image.reference) is None:
            return []
        snapshots = self._snapshots.visible(caller)
        return [each.name for each in snapshots if (each.owner, each.image) == (image.owner, image.reference)]

    async def _forget(self, caller: Caller, images: list[ListedImage]) -> None:
        for image in images:
            await self._images.forget(image.owner, image.reference)
            self._trail.note(caller, "image.delete", f"{image.reference} {image.digest}", Subject(owner=image.owner))
        await self.collect()

    async def collect(self) -> None:
        await self._images.collect(lambda: {each.stored.spec.image.digest or "" for each in self._sandboxes})


def _users_of(image: ListedImage, sandboxes: list[Sandbox]) -> list[str]:
    own = [each.stored for each in sandboxes if each.stored.owner == image.owner]
    wanted = image.reference, image.digest
    return [each.name for each in own if (each.spec.image.reference, each.spec.image.digest or "") == wanted]


def _canonical(caller: Caller, reference: str) -> str:
    name = parse_image(reference)
    if isinstance(name, InFile):
        caller.require_admin("read a host file as an image")
        if not name.path.startswith("/"):
            raise InvalidInput(f"the image {name} needs an absolute path")
    return str(name)
