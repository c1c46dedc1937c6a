"""Reads the settings for reaching origins: trusted CA roots and the corporate proxy. Used by servers and gateways."""

import os
import ssl
from collections.abc import Mapping
from pathlib import Path

from stockade.install.packages import how_to_install
from stockade.model.errors import InvalidInput
from stockade.model.text import quoted
from stockade.policy.corporate_proxy import CorporateProxy
from stockade.text.decoding import Mistake, decode

_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  # Fedora since 44 has no other.
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)


def trusted_roots(variables: Mapping[str, str]) -> str:
    """PEM: the system's, and STOCKADE_EXTRA_CA."""
    extra = variables.get("STOCKADE_EXTRA_CA")
    return _system_roots() + ("" if extra is None else _certificates(extra, "STOCKADE_EXTRA_CA"))


def corporate_proxy(variables: Mapping[str, str]) -> CorporateProxy | None:
    resolves = _truth(variables.get("STOCKADE_UPSTREAM_RESOLVES", "no"), "STOCKADE_UPSTREAM_RESOLVES")
    url = variables.get("STOCKADE_UPSTREAM_PROXY")
    return None if url is None else CorporateProxy.parse(url, variables.get("STOCKADE_UPSTREAM_BYPASS", ""), resolves)


def _truth(text: str, what: str) -> bool:
    if text.lower() not in ("1", "true", "yes", "0", "false", "no"):
        raise InvalidInput(f"{what}: {quoted(text)} is neither true nor false; write 1, or unset it")
    return text.lower() in ("1", "true", "yes")


def _system_roots() -> str:
    bundle = next(filter(os.path.isfile, _SYSTEM_BUNDLES), None)
    if bundle is None:
        raise InvalidInput(f"this machine has no public roots; {how_to_install(['ca-certificates'])}")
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
