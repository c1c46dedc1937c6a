"""Connects `Api` to the server that STOCKADE_SERVER names."""

import contextlib
import os
import socket
import ssl
from urllib.parse import urlsplit

from stockade.client.connection import Connection
from stockade.client.waiting import Waiter
from stockade.model import limits
from stockade.model.errors import InvalidInput, Unauthenticated, Unavailable


class RemoteServer:
    """A remote server's address, TLS settings and API token."""

    def __init__(self, url: str, token: str | None, roots: str | None) -> None:
        try:
            parts = urlsplit(url if "://" in url else f"https://{url}")
            self._host, self._port = parts.hostname or "", parts.port or 443
            is_valid = parts.scheme == "https" and self._host and parts.path in ("", "/") and "@" not in parts.netloc
        except ValueError:
            is_valid = False
        if not is_valid:
            raise InvalidInput("STOCKADE_SERVER must look like https://stockade.example.com:8443; a token needs TLS")
        token = (token or "").strip()
        if not (token and token.isascii() and token.isprintable()):
            raise Unauthenticated(
                "STOCKADE_SERVER needs STOCKADE_TOKEN; an admin makes one with `stockade token create`"
            )
        self.headers = f"Host: {parts.netloc}\r\nAuthorization: Bearer {token}\r\n"
        self._roots = roots and os.path.abspath(roots)
        self.address, self.login = f"{self._host}:{self._port}", (url, token, self._roots)
        self._context: ssl.SSLContext | None = None

    async def connect(self, waiter: Waiter) -> Connection:
        place, context = self.address, self._context or await waiter.offload(self.load_roots)
        try:
            plain = await self._dial(waiter)
            secured = context.wrap_socket(plain, server_hostname=self._host, do_handshake_on_connect=False)
            connection = Connection(secured, waiter)
            try:
                await connection.when_ready(secured.do_handshake, writing=False)
            except BaseException:
                connection.close()
                raise
        except ssl.SSLCertVerificationError as error:
            raise Unavailable(
                f"the certificate of {place} is not trusted ({error.verify_message}); set STOCKADE_SERVER_CA"
            ) from None
        except (OSError, UnicodeError) as error:
            raise Unavailable(f"cannot reach the server at {place}: {error}; check STOCKADE_SERVER") from None
        return connection

    def load_roots(self) -> ssl.SSLContext:
        try:
            self._context = ssl.create_default_context(cafile=self._roots)
            return self._context
        except OSError as error:
            raise InvalidInput(f"cannot use STOCKADE_SERVER_CA: {error.strerror}; name a PEM file") from None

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
