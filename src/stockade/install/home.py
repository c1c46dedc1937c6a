"""Finds STOCKADE_HOME and the server's socket, and lists the server's variables. Used by client and server alike."""

import contextlib
import os
import zlib
from collections.abc import Iterator

from stockade.model.errors import InvalidInput

SERVER_VARIABLES = (
    "STOCKADE_EXTRA_CA",
    "STOCKADE_MAX_CPU",
    "STOCKADE_MAX_MEMORY",
    "STOCKADE_MAX_PIDS",
    "STOCKADE_MAX_DISK",
    "STOCKADE_MAX_SANDBOXES",
    "STOCKADE_MAX_SNAPSHOT_SPACE",
    "STOCKADE_REQUIRE_RUNTIME",
    "STOCKADE_GATEWAY_LISTEN",
    "STOCKADE_UPSTREAM_PROXY",
    "STOCKADE_UPSTREAM_BYPASS",
    "STOCKADE_UPSTREAM_RESOLVES",
    "STOCKADE_AUDIT_RETENTION",
    "STOCKADE_EXPORT_FILE",
    "STOCKADE_EXPORT_OTLP",
    "STOCKADE_EXPORT_OTLP_HEADERS",
    "STOCKADE_LISTEN",
    "STOCKADE_TLS_CERT",
    "STOCKADE_TLS_KEY",
    "STOCKADE_SIGN_ON",
    "STOCKADE_PORTS_HOST",
)
_FILE_VARIABLES = (
    "STOCKADE_EXTRA_CA",
    "STOCKADE_EXPORT_FILE",
    "STOCKADE_TLS_CERT",
    "STOCKADE_TLS_KEY",
    "STOCKADE_SIGN_ON",
)

SOCKET = "server.sock"
LOCK = "server.lock"
LOG = "server.log"
RESTORING = "restore.unfinished"  # A folder. While it is there, the rest may be half of a backup.
HALT_REQUEST = "halt.request"  # Left by a `halt` that the server did not answer, until the server has stored it.

WORKER_MODULE = "stockade.proxy.worker"  # On a worker's command line.
ALREADY_RUNNING = 3  # The server's exit status when another holds the lock.


def is_rootless() -> bool:
    return os.geteuid() != 0


def home_folder() -> str:
    return os.path.abspath(os.path.expanduser(os.environ.get("STOCKADE_HOME") or "~/.stockade"))


def is_halt_requested() -> bool:
    return os.path.exists(f"{home_folder()}/{HALT_REQUEST}")


def server_variables() -> dict[str, str]:
    """Those that are set, with paths made absolute, since the server runs elsewhere."""
    values = {name: os.environ[name] for name in SERVER_VARIABLES if os.environ.get(name)}
    return {name: os.path.abspath(value) if name in _FILE_VARIABLES else value for name, value in values.items()}


def make_home(folder: str) -> str:
    """The home, made if need be. Whoever else could write there could take over the server."""
    try:
        os.makedirs(folder, 0o700, exist_ok=True)
        if (found := os.stat(folder)).st_mode & 0o2000 and found.st_uid == os.geteuid():
            os.chmod(folder, found.st_mode & 0o1777)  # A sandbox's `chmod` fails on folders that inherit set-gid.
    except OSError as error:
        raise InvalidInput(f"cannot use {folder} as STOCKADE_HOME: {error.strerror}; name a folder") from None
    if found.st_uid != os.geteuid() or found.st_mode & 0o002:
        raise InvalidInput(f"other users can write to {folder}; set STOCKADE_HOME to a folder that is yours alone")
    return folder


def comparable(variables: dict[str, str]) -> dict[str, int]:
    """The variables in a form that shows only whether two values differ, since one may hold a password."""
    return {name: zlib.crc32(os.fsencode(value)) for name, value in variables.items()}


@contextlib.contextmanager
def socket_path(folder: str) -> Iterator[str]:
    """A path to the server's socket that is short enough for the kernel, however long the home's is."""
    descriptor = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{descriptor}/{SOCKET}"
    finally:
        os.close(descriptor)
