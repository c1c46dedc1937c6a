"""Reach the server that STOCKADE_SERVER names, over TLS."""

import os
import socket
import ssl
from urllib.parse import urlsplit

from stockade.model.errors import InvalidInput, Unauthenticated, Unavailable

_CONNECT_SECONDS = 10


class RemoteServer:
    def __init__(self, url: str, token: str | None) -> None:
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
        try:
            self._context = ssl.create_default_context(cafile=os.environ.get("STOCKADE_SERVER_CA") or None)
        except OSError as error:
            raise InvalidInput(f"cannot use STOCKADE_SERVER_CA: {error.strerror}; name a PEM file") from None

    def connect(self) -> socket.socket:
        place = f"{self._host}:{self._port}"
        try:
            plain = socket.create_connection((self._host, self._port), _CONNECT_SECONDS)
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            plain.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            connection = self._context.wrap_socket(plain, server_hostname=self._host)
        except ssl.SSLCertVerificationError as error:
            raise Unavailable(
                f"the certificate of {place} is not trusted ({error.verify_message}); set STOCKADE_SERVER_CA"
            ) from None
        except (OSError, UnicodeError) as error:
            raise Unavailable(f"cannot reach the server at {place}: {error}; check STOCKADE_SERVER") from None
        connection.settimeout(None)
        return connection
