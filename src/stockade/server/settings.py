"""The server's variables, read and checked once when it starts."""

import os
import ssl
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self, TypeVar

from stockade.model import home, limits
from stockade.model.errors import InvalidInput
from stockade.model.quantities import parse_count, parse_duration, parse_millicpu, parse_size
from stockade.model.spec import GVISOR, RUNC
from stockade.model.text import Mistake, decode, quoted
from stockade.policy.corporate_proxy import CorporateProxy
from stockade.server.export.collector import Collector
from stockade.server.export.destination import Destination
from stockade.server.export.lines import Lines

T = TypeVar("T")

_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)


@dataclass(frozen=True, slots=True)
class Settings:
    variables: dict[str, str] = field(repr=False)  # Some hold secrets.
    roots: str  # PEM: the system's, and STOCKADE_EXTRA_CA.
    ceilings: dict[str, int | None]  # By option.
    required_runtime: str | None
    sandboxes_per_user: int
    retention: float | None
    gateway_listen: tuple[str, int] | None
    listen: tuple[str, int] | None
    ports_host: str | None
    corporate_proxy: CorporateProxy | None
    exports: tuple[Destination, ...]

    @classmethod
    def from_environment(cls) -> Self:
        variables = home.server_variables()

        def read(name: str, parse: Callable[[str, str], T]) -> T | None:
            name = f"STOCKADE_{name}"
            return parse(variables[name], name) if name in variables else None

        listen = read("LISTEN", _address)
        if listen and not {"STOCKADE_TLS_CERT", "STOCKADE_TLS_KEY"} <= variables.keys():
            raise InvalidInput("STOCKADE_LISTEN needs TLS: set STOCKADE_TLS_CERT and STOCKADE_TLS_KEY to PEM files")
        bypass, resolves = variables.get("STOCKADE_UPSTREAM_BYPASS", ""), read("UPSTREAM_RESOLVES", _truth)
        per_user = read("MAX_SANDBOXES", parse_count)
        roots = _system_roots() + (read("EXTRA_CA", _certificates) or "")
        proxy = read("UPSTREAM_PROXY", lambda url, _: CorporateProxy.parse(url, bypass, bool(resolves)))
        headers = variables.get("STOCKADE_EXPORT_OTLP_HEADERS", "")
        if headers and "STOCKADE_EXPORT_OTLP" not in variables:
            raise InvalidInput(
                "STOCKADE_EXPORT_OTLP_HEADERS needs STOCKADE_EXPORT_OTLP; set that to the collector's URL"
            )
        exports = read("EXPORT_FILE", Lines), read("EXPORT_OTLP", lambda url, _: Collector(url, headers, roots, proxy))
        return cls(
            variables,
            roots,
            {
                "cpu": read("MAX_CPU", parse_millicpu),
                "memory": read("MAX_MEMORY", parse_size),
                "pids": read("MAX_PIDS", parse_count),
                "disk": read("MAX_DISK", parse_size),
            },
            read("REQUIRE_RUNTIME", _runtime),
            limits.SANDBOXES_PER_USER if per_user is None else per_user,
            read("AUDIT_RETENTION", _retention),
            read("GATEWAY_LISTEN", _address),
            listen,
            variables.get("STOCKADE_PORTS_HOST"),
            proxy,
            tuple(each for each in exports if each is not None),
        )


def _truth(text: str, what: str) -> bool:
    if text.lower() not in ("1", "true", "yes", "0", "false", "no"):
        raise InvalidInput(f"{what}: {quoted(text)} is neither true nor false; write 1, or unset it")
    return text.lower() in ("1", "true", "yes")


def _runtime(text: str, what: str) -> str:
    if text.lower() not in (RUNC, GVISOR):
        raise InvalidInput(f"{what}: {quoted(text)} is no runtime; write {GVISOR}, or unset it")
    return text.lower()


def _retention(text: str, what: str) -> float:
    if not (seconds := parse_duration(text, what, needs_unit=True)):
        raise InvalidInput(f"{what}: {quoted(text)} would erase the trail; write one like 90d, or unset it")
    return seconds


def _address(text: str, what: str) -> tuple[str, int]:
    host, _, port = text.strip().rpartition(":")
    if not host or "/" in host or not port.isdecimal() or int(port) > 65535:
        raise InvalidInput(f"{what}: {quoted(text)} is not HOST:PORT; write one like 127.0.0.1:8443")
    return host.strip("[]"), int(port)


def _system_roots() -> str:
    bundle = next(filter(os.path.isfile, _SYSTEM_BUNDLES), None)
    if bundle is None:
        raise InvalidInput(
            "this machine has no public roots; on Debian or Ubuntu, run: apt-get install ca-certificates"
        )
    return _blocks(Path(bundle).read_text(errors="replace"))


def _certificates(file: str, what: str) -> str:
    try:
        found = _blocks(decode(Path(file).read_bytes()))
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=found)
    except (ssl.SSLError, ValueError, TypeError, Mistake):
        fix = f"save it as UTF-8, or if it is DER, convert it with: openssl x509 -inform der -in {file}"
        raise InvalidInput(f"{what}: {file} holds no valid PEM certificate; {fix}") from None
    except OSError as error:
        raise InvalidInput(f"{what}: cannot read {file}: {error.strerror}; name a PEM file") from None
    return found


def _blocks(text: str) -> str:
    """The certificates alone. Sandboxes get this text, and the file may hold a private key too."""
    begin, end = "-----BEGIN CERTIFICATE-----", "-----END CERTIFICATE-----"
    bodies = (part.partition(end)[0].split() for part in text.split(begin)[1:] if end in part)
    return "".join("\n".join([begin, *body, end, ""]) for body in bodies)
