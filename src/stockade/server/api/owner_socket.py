"""The API's Unix socket, which serves the server's own user and none of its sandboxes."""

import asyncio
import contextlib
import json
import os
import pwd
import socket
import struct
from collections.abc import Iterator
from pathlib import Path

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from stockade.install import home as home_files
from stockade.model.errors import Forbidden
from stockade.server.api import errors

_OUTSIDER = json.dumps(
    errors.as_json(Forbidden("only the server's own user may use its socket, and no sandbox"))
).encode()


def own_name() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return f"uid-{os.geteuid()}"


def _is_owner(peer: socket.socket) -> bool:
    pid, uid, _ = struct.unpack("3i", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    if uid != os.geteuid() or not home_files.is_rootless() or pid == 0:  # 0: outside our PID namespace.
        return bool(uid == os.geteuid())
    try:  # An ordinary user's sandboxes run as that user.
        return b" /.stockade/init " not in Path(f"/proc/{pid}/mountinfo").read_bytes()
    except OSError:
        return False


class OwnerOnly(HttpToolsProtocol):
    """An HTTP protocol that checks each peer process.

    The socket's mode is not enough: through a workspace mount, a sandbox's user passes for a file's owner.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # At once: a peer could otherwise end, and wait for a process on the host to get its id.
        self._is_admitted = _is_owner(transport.get_extra_info("socket"))

    def data_received(self, data: bytes) -> None:
        if self._is_admitted:
            return super().data_received(data)
        self.transport.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: %d\r\n\r\n%b" % (len(_OUTSIDER), _OUTSIDER))
        self.transport.close()


@contextlib.contextmanager
def unix_listener(home: Path) -> Iterator[socket.socket]:
    (home / home_files.SOCKET).unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        with home_files.socket_path(str(home)) as path:
            listener.bind(path)
        try:
            yield listener
        finally:
            (home / home_files.SOCKET).unlink(missing_ok=True)
