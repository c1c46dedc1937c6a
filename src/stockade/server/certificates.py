"""The certificates that a server depends on: it takes up the API's when that is replaced, and warns before any ends."""

import asyncio
import logging
import ssl
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509

from stockade.model import clock, limits
from stockade.model.errors import InvalidInput

log = logging.getLogger(__name__)

_LATE_SHARE = 4  # A short-lived one is due in the last quarter of its life. Issuers renew when a third is left.


@dataclass(frozen=True, slots=True)
class Expiry:
    """When one certificate ends, in seconds since 1970."""

    name: str
    ends: float
    due: float  # The warning begins.

    @classmethod
    def of(cls, name: str, certificate: x509.Certificate) -> "Expiry":
        begins, ends = certificate.not_valid_before_utc.timestamp(), certificate.not_valid_after_utc.timestamp()
        return cls(name, ends, ends - min(limits.CERTIFICATE_WARNING_SECONDS, (ends - begins) / _LATE_SHARE))

    @property
    def date(self) -> str:
        return clock.format_time(int(self.ends) * clock.SECOND)[:19] + "Z"

    @property
    def warning(self) -> str | None:
        if (now := time.time()) < self.due:
            return None
        return f"the {self.name} certificate {'expires' if now < self.ends else 'expired'} at {self.date}; replace it"


class ServedPair:
    """A listener's certificate and key. After `reload`, new connections get what the files hold then."""

    def __init__(self, name: str, certificate: Path, key: Path) -> None:
        self.name, self._files = name, (certificate, key)
        self.names: list[str] = []  # Its DNS names. The list is changed in place, for the console's guard.
        self.problem: str | None = None
        try:
            self._load()
        except (OSError, ValueError) as error:
            raise InvalidInput(f"cannot use STOCKADE_TLS_CERT and STOCKADE_TLS_KEY {_explained(error)}") from None
        self.context = self._latest
        self.context.sni_callback = self._choose  # OpenSSL calls it also for a client that sends no name.

    def reload(self) -> None:
        """Blocks. While the two files make no pair, as between the writing of one and the other, the last one stays."""
        try:
            if self._read() != self._content:
                self._load()
                log.info("the %s certificate was replaced; the new one ends at %s", self.name, self.expiry.date)
            self.problem = None
        except (OSError, ValueError) as error:
            self.problem = (
                f"the {self.name} certificate is still the earlier one: its files are of no use {_explained(error)}"
            )

    def _read(self) -> list[bytes]:
        return [each.read_bytes() for each in self._files]

    def _load(self) -> None:
        content, context = self._read(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*self._files, password="")
        context.num_tickets = 0  # One that crosses a threaded client's first request can cost it that request.
        chain = x509.load_pem_x509_certificates(content[0])
        lists = (each.value for each in chain[0].extensions if isinstance(each.value, x509.SubjectAlternativeName))
        self.names[:] = [name.lower() for each in lists for name in each.get_values_for_type(x509.DNSName)]
        self.expiry = min((Expiry.of(self.name, each) for each in chain), key=lambda each: each.ends)
        self._content, self._latest = content, context

    def _choose(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        connection.context = self._latest


class Certificates:
    """Those of one server, for its status, its metrics and its log."""

    def __init__(self) -> None:
        self._served: list[ServedPair] = []
        self._readers: dict[str, Callable[[], str]] = {}
        self._read: dict[str, Expiry] = {}

    def serve(self, pair: ServedPair) -> ServedPair:
        self._served.append(pair)
        return pair

    def watch(self, name: str, read: Callable[[], str]) -> None:
        """One that another part serves. `read` gives PEM, whose first certificate is the one in use."""
        self._readers[name] = read

    def expiries(self) -> list[Expiry]:
        return [*(each.expiry for each in self._served), *self._read.values()]

    def warnings(self) -> list[str]:
        found = [*(each.warning for each in self.expiries()), *(each.problem for each in self._served)]
        return list(filter(None, found))

    async def keep(self) -> None:
        """Until cancelled."""
        logged: dict[str, float] = {}
        while True:
            if self._served or self._readers:
                await asyncio.to_thread(self.look)
            now = time.monotonic()
            logged = {each: at for each, at in logged.items() if now - at < limits.CERTIFICATE_LOG_SECONDS}
            for warning in self.warnings():
                if warning not in logged:
                    logged[warning] = now
                    log.warning("%s", warning)
            await asyncio.sleep(limits.CERTIFICATE_LOOK_SECONDS)

    def look(self) -> None:
        for pair in self._served:
            pair.reload()
        found = dict(self._read)
        for name, read in self._readers.items():
            try:
                found[name] = Expiry.of(name, x509.load_pem_x509_certificate(read().encode()))
            except (OSError, ValueError) as error:  # The part that needs it fails, and says so.
                log.debug("cannot read the %s certificate: %s", name, error)
        self._read = found


def _explained(error: OSError | ValueError) -> str:
    return (
        f"({error.strerror if isinstance(error, OSError) else error}); name a PEM certificate and its unencrypted key"
    )
