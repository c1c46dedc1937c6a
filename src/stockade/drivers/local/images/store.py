"""The local driver's images: unpacked once under their digest, and listed under each name that a user gave them."""

import asyncio
import builtins
import contextlib
import dataclasses
import hashlib
import json
import os
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from stockade.concurrency.tasks import to_its_end
from stockade.drivers.driver import ListedImage, Pull
from stockade.drivers.image_builder import FinishedBuild
from stockade.drivers.image_facts import image_of
from stockade.drivers.local import lockdown, programs
from stockade.drivers.local.files import trees
from stockade.drivers.local.images import host_base, sharing
from stockade.drivers.local.images.builder import Fill, LocalBuilder
from stockade.drivers.local.images.tools import ImageTools
from stockade.linux.capture_listeners import Listeners
from stockade.model import clock
from stockade.model.errors import NotFound, SandboxFailed
from stockade.model.image_names import InFile, parse_image
from stockade.model.spec import Image

ServeListeners = Callable[[str, Sequence[Listeners]], Awaitable[None]]

# In an image's place, with the host's version in it. Not in its configuration, which a registry could write.
_OVER_HOST = "over-host"


@dataclasses.dataclass(frozen=True, slots=True)
class _Entry:
    """What is stored of one user's name for an image."""

    listed: ListedImage
    stamp: str  # For an image in a file: changes when the file does.
    built_from: str | None = None  # For an image that was built: the version of its base.


