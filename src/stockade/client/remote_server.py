"""Connects `Api` to the server that STOCKADE_SERVER names."""

import contextlib
import os
import socket
import ssl
from collections.abc import Callable
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from stockade.client.connection import Connection
from stockade.client.token_sources import LatestLogin, TokenFile, is_token
from stockade.client.waiting import Waiter
from stockade.install.home import home_folder
from stockade.model import limits
from stockade.model.errors import InvalidInput, Unauthenticated, Unavailable

if TYPE_CHECKING:
    from stockade.client.saved_login import SavedLogin


class RemoteServer:
    """A remote server's address, TLS settings and API token: the one given, else that in STOCKADE_TOKEN_FILE, else the
    saved login's.
    """

    def __init__(self, url: str, token: str | None, roots: str | None) -> None:
        try:
            parts = urlsplit(url if "://" in url else f"https://{url}")
            self._host, self._port = parts.hostname or "", parts.port or 443
            is_valid = parts.scheme == "https" and self._host and parts.path in ("", "/") and "@" not in parts.netloc
        except ValueError:
            is_valid = False
        if not is_valid:
            raise InvalidInput("STOCKADE_SERVER must look like https://stockade.example.com:8443; a token needs TLS")
        if (token := (token or "").strip()) and not is_token(token):
            raise Unauthenticated("STOCKADE_TOKEN holds what no token does; copy it again")
        self.host_header, self._home = f"Host: {parts.netloc}\r\n", home_folder()
        self.token_file = os.path.abspath(file) if (file := os.environ.get("STOCKADE_TOKEN_FILE")) else None
        self._source: Callable[[], str] | None = None
        if token:
            self._source = lambda: token
        elif self.token_file:
            self._source = TokenFile(self.token_file)
        self._roots = roots and os.path.abspath(roots)
        self.address, self.login = f"{self._host}:{self._port}", (url, token, self._roots)
        self._context: ssl.SSLContext | None = None

    def with_token(self, token: str) -> "RemoteServer":
        """The same server. With an empty token, requests carry none."""
        twin = object.__new__(RemoteServer)
        vars(twin).update(vars(self), _source=lambda: token)
        return twin

    def headers(self) -> str:
        if self._source is None:
            self._source = LatestLogin(self.saved_login(), self.address)
        return self.host_header + (f"Authorization: Bearer {token}\r\n" if (token := self._source()) else "")

    def saved_login(self) -> "SavedLogin":
        from stockade.client.saved_login import SavedLogin  # A caller with a token does not pay for its imports.

        if not self._roots:
            return SavedLogin(self._home, self.address, b"")
        try:
            with open(self._roots, "rb") as roots:
                return SavedLogin(self._home, self.address, roots.read())
        except OSError as error:
            raise _unusable_roots(error) from None

    async def connect(self, waiter: Waiter) -> Connection:
        try:
            if self._context is not None:
                try:
                    return await self._shake_hands(self._context, waiter)
                except ssl.SSLCertVerificationError:  # The file may have gained a renewed CA since it was read.
                    if not (self._roots and os.access(self._roots, os.R_OK)):
                        raise
            return await self._shake_hands(await waiter.offload(self.load_roots), waiter)
        except ssl.SSLCertVerificationError as error:
            raise Unavailable(
                f"the certificate of {self.address} is not trusted ({error.verify_message}); set STOCKADE_SERVER_CA"
            ) from None
        except (OSError, UnicodeError) as error:
            raise Unavailable(f"cannot reach the server at {self.address}: {error}; check STOCKADE_SERVER") from None

    async def _shake_hands(self, context: ssl.SSLContext, waiter: Waiter) -> Connection:
        plain = await self._dial(waiter)
        secured = context.wrap_socket(plain, server_hostname=self._host, do_handshake_on_connect=False)
        connection = Connection(secured, waiter)
        try:
            await connection.when_ready(secured.do_handshake, writing=False)
        except BaseException:
            connection.close()
            raise
        return connection

    def load_roots(self) -> ssl.SSLContext:
        try:
            self._context = ssl.create_default_context(cafile=self._roots)
            return self._context
        except OSError as error:
            raise _unusable_roots(error) from None

    async def _dial(self, waiter: Waiter) -> socket.socket:
        """As `socket.create_connection`, with the waiter's waits."""
        found = await waiter.offload(lambda: socket.getaddrinfo(self._host, self._port, type=socket.SOCK_STREAM))
        failure = OSError("it has no address")
        for family, *_, address in found:
            try:
                with socket.socket(family) as plain:
                    plain.setblocking(False)
                    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    plain.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                    with contextlib.suppress(BlockingIOError):
                        plain.connect(address)
                    if not await waiter.ready(plain.fileno(), True, limits.CONNECT_SECONDS):
                        raise TimeoutError("timed out")
                    if number := plain.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                        raise OSError(number, os.strerror(number))
                    return plain.dup()
            except OSError as error:
                failure = error
        raise failure


def _unusable_roots(error: OSError) -> InvalidInput:
    return InvalidInput(f"cannot use STOCKADE_SERVER_CA: {error.strerror}; name a PEM file")
