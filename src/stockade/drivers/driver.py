"""The interface between the server and a driver, which runs sandboxes: on this machine, or on Kubernetes.

A driver implements `Driver`, and returns an `Instance` for each running sandbox. Both are unions of small protocols,
and each part of the server is given only the one that it needs.
"""

import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Protocol

from stockade.drivers.image_builder import ImageBuilder
from stockade.model import limits
from stockade.model.options import DriverKind
from stockade.model.secret import Secret
from stockade.model.spec import Image, Layers, SandboxSpec
from stockade.model.text import printable
from stockade.model.workspace_layout import BORROWED, WorkspaceLayout

STDOUT, STDERR = 1, 2
OUTPUT_CUT_SHORT = "a background process is still at work, and its further output is discarded; redirect it to a file"

# Why a snapshot was given up.
OVER_QUOTA = (
    "this would take a user's snapshots over their space (STOCKADE_MAX_SNAPSHOT_SPACE); "
    "delete snapshots, or sandboxes that were made from them"
)
TOO_MANY_ENTRIES = f"a snapshot holds at most {limits.SNAPSHOT_ENTRIES} files and folders; remove some first"
TOO_SLOW = f"the snapshot took over {limits.SNAPSHOT_SECONDS:g} seconds; remove some files first"
WILL_NOT_PAUSE = f"the sandbox's processes did not pause in {limits.PAUSE_SECONDS:g} seconds; try again"


def too_deep(path: str) -> str:
    return f"a snapshot holds folders up to {limits.SNAPSHOT_DEPTH} deep; remove {printable(path[:80])}..."


@dataclass(frozen=True, slots=True)
class Plan:
    """All that a driver needs to start one sandbox."""

    id: str
    name: str
    owner: str
    spec: SandboxSpec
    trust_bundle: str
    proxy_password: Secret  # With it a pod's sidecar authenticates to the gateway.
    workspace: WorkspaceLayout | None = None


@dataclass(frozen=True, slots=True)
class Command:
    """A program to start in a running sandbox."""

    argv: tuple[str, ...]
    env: dict[str, str]
    workdir: str
    terminal: tuple[int, int] | None = None  # Rows and columns.
    logged: bool = False  # Its output also goes to the sandbox's log.


@dataclass(frozen=True, slots=True)
class Usage:
    """A running sandbox's use of resources, and the limits that it has hit."""

    memory: int
    pids: int
    disk: int | None  # None where it is not known.
    cpu_seconds: float
    oom_kills: int
    forks_refused: int
    disk_full: bool
    disk_shortages: int = 0  # How often it was full below its limit: the host had set no more space aside for it.


@dataclass(frozen=True, slots=True)
class Volume:
    """A user's named folder, which outlives the sandboxes that mount it."""

    name: str
    owner: str
    size: int | None  # None where nothing limits it.
    used: int | None  # None where it is not known.


@dataclass(frozen=True, slots=True)
class Confinement:
    """How an image's download reaches the proxy, so that a policy and the address guard apply to it."""

    id: str
    proxy_password: Secret
    ca_certificate: str


@dataclass(frozen=True, slots=True)
class Pull:
    """A request to download an image for a user."""

    reference: str
    owner: str
    login: Secret | None = None  # JSON: the registry's entry in a Docker config.
    confinement: Confinement | None = None


@dataclass(frozen=True, slots=True)
class ListedImage:
    """One row of `stockade image list`."""

    reference: str
    owner: str
    digest: str
    size: int
    pulled: int


@dataclass(frozen=True, slots=True)
class Capture:
    """A request to keep a running sandbox's files."""

    spec: SandboxSpec
    left_out: frozenset[str]  # Paths of files.
    quota: int | None  # The bytes that it may add.

    @property
    def places(self) -> list[str]:
        """The folders to keep. A workspace's repository is whole only with the objects that it borrows."""
        spec = self.spec
        volumes = {each.path for each in spec.volumes}
        places = [*spec.writable_places, *([BORROWED] if spec.workspace else [])]
        return [each for each in dict.fromkeys(places) if each not in (*volumes, *spec.workspace_paths[1:])]


@dataclass(frozen=True, slots=True)
class Snapshot:
    """A sandbox's files at one instant, and what a new sandbox needs to use them. Nothing here is secret."""

    name: str
    owner: str
    sandbox: str
    created: int
    image: str
    image_digest: str | None
    workspace: str | None  # The second path of /workspace.
    placeholders: dict[str, str]  # By variable.
    layers: Layers


class ImageStore(Protocol):
    """The images that users have pulled. Used by `server.sandboxes.images`."""

    are_intercepted: bool  # Every pull needs a confinement, and reaches its registry through the forward proxy.

    @property
    def builder(self) -> ImageBuilder | None:
        """None where no image can be built."""

    async def find(self, owner: str, reference: str) -> Image | None:
        """None if it has to be pulled."""

    async def pull(self, pull: Pull, progress: Callable[[str], None]) -> Image: ...

    def list(self) -> list[ListedImage]: ...

    async def forget(self, owner: str, reference: str) -> None: ...

    async def collect(self, in_use: Callable[[], set[str]]) -> None:
        """Remove the files of images that nobody lists and no sandbox uses."""


