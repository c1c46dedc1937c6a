"""A sandbox's specification and states. The server stores the spec, and a driver builds it. Nothing here is secret."""

from dataclasses import dataclass, field
from enum import StrEnum

USER = "sandbox"
UID = GID = 1000
HOME = "/home/sandbox"
WORKSPACE = "/workspace"
TRUST_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
BUILD_TRUST_BUNDLE = "/.stockade/roots.pem"  # A build's copy, since packages rewrite the usual one.
BUILD_APT_CONFIG = "/.stockade/apt.conf"
FILE_TOOLS = "/.stockade/busybox"
LAUNCHERS = "/.stockade/bin"  # First on PATH.
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
HOST_IMAGE = "host"
SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/opt")  # What that image has.
RUNC, GVISOR = "runc", "gvisor"
MARKED_DOWNLOAD = "application/vnd.stockade.marked"  # The type of a download that ends with its client's `end_mark`.
COPY_FAILED = b"\nstockade: copy failed: "  # Precedes the cause, at the end of a download that is left unfinished.
AGENT_LABEL = "stockade.agent"  # Names the preset of a sandbox that `stockade agent` made.
PORT_TOKEN = "stockade_token"  # The query parameter that opens an exposed port.

# A client's folder cannot appear at its own path in one of these, nor as one of the next.
_SYSTEM = (*SYSTEM_FOLDERS, "/etc", "/proc", "/sys", "/dev", "/.stockade", "/var/tmp")
_TAKEN = ("/", "/tmp", "/home", HOME, "/var", "/run")


class State(StrEnum):
    """Where a sandbox is in its lifecycle."""

    CREATING = "creating"
    RUNNING = "running"
    STOPPED = "stopped"
    FAILED = "failed"


# Every change of state that there is. A sandbox can be deleted in any state.
NEXT_STATES = {
    State.CREATING: {State.RUNNING, State.FAILED},
    State.RUNNING: {State.STOPPED, State.FAILED},
    State.STOPPED: {State.CREATING},
    State.FAILED: {State.CREATING},
}


@dataclass(frozen=True, slots=True)
class Resources:
    """A sandbox's resource limits. Memory and disk are in bytes."""

    millicpu: int
    memory: int
    pids: int
    disk: int


@dataclass(frozen=True, slots=True)
class Image:
    """A resolved image, with the defaults from its OCI config."""

    reference: str = HOST_IMAGE
    digest: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    workdir: str | None = None
    entrypoint: tuple[str, ...] = ()
    command: tuple[str, ...] = ()
    names_workspace: bool = False  # Its settings or build steps do, so it may have files in /workspace.
    is_over_host: bool = False  # Built on the host image: its files are a layer on top of that.

    @property
    def is_host(self) -> bool:
        """Whether a sandbox in it has the machine's own system folders."""
        return self.reference == HOST_IMAGE or self.is_over_host


@dataclass(frozen=True, slots=True)
class VolumeMount:
    """A named volume, and its path in the sandbox."""

    name: str
    path: str


@dataclass(frozen=True, slots=True)
class Layer:
    """What one snapshot has changed in one folder. Snapshots and sandboxes share it, and none changes it."""

    id: str
    size: int


Layers = dict[str, tuple[Layer, ...]]  # By the folder's path in a sandbox, with the oldest first.


@dataclass(frozen=True, slots=True)
class SandboxSpec:
    """The validated options of one sandbox, from which a driver builds it at each start."""

    resources: Resources
    image: Image = field(default_factory=Image)
    env: dict[str, str] = field(default_factory=dict)
    workdir: str | None = None
    workspace: str | None = None
    mounts: tuple[str, ...] = ()
    tool_folders: tuple[str, ...] = ()  # The folders of programs in `mounts`, for PATH.
    writable: tuple[str, ...] = ()
    volumes: tuple[VolumeMount, ...] = ()
    ports: tuple[int, ...] = ()
    command: tuple[str, ...] = ()  # Runs in the background at each start.
    first_settings: dict[str, str] = field(default_factory=dict)  # By path: written where the home lacks them.
    labels: dict[str, str] = field(default_factory=dict)
    auto_stop: float | None = None
    auto_delete: float | None = None
    asked_limits: tuple[str, ...] = ()  # The resources that an option set. A driver must enforce these, or refuse.
    unenforced: tuple[str, ...] = ()  # The resources whose default limit does not hold.
    runtime: str | None = None
    is_build: bool = False  # Its commands run as root of a user namespace, and can write to the image's folders.
    explain_denials: bool = False
    budget: int | None = None  # In tokens.
    read_only: tuple[str, ...] = ()  # Globs in the workspace, as is the next.
    hidden: tuple[str, ...] = ()
    writable_git: bool = False
    review: bool = False
    write_back: tuple[str, ...] = ()  # Globs, as is the next.
    reveal: tuple[str, ...] = ()
    client_workspace: str | None = None  # In the place of `workspace`: a folder of the client's, which sends its files.
    callers_path: tuple[str, ...] = ()  # The host image has the programs in these folders, and a workspace holds them.
    not_lent: dict[str, str] = field(default_factory=dict)  # Why not, for each of those that it lacks.
    added_ports: tuple[int, ...] = ()  # Of the host's loopback, behind tunnels that this sandbox alone has.
    host_ports: tuple[int, ...] = ()  # Of the host's loopback, which stand in for the same ones of its own.
    added_secrets: tuple[str, ...] = ()  # Variables whose secrets only the added rules send. See `CreateRequest`.
    added_files: dict[str, str] = field(default_factory=dict)  # By path. Written at each start.
    snapshot: str | None = None  # The name that its snapshot had...
    forked_from: str | None = None  # ...or that of its parent.
    layers: Layers = field(default_factory=dict)  # The files that it starts with.
    former_workspace: str | None = None  # The second path that /workspace had there. Nothing goes back to it.
    former_placeholders: dict[str, str] = field(default_factory=dict)  # By variable: those that the files may hold.

    @property
    def any_workspace(self) -> str | None:
        return self.workspace or self.client_workspace

    @property
    def workspace_paths(self) -> tuple[str, ...]:
        """Where the sandbox has its workspace. The last is the working folder."""
        if self.former_workspace is not None:
            return WORKSPACE, self.former_workspace
        folder, closed = self.any_workspace, [WORKSPACE]
        if self.client_workspace is not None:
            closed += [*_SYSTEM, *self.mounts, *self.writable, *(each.path for each in self.volumes)]
        if folder is None or self.client_workspace in _TAKEN or any(f"{folder}/".startswith(f"{x}/") for x in closed):
            return (WORKSPACE,)
        return WORKSPACE, folder

    @property
    def search_path(self) -> tuple[str, ...]:
        """The folders of PATH, unless `-e` sets it."""
        return (
            LAUNCHERS,
            f"{HOME}/.local/bin",
            *self.tool_folders,
            *self.image.env.get("PATH", SYSTEM_PATH).split(":"),
        )

    @property
    def writable_places(self) -> tuple[str, ...]:
        """The folders in which the agent can write, apart from /dev/shm."""
        places = ("/tmp", HOME, *self.workspace_paths, *self.writable, *(each.path for each in self.volumes))
        return (*places, *(path for path in self.layers if path not in places))
