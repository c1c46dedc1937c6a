"""The URL of an index or a remote, reduced to what can safely stand in a rule, and the login that it held."""

import base64
import ipaddress
import os
import re
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

from stockade.model.text import TUNNEL_SUFFIX

_PORTS = {"https": 443, "http": 80}
_NAME = re.compile(r"(?=.{1,253}\Z)([a-z0-9_-]{1,63}\.)*(?!0x)[a-z][a-z0-9_-]{0,62}")
_PATH = re.compile(
    r"(/(?!\.\.?(/|\Z))([\w.~@+=!$&'()-]|%(?![01].|7f|2[5ef]|5c|c[01]|e0%[89]|f0%8)[0-9a-f]{2})+)*", re.ASCII | re.I
)
_PATH_CHARACTERS = 512
_KEY_IN_A_PATH = re.compile(r"://[^/\s]*/\S*?(?<![^\W_])(?=[^\W_]*[a-z])(?=[^\W_]*[A-Z])(?=[^\W_]*\d)[^\W_]{16}")


class Login(NamedTuple):
    """The two fields of HTTP's Basic scheme."""

    user: str
    password: str

    @property
    def user_looks_like_a_key(self) -> bool:
        return re.fullmatch(r"[\w=-]{20,}", self.user) is not None  # The proxy refuses such a name if it is not ours.

    @property
    def password_is_secret(self) -> bool:
        return self.password not in ("", "x", "x-oauth-basic", "api_token")  # With these, the name is the key.

    @property
    def user_is_secret(self) -> bool:
        return not self.password_is_secret or self.user_looks_like_a_key

    def __repr__(self) -> str:
        return "Login(...)"


class Url(NamedTuple):
    """With no login, query or last slash, and no character that a rule would read as a wildcard."""

    scheme: str
    host: str
    port: int
    path: str

    @property
    def is_tunnel(self) -> bool:
        return self.host.endswith(TUNNEL_SUFFIX)

    @classmethod
    def parse(cls, text: str) -> "Url | None":
        """None for all but a plain http:// or https:// URL."""
        try:
            parts = urlsplit(text)
            host, port = (parts.hostname or "").removesuffix("."), parts.port or _PORTS.get(parts.scheme)
            host = host if _NAME.fullmatch(host) else str(ipaddress.ip_address(host))
            path = quote(parts.path.rstrip("/"), safe="/%@+=!$&'()")
        except ValueError:
            return None
        if parts.scheme not in _PORTS or not port or "%" in host:
            return None
        return cls(parts.scheme, host, port, path) if len(path) < _PATH_CHARACTERS and _PATH.fullmatch(path) else None

    @property
    def place(self) -> str:
        """As a rule or a secret names its host."""
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def authority(self) -> str:
        return self.place.removesuffix(f":{_PORTS[self.scheme]}")

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.authority}"

    @property
    def is_local(self) -> bool:
        return re.fullmatch(r"(.*\.)?localhost|127(\.\d+){3}|::1", self.host) is not None

    def with_login(self, login: Login | None) -> str:
        """Braces stay, for the marks that become placeholders."""
        fields = "" if login is None else ":".join(quote(each, safe="{}") for each in login) + "@"
        return f"{self.scheme}://{fields}{self.authority}{self.path}"

    def __str__(self) -> str:
        return self.origin + self.path


class Index(NamedTuple):
    """An index, and what its tool would call it with."""

    url: Url
    authorization: str | None = None
    ca_file: str | None = None

    def __repr__(self) -> str:
        return f"Index({self.url})"


def basic(login: Login | None) -> str | None:
    return login and "Basic " + base64.b64encode(":".join(login).encode(errors="replace")).decode()


def has_key_in_path(text: str) -> bool:
    """Some indexes take their token as a folder's name, where the proxy swaps no placeholder."""
    return _KEY_IN_A_PATH.search(text) is not None


def login_in(text: str) -> Login | None:
    """Of a URL that `Url.parse` takes."""
    parts = urlsplit(text)
    return Login(unquote(parts.username or ""), unquote(parts.password or "")) if "@" in parts.netloc else None


def login_in_netrc(file: str, url: Url) -> Login | None:
    """Only an entry for this very host. A `default` one would go to any."""
    import netrc

    try:
        entry = netrc.netrc(file).hosts.get(url.host) if os.path.isfile(file) else None
    except (OSError, ValueError, netrc.NetrcParseError):
        return None
    return Login(entry[0], entry[2]) if entry and entry[2] else None