class Process(Protocol):
    """A command that runs in a sandbox. Used for `exec` and for copying files."""

    notices: list[str]  # For its user, about what it ran into.

    def output(self) -> AsyncIterator[tuple[int, bytes]]:
        """Pieces of STDOUT and STDERR. Ends once the process has, and what was on its way has arrived.

        Background processes are not waited for. They can go on writing, and that is discarded."""

    async def write(self, data: bytes) -> None: ...

    def end_input(self) -> None: ...

    def signal(self, number: int) -> None: ...

    def resize(self, rows: int, columns: int) -> None: ...

    async def wait(self) -> int:
        """The exit status, or 128 and the signal's number."""

    async def kill_tree(self) -> None: ...

    def close(self) -> None:
        """Release its streams. A process that still runs gets a hang-up."""


class Access(Protocol):
    """The ways into a running sandbox. Used for commands, copies, login files and exposed ports."""

    async def exec(self, command: Command) -> Process: ...

    async def connect(self, port: int) -> socket.socket:
        """To a server on the sandbox's own loopback. Raises OSError."""


class Monitor(Protocol):
    """The state of a running sandbox's main command and resources. Used by the API's views and the idle timers."""

    @property
    def main_running(self) -> bool: ...

    @property
    def main_status(self) -> int | None: ...

    async def refresh(self) -> None:
        """Bring `usage` and `main_status` up to date, where they are not always so."""

    def usage(self) -> Usage | None: ...


class Instance(Access, Monitor, Protocol):
    """A sandbox from its start to its end. The members that it adds are for the server's `Lifecycle` alone."""

    warnings: list[str]  # For whoever started it.

    @property
    def image(self) -> Image | None:
        """What the image says, if that came to light only at the start."""

    async def launch(self, command: Command) -> None:
        """Start the main command in the background, with its output in the log."""

    async def wait(self) -> str | None:
        """Until the sandbox has ended, for whatever reason. Returns that, if it is known."""

    def kill(self) -> None:
        """Kill its processes now. `end` still has to follow."""

    async def end(self, grace: float) -> None:
        """Ask its processes to stop, kill them after `grace` seconds, and release all that it held."""


class Capabilities(Protocol):
    """What a driver can build. Asked before a sandbox is created, and by `stockade verify`."""

    @property
    def kind(self) -> DriverKind: ...

    @property
    def default_image(self) -> str: ...

    @property
    def runtime_class(self) -> str | None:
        """That of every sandbox on a cluster, where it may be empty. None elsewhere."""

    async def check(self, spec: SandboxSpec) -> SandboxSpec:
        """Refuse what cannot or must not be built, and return the spec as it will be."""


class Runner(Protocol):
    """Starts sandboxes and cleans up after them. Used by the server's `Lifecycle`."""

    async def start(self, plan: Plan) -> Instance:
        """Invariant 1: returns only with the lockdown in place, and no instruction of the agent's has run."""

    async def discard(self, sandbox_id: str) -> None:
        """Release whatever is left of a sandbox that has no instance, but for its log."""

    async def remove(self, sandbox_id: str) -> None:
        """The same, log included."""


class SpareBuilder(Protocol):
    """Builds sandboxes ahead of their requests, if the driver can. Used by `server.sandboxes.spares`."""

    def shape_of(self, spec: SandboxSpec) -> SandboxSpec | None:
        """The spec without what makes no difference to the driver. None if no spare may serve it."""

    async def build_spare(self, plan: Plan) -> None:
        """It ends with this server, unless `start` gets its id. That builds anew if anything differs by then."""

    async def remove_spare(self, sandbox_id: str) -> None:
        """Does nothing once `start` has got it."""


class PoolBuilder(SpareBuilder, Protocol):
    """One whose spares others can end, as a cluster can. Used by `server.sandboxes.warm_pool`."""

    async def until_spare_ends(self, sandbox_id: str) -> str:
        """Returns why."""


class Recovery(Protocol):
    """Deals with what an earlier server left behind. Used at a server's start, and when a replica is lost."""

    async def adopt(self, sandbox_id: str, spec: SandboxSpec) -> Instance | None:
        """Take over a sandbox that an earlier server started. None if it has ended."""

    async def remove_orphans(self, known: Callable[[], Awaitable[set[str]]]) -> None:
        """Remove all that belongs to none of the ids that `known` gives. It is asked after the driver has looked."""


class Logs(Protocol):
    """The output of a sandbox's main command, which is kept after it stops. Used by the API."""

    async def read_log(self, sandbox_id: str) -> bytes: ...


class Volumes(Protocol):
    """The volumes of all users. Used by the API, and for quotas."""

    async def list_volumes(self) -> list[Volume]: ...

    async def delete_volume(self, owner: str, name: str) -> None: ...


class SnapshotStore(Protocol):
    """The snapshots of all users. Used by `server.sandboxes.snapshots`."""

    def list(self) -> list[Snapshot]: ...

    async def reload(self) -> None:
        """Bring `list` up to date with the other servers' changes."""

    def take(self, instance: Instance, asked: Capture) -> AbstractAsyncContextManager[Layers]:
        """The layers are held until the block ends. The sandbox runs on, whatever happens."""

    def holding(self, layers: Layers) -> AbstractAsyncContextManager[None]:
        """Keeps `collect` from them."""

    async def save(self, snapshot: Snapshot) -> None: ...

    async def forget(self, snapshot: Snapshot) -> None: ...

    async def collect(self, in_use: Iterable[Layers]) -> None:
        """Remove the layers that are not in use, not held, and part of no saved snapshot."""


class Driver(Capabilities, Runner, Recovery, Logs, Volumes, Protocol):
    """A whole driver. Only the server's `Platform` sees it, and hands out the parts."""

    @property
    def images(self) -> ImageStore: ...

    @property
    def snapshots(self) -> SnapshotStore: ...
