"""Parses and normalises host names and addresses, for all of Stockade. Two spellings of one host become one value."""

import re
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv6Address, ip_address

import idna
import idna.uts46data  # idna would load this on first use, when a worker can no longer import.

from stockade.model.errors import InvalidInput
from stockade.model.text import quoted

Address = IPv4Address | IPv6Address

NAME_LENGTH = 253  # RFC 1035, section 2.3.4, without the length bytes at both ends.
TEXT_LENGTH = 1024  # Room for any spelling of a name, checked before the costly Unicode mapping.

_LABEL = re.compile(r"[a-z0-9_*-]{1,63}")
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
_PORT = re.compile(r"[0-9]{1,5}")


@dataclass(frozen=True, slots=True, init=False)
class Host:
    """A name in lower-case ASCII, or an address. An IPv4-mapped address is its IPv4 form."""

    text: str
    address: Address | None = field(compare=False)

    @classmethod
    def parse(cls, text: str) -> "Host":
        if ":" in text:
            bare = text[1:-1] if text.startswith("[") and text.endswith("]") else text
            if ":" not in bare or (address := _address(bare)) is None:
                raise _not_a_name(text, "write a name without colons, or an IPv6 address like 2001:db8::1")
            return cls.of(address)
        if text[-1:].isdigit() and (address := _address(text)) is not None:
            return cls.of(address)
        name = ".".join(labels_of(text))
        if "*" in name:
            raise InvalidInput(f"{quoted(text)} is not a host name: it holds a wildcard")
        return cls._make(name, None)

    @classmethod
    def of(cls, address: Address) -> "Host":
        if isinstance(address, IPv6Address):
            if address.scope_id is not None:
                raise InvalidInput(f"{quoted(str(address))} has a zone; remove the % and what follows")
            address = address.ipv4_mapped or address
        return cls._make(str(address), address)

    @classmethod
    def _make(cls, text: str, address: Address | None) -> "Host":
        host = object.__new__(cls)
        object.__setattr__(host, "text", text)
        object.__setattr__(host, "address", address)
        return host

    @property
    def is_localhost(self) -> bool:
        """RFC 6761 section 6.3: such a name means loopback, and is never looked up."""
        return self.text.rpartition(".")[2] == "localhost"

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, slots=True)
class Target:
    """A host and a port."""

    host: Host
    port: int

    def __str__(self) -> str:
        return join_port(self.host.text, self.port)


def parse_authority(text: str) -> tuple[Host, int | None]:
    """Read a Host header or a CONNECT target: `name`, `192.0.2.1:80` or `[2001:db8::1]:443`."""
    host, port = split_port(text)
    if not text.isascii() or (":" in host and not host.startswith("[")):
        raise InvalidInput(f"{quoted(text)} is not HOST or HOST:PORT, in ASCII and with IPv6 in brackets")
    return Host.parse(host), port


def split_port(text: str) -> tuple[str, int | None]:
    """Take the port off. An IPv6 address has one only after its closing bracket."""
    host, colon, port = text.rpartition(":")
    if not colon or (":" in host and ("]" not in host or "]" in port)):
        return text, None
    if not _PORT.fullmatch(port) or not 0 < int(port) < 65536:
        raise InvalidInput(f"{quoted(text)} has no valid port; write one number from 1 to 65535")
    return host, int(port)


def join_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def labels_of(text: str) -> tuple[str, ...]:
    """The canonical labels of a name. Wildcards stay, for the caller to use or refuse."""
    if len(text) > TEXT_LENGTH:
        raise _not_a_name(text, f"keep it within {NAME_LENGTH} characters")
    name = text.lower() if text.isascii() else _ascii_form(text)
    name = name.removesuffix(".")
    labels = tuple(name.split("."))
    if len(name) > NAME_LENGTH:
        raise _not_a_name(text, f"keep it within {NAME_LENGTH} characters")
    if not all(_LABEL.fullmatch(label) for label in labels):
        raise _not_a_name(text, "write 1 to 63 letters, digits, hyphens or underscores between dots")
    # A resolver would read 10.1, 0x7f.1 or 2130706433 as an address that no rule has judged.
    if _NUMBER.fullmatch(labels[-1]):
        raise _not_a_name(text, "write an IPv4 address as four numbers up to 255, without leading zeros")
    return labels


def _ascii_form(text: str) -> str:
    try:
        labels = idna.uts46_remap(text, std3_rules=False).split(".")
        return ".".join(label if label.isascii() else idna.alabel(label).decode() for label in labels)
    except ValueError:
        raise _not_a_name(text, "retype it, or write an international name in its xn-- form") from None


def _address(text: str) -> Address | None:
    try:
        return ip_address(text)
    except ValueError:
        return None


def _not_a_name(text: str, fix: str) -> InvalidInput:
    return InvalidInput(f"{quoted(text)} is not a host name; {fix}")