class LocalImages:
    """The `ImageStore` on one machine, in a folder under STOCKADE_HOME."""

    are_intercepted = False

    def __init__(self, folder: Path, roots: str, serve_listeners: ServeListeners) -> None:
        self._folder, self._serve_listeners = folder, serve_listeners
        self._index, self._drafts = folder / "index.json", folder / "drafts"
        self._locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        self._drafts.mkdir(parents=True, exist_ok=True)
        for draft in self._drafts.iterdir():  # Of pulls that a crash interrupted.
            _remove_draft(draft)
        self._roots, self.builder = roots, LocalBuilder(self)
        self._installing = asyncio.Lock()  # So that of two images that come at once, the second finds the first.
        self._index_thread = ThreadPoolExecutor(1)  # One, so that the latest index is written last.
        self._keeps_all = False
        stored = json.loads(self._index.read_text()) if self._index.exists() else []
        entries = (_Entry(ListedImage(**each["listed"]), each["stamp"], each.get("built_from")) for each in stored)
        self._entries = {(each.listed.owner, each.listed.reference): each for each in entries}

    def files_of(self, image: Image) -> Path | None:
        """None for the host image, and for what is built on it."""
        return None if image.is_host else self.stored_files_of(image)

    def host_layer_of(self, image: Image) -> Path | None:
        """What builds have added to the host image."""
        return self.stored_files_of(image) if image.is_host else None

    def warnings_about(self, image: Image) -> Sequence[str]:
        if (layer := self.host_layer_of(image)) is None:
            return []
        if layer.with_name(_OVER_HOST).read_text() == host_base.version():
            return []
        return [f"this machine's packages have changed since {image.reference} was built on them; build it again"]

    def stored_files_of(self, image: Image) -> Path | None:
        if image.digest is None:
            return None
        if not (files := self._place(image.digest) / "files").is_dir():
            raise SandboxFailed(f"the files of the image {image.reference} are gone; pull or build it again")
        return files

    async def find(self, owner: str, reference: str) -> Image | None:
        def find(entry: _Entry) -> Image | None:
            with contextlib.suppress(FileNotFoundError):
                return self._describe(reference, entry.listed.digest) if entry.stamp == _stamp(reference) else None
            return None

        if (entry := self._entries.get((owner, reference))) is None:
            return None
        found = await asyncio.to_thread(find, entry)
        return found if (owner, reference) in self._entries else None  # It may have been deleted meanwhile.

    async def pull(self, pull: Pull, progress: Callable[[str], None]) -> Image:
        await asyncio.to_thread(programs.require, programs.FOR_IMAGES)
        stamp = await asyncio.to_thread(_stamp, pull.reference)
        async with self._tools(pull) as tools:
            progress("looking it up")
            digest = await tools.digest()
            async with self._locks.setdefault(digest, asyncio.Lock()):
                if not await asyncio.to_thread(self._place(digest).exists):
                    await tools.download(digest, progress)
                    progress("unpacking")
                    files, config = await tools.unpack()
                    image_of(pull.reference, digest, config)
                    async with self._installing:
                        relatives = self._places_of(pull.owner)
                        await to_its_end(asyncio.to_thread(self._install, digest, files, config, relatives))
                return await self._name(pull.owner, pull.reference, digest, stamp)

    async def add_built(self, build: FinishedBuild, fill: Fill) -> Image:
        # Of bytes that nobody knows, so no registry can serve a manifest that has this digest and so reach the files.
        digest = f"sha256:{hashlib.sha256(os.urandom(32)).hexdigest()}"
        async with self._draft() as draft, self._locks.setdefault(digest, asyncio.Lock()):
            config = await fill(draft / "files")
            await to_its_end(asyncio.to_thread(self._install, digest, draft / "files", config, build=build))
            return await self._name(build.owner, build.reference, digest, "", build.base_version)

    def built_from(self, owner: str, reference: str) -> str | None:
        return entry.built_from if (entry := self._entries.get((owner, reference))) else None

    async def _name(self, owner: str, reference: str, digest: str, stamp: str, built_from: str | None = None) -> Image:
        size = int(await asyncio.to_thread((self._place(digest) / "size").read_text))
        listed = ListedImage(reference, owner, digest, size, clock.now())
        self._entries[owner, reference] = _Entry(listed, stamp, built_from)
        await self._save()
        return await asyncio.to_thread(self._describe, reference, digest)

    def list(self) -> list[ListedImage]:
        return [entry.listed for _, entry in sorted(self._entries.items())]

    async def forget(self, owner: str, reference: str) -> None:
        del self._entries[owner, reference]
        await self._save()

    async def collect(self, in_use: Callable[[], set[str]]) -> None:
        def wanted() -> set[str]:
            return in_use() | {entry.listed.digest for entry in self._entries.values()} | set(self._locks)

        for place in await asyncio.to_thread(lambda: [*self._folder.glob("sha256-*")]):
            if (digest := place.name.replace("-", ":")) not in wanted() and not self._keeps_all:
                draft = self._drafts / os.urandom(8).hex()
                with contextlib.suppress(FileNotFoundError):  # Another call has collected it.
                    async with self._locks.setdefault(digest, asyncio.Lock()):
                        # Out of sight first, so that half an image is never taken for a whole one.
                        await asyncio.to_thread(place.rename, draft)
                    await asyncio.to_thread(trees.remove, draft)

    @contextlib.contextmanager
    def keeping_all(self) -> Iterator[None]:
        """For one backup at a time: `collect` removes nothing in the block."""
        self._keeps_all = True
        try:
            yield
        finally:
            self._keeps_all = False

    async def describe_in(self, folder: Path, in_use: Iterable[str | None]) -> builtins.list[Path]:
        """Writes the index as a home's folder `images` has it. Returns the images that a backup needs."""
        entries = [*self._entries.values()]
        digests = {*filter(None, in_use), *(each.listed.digest for each in entries)}

        def write() -> builtins.list[Path]:
            folder.mkdir()
            (folder / self._index.name).write_text(json.dumps([dataclasses.asdict(each) for each in entries]))
            return sorted(filter(Path.exists, map(self._place, digests)))

        return await asyncio.to_thread(write)

    @contextlib.asynccontextmanager
    async def _draft(self) -> AsyncIterator[Path]:
        await asyncio.to_thread((draft := self._drafts / os.urandom(8).hex()).mkdir)
        try:
            yield draft
        finally:
            await asyncio.to_thread(_remove_draft, draft)

    @contextlib.asynccontextmanager
    async def _tools(self, pull: Pull) -> AsyncIterator[ImageTools]:
        async with self._draft() as draft, contextlib.AsyncExitStack() as stack:
            await asyncio.to_thread((draft / "roots.pem").write_text, self._roots)
            network = None
            if pull.confinement is not None:
                built = await programs.in_own_thread(lockdown.Network.build)
                stack.callback(os.close, network := built.descriptor)
                await self._serve_listeners(pull.confinement.id, built.listeners)
            env = {"SSL_CERT_FILE": str(draft / "roots.pem")}
            tools = ImageTools(parse_image(pull.reference), draft, env, network)
            stack.callback(tools.close)
            if pull.login is not None:
                tools.log_in(pull.login)
            yield tools

    def _install(
        self,
        digest: str,
        files: Path,
        config: bytes,
        relatives: Iterable[Path] = (),
        build: FinishedBuild | None = None,
    ) -> None:
        whole = files.with_name("whole")
        whole.mkdir()
        files.chmod(0o755)
        if build is None:  # A build starts from links to its base's files, which must not change.
            trees.open_to_the_agent(files)
            sharing.share(files, config, relatives)
        size = trees.size_of(files)
        files.rename(whole / "files")
        (whole / "config.json").write_bytes(config)
        (whole / "size").write_text(str(size))
        if build is not None and build.base.is_host:
            earlier = self.host_layer_of(build.base)
            version = earlier.with_name(_OVER_HOST).read_text() if earlier else build.base_version
            (whole / _OVER_HOST).write_text(version)
        programs.run(["sync", "--file-system", str(whole)])  # So that a power cut leaves it whole or absent.
        whole.rename(self._place(digest))

    def _places_of(self, owner: str) -> set[Path]:
        """Files are shared only among these. Else their count of links would confirm a guess at another user's."""
        return {self._place(each.listed.digest) for each in self._entries.values() if each.listed.owner == owner}

    def _place(self, digest: str) -> Path:
        return self._folder / digest.replace(":", "-")

    def _describe(self, reference: str, digest: str) -> Image:
        image = image_of(reference, digest, (self._place(digest) / "config.json").read_bytes())
        return dataclasses.replace(image, is_over_host=(self._place(digest) / _OVER_HOST).exists())

    async def _save(self) -> None:
        await asyncio.wrap_future(self._index_thread.submit(self._write_index, [*self._entries.values()]))

    def _write_index(self, entries: Sequence[_Entry]) -> None:
        with (draft := self._index.with_suffix(".draft")).open("w") as file:
            json.dump([dataclasses.asdict(entry) for entry in entries], file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._index)


def _remove_draft(draft: Path) -> None:
    with contextlib.suppress(SandboxFailed):  # The next start of the server tries again.
        trees.remove(draft)


def _stamp(reference: str) -> str:
    name = parse_image(reference)
    if not isinstance(name, InFile):
        return ""
    file = f"{name.path}/index.json" if name.kind == "oci" else name.path
    try:
        found = os.stat(file)
    except OSError as error:
        raise NotFound(f"cannot read the image {reference}: {file}: {error.strerror}; check the path") from None
    return f"{found.st_ino} {found.st_size} {found.st_ctime_ns}"
