"""Lets a gateway show each sidecar the certificate that it pins, also after that has been replaced.

A sidecar pins one certificate for its pod's life, and gives a digest of it as the TLS server name. The gateway keeps
every pair that a running pod may ask for. A replaced pair is trusted by those pods, and by nothing else.
"""

import hashlib
import re
import ssl

from stockade.net.tls import pinned
from stockade.system_calls import memfd_create

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", re.DOTALL)
_PAIR = re.compile(r"-----BEGIN CERTIFICATE-----.+?-----END [A-Z ]*PRIVATE KEY-----", re.DOTALL)


def certificates_in(pem: str) -> list[str]:
    return [f"{each}\n" for each in _CERTIFICATE.findall(pem)]


def pairs_in(pem: str) -> list[str]:
    """Each is a certificate, and then its key."""
    return [f"{each}\n" for each in _PAIR.findall(pem)]


def name_of(pem: str) -> str:
    """Of the first certificate."""
    return hashlib.sha256(ssl.PEM_cert_to_DER_cert(certificates_in(pem)[0])).hexdigest()[:32] + ".gateway"


def serving(own: str, others: str) -> ssl.SSLContext:
    """`own` is a path with no suffix. `others` are pairs, the oldest first."""
    context = pinned(ssl.PROTOCOL_TLS_SERVER, None, own)
    with open(f"{own}.crt") as file:
        by_name = {name_of(each): _serving(each) for each in pairs_in(others)}
        by_name.setdefault(name_of(file.read()), context)
    oldest = next(iter(by_name.values()))  # A pod of an earlier release gives no digest, and is older than any renewal.

    def choose(connection: ssl.SSLSocket | ssl.SSLObject, name: str | None, _: object) -> None:
        connection.context = by_name.get(name or "", oldest)

    context.sni_callback = choose
    return context


def _serving(pair: str) -> ssl.SSLContext:
    context = pinned(ssl.PROTOCOL_TLS_SERVER, None)
    with open(memfd_create("pair"), "wb", buffering=0) as file:  # `ssl` loads keys only from a path.
        file.write(pair.encode())
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
    return context
