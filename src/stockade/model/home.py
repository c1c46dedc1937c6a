"""Where an install keeps its state, and the variables that its server reads."""

import os

SERVER_VARIABLES = (
    "STOCKADE_EXTRA_CA",
    "STOCKADE_MAX_CPU",
    "STOCKADE_MAX_MEMORY",
    "STOCKADE_MAX_PIDS",
    "STOCKADE_MAX_DISK",
    "STOCKADE_MAX_SANDBOXES",
    "STOCKADE_GATEWAY_LISTEN",
    "STOCKADE_AUDIT_RETENTION",
    "STOCKADE_LISTEN",
    "STOCKADE_TLS_CERT",
    "STOCKADE_TLS_KEY",
    "STOCKADE_PORTS_HOST",
)
_FILE_VARIABLES = ("STOCKADE_EXTRA_CA", "STOCKADE_TLS_CERT", "STOCKADE_TLS_KEY")

SOCKET = "server.sock"
LOCK = "server.lock"
LOG = "server.log"

ALREADY_RUNNING = 3  # The server's exit status when another holds the lock.


def home_folder() -> str:
    return os.path.abspath(os.path.expanduser(os.environ.get("STOCKADE_HOME") or "~/.local/state/stockade"))


def server_variables() -> dict[str, str]:
    """Those that are set, with paths made absolute, since the server runs elsewhere."""
    values = {name: os.environ[name] for name in SERVER_VARIABLES if os.environ.get(name)}
    return {name: os.path.abspath(value) if name in _FILE_VARIABLES else value for name, value in values.items()}
