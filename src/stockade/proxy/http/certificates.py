"""Issues the TLS certificates that the interceptor shows to a sandbox, signed by that sandbox's CA."""

import datetime
import functools
import ssl
import time

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from stockade.model import limits
from stockade.model.secret import Secret
from stockade.policy.hosts import Host
from stockade.system_calls import memfd_create

_CLOCK_SKEW = datetime.timedelta(hours=1)
_COMMON_NAME_LENGTH = 64  # RFC 5280, ub-common-name.
# The connection never leaves the sandbox's loopback or its sidecar's TLS, so an old client may have its old suites.
_CIPHERS = "ECDHE+AESGCM:ECDHE+CHACHA20:ECDHE+AES:kRSA+AESGCM:kRSA+AES:@SECLEVEL=2"

_LeafKey = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey


class LeafCertificates:
    """One sandbox's cache of server-side TLS contexts, by host."""

    def __init__(self, ca_certificate: str, ca_key: Secret) -> None:
        self._ca = x509.load_pem_x509_certificate(ca_certificate.encode())
        key = serialization.load_pem_private_key(ca_key.reveal(), None)
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        self._ca_key = key
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._contexts: dict[tuple[Host, bool], tuple[float, ssl.SSLContext]] = {}  # Least recently used first.

    def context_for(self, host: Host, takes_ecdsa: bool = True) -> ssl.SSLContext:
        entry = self._contexts.pop((host, takes_ecdsa), None)
        # The wall clock, since that is what clients check, and it runs on while the machine sleeps.
        if entry is None or not 0 <= time.time() - entry[0] < limits.LEAF_SECONDS / 2:
            key = self._key if takes_ecdsa else _rsa_key()
            entry = time.time(), self._context(self._issue(host, key), key)
        self._contexts[host, takes_ecdsa] = entry
        if len(self._contexts) > limits.CACHED_CERTIFICATES:
            del self._contexts[next(iter(self._contexts))]
        return entry[1]

    def _issue(self, host: Host, key: _LeafKey) -> x509.Certificate:
        now = datetime.datetime.fromtimestamp(time.time(), datetime.UTC)
        name = x509.DNSName(host.text) if host.address is None else x509.IPAddress(host.address)
        common_name = host.text if len(host.text) <= _COMMON_NAME_LENGTH else "Stockade"
        usage = x509.KeyUsage(True, False, isinstance(key, rsa.RSAPrivateKey), False, False, False, False, False, False)
        return (
            x509.CertificateBuilder()
            .subject_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)]))
            .issuer_name(self._ca.subject)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - _CLOCK_SKEW)
            .not_valid_after(now + datetime.timedelta(seconds=limits.LEAF_SECONDS))
            .add_extension(x509.SubjectAlternativeName([name]), critical=False)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(usage, critical=True)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
            .add_extension(
                x509.AuthorityKeyIdentifier.from_issuer_public_key(self._ca_key.public_key()), critical=False
            )
            .sign(self._ca_key, hashes.SHA256())
        )

    def _context(self, leaf: x509.Certificate, leaf_key: _LeafKey) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        context.options |= ssl.OP_NO_RENEGOTIATION
        context.num_tickets = 1
        context.set_ciphers(_CIPHERS)
        context.set_alpn_protocols(["h2", "http/1.1"])
        pem = serialization.Encoding.PEM
        key = leaf_key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        # `ssl` loads keys only from a path. This one never touches a disk.
        with open(memfd_create("leaf"), "wb", buffering=0) as file:
            file.write(key + leaf.public_bytes(pem))
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
        return context


@functools.cache
def _rsa_key() -> rsa.RSAPrivateKey:
    """One for the process, made when first needed, since making it holds up every sandbox for a moment."""
    return rsa.generate_private_key(65537, 2048)
