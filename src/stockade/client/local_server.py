"""Connects `Api` to the server on this machine, and starts that if none runs."""

import contextlib
import os
import socket
import sys
import time

from stockade.install import home
from stockade.model import limits
from stockade.model.errors import Forbidden, Unavailable

COMMAND = (sys.executable, "-P", "-m", "stockade.server")

# The server outlives its caller, so it gets none of the caller's secrets.
_PASSED_ON = ("PATH", "HOME", "PYTHONPATH")


def environment() -> dict[str, str]:
    passed = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    if "PYTHONPATH" in passed:
        passed["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, passed["PYTHONPATH"].split(os.pathsep)))
    return {**passed, **home.server_variables(), "STOCKADE_HOME": home.home_folder(), "PYTHONUTF8": "1"}


def connect(folder: str) -> socket.socket | None:
    """None if no server listens."""
    connection = socket.socket(socket.AF_UNIX)
    connection.setblocking(False)  # Or a frozen server, once its backlog is full, would hold us here.
    try:
        with home.socket_path(folder) as path:
            connection.connect(path)
    except OSError as error:
        connection.close()
        if isinstance(error, PermissionError):
            raise Forbidden(
                f"the install in {folder} is another user's; run the command as that user, or set STOCKADE_HOME"
            ) from None
        return None
    # Whoever listens here will be sent secrets.
    if int.from_bytes(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)[4:8], sys.byteorder) not in (
        0,
        os.geteuid(),
    ):
        connection.close()
        raise Forbidden(f"another user listens in {folder}; set STOCKADE_HOME to a folder that is yours alone")
    return connection


def lock_holder(folder: str) -> int | None:
    """The id of the server that is starting, running or stopping. 0 if it is in another PID namespace."""
    import fcntl
    import struct

    flock = struct.Struct("hhqqi4x")
    try:
        with open(f"{folder}/{home.LOCK}", "rb") as lock:
            kind, *_, pid = flock.unpack(fcntl.fcntl(lock, fcntl.F_GETLK, flock.pack(fcntl.F_WRLCK, 0, 0, 0, 0)))
    except OSError:
        return None
    return None if kind == fcntl.F_UNLCK else int(pid)


def is_locked(folder: str) -> bool:
    return lock_holder(folder) is not None


def await_start(folder: str) -> socket.socket | None:
    """For a server that another command is starting. None if there is none."""
    deadline = time.monotonic() + limits.SERVER_START_SECONDS
    while (connection := connect(folder)) is None and is_locked(folder) and time.monotonic() < deadline:
        time.sleep(0.02)
    return connection


def start(folder: str) -> socket.socket:
    import subprocess
    import threading

    home.make_home(folder)
    log_file, deadline = f"{folder}/{home.LOG}", time.monotonic() + limits.SERVER_START_SECONDS
    with contextlib.suppress(FileNotFoundError):
        if os.path.getsize(log_file) > limits.LOG_BYTES:
            os.replace(log_file, f"{log_file}.1")
    server = None
    with open(os.open(log_file, os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o600), "rb") as log:
        log.seek(0, os.SEEK_END)
        began_at = log.tell()
        while (connection := connect(folder)) is None:
            status = server and server.returncode
            if status not in (None, home.ALREADY_RUNNING):
                log.seek(began_at)
                said = log.read().decode(errors="replace").strip().rpartition("\n")[2]
                raise Unavailable(
                    f"the server did not start: {said or f'it ended with status {status}; is the disk full?'}"
                )
            if time.monotonic() > deadline:
                raise Unavailable(f"the server did not start in time; see {log_file}")
            if (server is None or status is not None) and not is_locked(folder):
                env = {**environment(), "STOCKADE_HOME": folder}
                server = subprocess.Popen(
                    COMMAND,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd="/",
                    env=env,
                    start_new_session=True,
                )
                threading.Thread(target=server.wait, daemon=True).start()
            time.sleep(0.02)
    return connection
