"""Parses STOCKADE_UPSTREAM_PROXY and its bypass list, for the proxy's egress."""

import base64
from dataclasses import dataclass
from urllib.parse import unquote_to_bytes, urlsplit

from stockade.model.errors import InvalidInput
from stockade.model.secret import Secret
from stockade.policy.hosts import Host, Target
from stockade.policy.patterns import HostPattern


@dataclass(frozen=True, slots=True)
class CorporateProxy:
    """An HTTP proxy through which connections to origins have to go, and the hosts that bypass it."""

    place: Target
    basic: Secret | None
    bypass: tuple[HostPattern, ...]
    resolves: bool  # Only the proxy can look names up, so the guard cannot see their addresses.

    @classmethod
    def parse(cls, url: str, bypass: str, resolves: bool) -> "CorporateProxy":
        """No message shows the URL, which may hold a password."""
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            if parts.scheme != "http" or parts.path not in ("", "/") or parts.query or parts.fragment:
                raise ValueError
            place = Target(Host.parse(parts.hostname or ""), parts.port or 80)
        except (ValueError, InvalidInput):
            raise InvalidInput(
                "STOCKADE_UPSTREAM_PROXY must look like http://proxy.example.com:3128, or have USER:PASSWORD@ "
                "before the host, with any / ? # or @ in them percent-encoded"
            ) from None
        basic = None
        if parts.username is not None:
            basic = Secret(base64.b64encode(unquote_to_bytes(f"{parts.username}:{parts.password or ''}")))
        # As in NO_PROXY, `.example.com` means the names below it.
        texts = [f"*{each}" if each.startswith(".") else each for each in bypass.replace(",", " ").split()]
        try:
            return cls(place, basic, tuple(map(HostPattern.parse, texts)), resolves)
        except InvalidInput as error:
            raise InvalidInput(f"STOCKADE_UPSTREAM_BYPASS: {error}") from None

    def is_bypassed(self, host: Host, port: int | None) -> bool:
        """With no port: on any."""
        return any(each.matches_host(host) and (port is None or each.port in (None, port)) for each in self.bypass)
