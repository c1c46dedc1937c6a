"""Reads and validates the server's STOCKADE_ variables, once, when it starts."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self, TypeVar

from stockade.install import home, upstream
from stockade.model import limits
from stockade.model.errors import InvalidInput
from stockade.model.quantities import parse_count, parse_duration, parse_millicpu, parse_size
from stockade.model.spec import GVISOR, RUNC
from stockade.model.text import quoted
from stockade.policy.corporate_proxy import CorporateProxy
from stockade.server import sign_on_settings
from stockade.server.audit.export.destination import Destination
from stockade.server.audit.export.lines import Lines

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Settings:
    """The server's configuration."""

    variables: dict[str, str] = field(repr=False)  # Some hold secrets.
    roots: str  # PEM: the system's, and STOCKADE_EXTRA_CA.
    ceilings: dict[str, int | None]  # By option.
    required_runtime: str | None
    sandboxes_per_user: int
    snapshot_space: int  # For each user.
    retention: float | None
    gateway_listen: tuple[str, int] | None
    listen: tuple[str, int] | None
    ports_host: str | None
    corporate_proxy: CorporateProxy | None
    exports: tuple[Destination, ...]
    sign_on: sign_on_settings.SignOnSettings

    @classmethod
    def from_environment(cls) -> Self:
        variables = home.server_variables()

        def read(name: str, parse: Callable[[str, str], T]) -> T | None:
            name = f"STOCKADE_{name}"
            return parse(variables[name], name) if name in variables else None

        listen = read("LISTEN", _address)
        if listen and not {"STOCKADE_TLS_CERT", "STOCKADE_TLS_KEY"} <= variables.keys():
            raise InvalidInput("STOCKADE_LISTEN needs TLS: set STOCKADE_TLS_CERT and STOCKADE_TLS_KEY to PEM files")
        per_user = read("MAX_SANDBOXES", parse_count)
        snapshot_space = read("MAX_SNAPSHOT_SPACE", parse_size)
        roots, proxy = upstream.trusted_roots(variables), upstream.corporate_proxy(variables)
        headers = variables.get("STOCKADE_EXPORT_OTLP_HEADERS", "")
        if headers and "STOCKADE_EXPORT_OTLP" not in variables:
            raise InvalidInput(
                "STOCKADE_EXPORT_OTLP_HEADERS needs STOCKADE_EXPORT_OTLP; set that to the collector's URL"
            )

        def collector(url: str, _: str) -> Destination:
            from stockade.server.audit.export.collector import Collector  # Few servers need Protocol Buffers.

            return Collector(url, headers, roots, proxy)

        exports = read("EXPORT_FILE", Lines), read("EXPORT_OTLP", collector)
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
            limits.SNAPSHOT_SPACE_PER_USER if snapshot_space is None else snapshot_space,
            read("AUDIT_RETENTION", _retention),
            read("GATEWAY_LISTEN", _address),
            listen,
            variables.get("STOCKADE_PORTS_HOST"),
            proxy,
            tuple(each for each in exports if each is not None),
            read("SIGN_ON", sign_on_settings.load) or sign_on_settings.SignOnSettings(),
        )


def _runtime(text: str, what: str) -> str:
    if text.lower() not in (RUNC, GVISOR):
        raise InvalidInput(f"{what}: {quoted(text)} is not a runtime; write {GVISOR}, or unset it")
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
