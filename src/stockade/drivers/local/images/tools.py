"""Runs skopeo and umoci, for the local image store."""

import asyncio
import contextlib
import hashlib
import json
import os
import signal
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

from stockade.drivers.image_facts import digest_for_this_machine, download_size, explained
from stockade.drivers.local import programs
from stockade.drivers.local.files import room
from stockade.install.home import is_rootless
from stockade.linux import kernel
from stockade.linux.descriptors import WatchedProcess
from stockade.model import limits
from stockade.model.errors import SandboxFailed
from stockade.model.image_names import InFile, InRegistry
from stockade.model.secret import Secret
from stockade.system_calls import memfd_create

_OUTPUT_BYTES = 4 * limits.MIB  # Registries accept no larger manifest.


class ImageTools:
    """The steps of one pull: log in, find the digest, download and unpack."""

    def __init__(self, name: InRegistry | InFile, folder: Path, env: dict[str, str], network: int | None) -> None:
        """`folder` is for this pull alone. `network` is a namespace to download in."""
        self._name, self._folder, self._network = name, folder, network
        self._manifest = b""
        self._env = {
            "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": str(folder),
            "TMPDIR": str(folder),
            **env,
        }
        # Never the server's own login: each caller brings theirs.
        self._logins = open(memfd_create("logins"), "w+")  # noqa: SIM115 - `close` does.
        self._logins.write("{}")
        self._logins.flush()

    def close(self) -> None:
        self._logins.close()

    def log_in(self, login: Secret) -> None:
        self._logins.seek(0)
        self._logins.write(json.dumps({"auths": json.loads(login.reveal())}))
        self._logins.flush()

    async def digest(self) -> str:
        self._manifest = await self._manifest_of(None)
        return f"sha256:{hashlib.sha256(self._manifest).hexdigest()}"

    async def _manifest_of(self, digest: str | None) -> bytes:
        return await self._skopeo(["inspect", "--raw", *self._access("--"), self._source(digest)])

    async def _download_size(self) -> int | None:
        if isinstance(self._name, InRegistry) and (digest := digest_for_this_machine(self._manifest)):
            return download_size(await self._manifest_of(digest))
        return download_size(self._manifest)

    async def download(self, digest: str, progress: Callable[[str], None]) -> None:
        # Layers in gzip pass as they are. umoci reads no zstd, and skopeo labels Docker's plain layers as gzip.
        as_gzip = ["--dest-compress-format=gzip", "--dest-compress-level=1"]
        arguments = ["copy", "--remove-signatures", *as_gzip, *self._access("--src-")]
        total = await self._download_size()
        reporter = asyncio.create_task(self._report(progress, total))
        try:
            await self._skopeo([*arguments, self._source(digest), "oci:layout:image"])
        finally:
            reporter.cancel()

    async def unpack(self) -> tuple[Path, bytes]:
        """The image's files, and its configuration."""
        config = await self._skopeo(["inspect", "--config", "--raw", "oci:layout:image"])
        as_one_user = ["--rootless"] if is_rootless() else []
        await self._run(["umoci", "raw", "unpack", *as_one_user, "--image", "layout:image", "files"])
        return self._folder / "files", config

    async def _report(self, progress: Callable[[str], None], total: int | None) -> None:
        def size() -> int:
            return sum(each.stat().st_size for each in (self._folder / "layout").rglob("*") if each.is_file())

        while True:
            await asyncio.sleep(0.5)
            with contextlib.suppress(OSError):
                progress(_how_far(await asyncio.to_thread(size), total))

    def _source(self, digest: str | None = None) -> str:
        if isinstance(self._name, InFile):
            return str(self._name)
        return f"docker://{self._name._replace(version=f'@{digest}') if digest else self._name}"

    def _access(self, prefix: str) -> list[str]:
        options = [f"{prefix}authfile", f"/proc/{os.getpid()}/fd/{self._logins.fileno()}"]
        if isinstance(self._name, InRegistry) and self._name.is_on_this_machine:
            options.append(f"{prefix}tls-verify=false")  # As Docker has it, for a registry on this machine.
        return options

    async def _skopeo(self, arguments: Sequence[str]) -> bytes:
        return await self._run(["skopeo", "--tmpdir", str(self._folder), *arguments])

    async def _run(self, argv: Sequence[str]) -> bytes:
        with open(memfd_create("out"), "rb") as out, open(memfd_create("errors"), "rb") as errors:

            def start() -> subprocess.Popen[bytes]:
                if self._network is not None:
                    kernel.setns(self._network, kernel.CLONE_NEWNET)
                return subprocess.Popen(
                    [programs.path_of(argv[0]), *argv[1:]],
                    stdin=subprocess.DEVNULL,
                    stdout=out,
                    stderr=errors,
                    cwd=self._folder,
                    env=self._env,
                    umask=0o022,
                )

            status = await _finish(await programs.in_own_thread(start), self._folder)
            if status != 0:
                said = os.pread(errors.fileno(), _OUTPUT_BYTES, 0).decode(errors="replace")
                if "no space left on device" in said:  # It was quicker than our next look.
                    raise SandboxFailed(f"cannot pull the image: {room.ADVICE}")
                raise explained(self._name, said)
            return os.pread(out.fileno(), _OUTPUT_BYTES, 0)


def _how_far(done: int, total: int | None) -> str:
    """`done` counts layers in gzip, which can be larger than they were in zstd."""
    if total is None:
        return f"downloaded {done / 1e6:.1f} MB"
    done = min(done, total)
    return f"downloaded {done / 1e6:.1f} of {total / 1e6:.1f} MB ({100 * done // total}%)"


async def _finish(process: subprocess.Popen[bytes], folder: Path) -> int | None:
    """Ends it when it reaches the space that is kept for records."""
    watched = WatchedProcess(process.pid)
    try:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(limits.PULL_SECONDS):
                while not watched.ended.done():
                    await asyncio.wait([watched.ended], timeout=limits.HEADROOM_SECONDS)
                    if await asyncio.to_thread(room.available, folder) < 0:
                        raise SandboxFailed(f"cannot pull the image: {room.ADVICE}")
    finally:
        watched.signal(signal.SIGKILL)
        process.returncode = await watched.wait() or 0  # It is reaped, so Popen must not try.
    return process.returncode
