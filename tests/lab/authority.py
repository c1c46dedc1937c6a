"""The lab's certificate authority."""

import ipaddress
import threading
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

EXPIRED = "expired.example.com"
SELF_SIGNED = "self-signed.example.com"
MISNAMED = "misnamed.example.com"
INCOMPLETE = "incomplete.example.com"  # Its issuer is an intermediate that nobody is sent.


def _name(common_name):
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


ROOT_NAME, LEAF_NAME = _name("Lab root"), _name("Lab origin")


class Authority:
    def __init__(self, folder):
        self._folder = folder
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._issued = {}
        self._lock = threading.Lock()
        root = _draft(ROOT_NAME, self._key, ROOT_NAME, self._key, is_ca=True)
        self.ca_file = folder / "ca.pem"
        self.ca_file.write_bytes(root.sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM))

    def issue(self, name):
        """The certificate file and the key file for a name or an address."""
        with self._lock:
            if name not in self._issued:
                key = ec.generate_private_key(ec.SECP256R1())
                stem = self._folder / f"leaf-{len(self._issued)}"
                cert_file, key_file = stem.with_suffix(".pem"), stem.with_suffix(".key")
                cert_file.write_bytes(self._leaf(name, key).public_bytes(Encoding.PEM))
                key_file.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
                self._issued[name] = cert_file, key_file
            return self._issued[name]

    def _leaf(self, name, key):
        issuer, signer = (LEAF_NAME, key) if name == SELF_SIGNED else (ROOT_NAME, self._key)
        if name == INCOMPLETE:
            issuer, signer = _name("Lab intermediate"), ec.generate_private_key(ec.SECP256R1())
        subject = _general_name("elsewhere.example.net" if name == MISNAMED else name)
        return (
            _draft(LEAF_NAME, key, issuer, signer, is_ca=False, days_left=-1 if name == EXPIRED else 30)
            .add_extension(x509.SubjectAlternativeName([subject]), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .sign(signer, hashes.SHA256())
        )


def _general_name(name):
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)


def _draft(subject, key, issuer, signer, is_ca, days_left=30):
    """A certificate with every extension that strict X.509 checks ask for."""
    now = datetime.now(UTC)
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=is_ca,
        crl_sign=is_ca,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=2))
        .not_valid_after(now + timedelta(days=days_left))
        .add_extension(x509.BasicConstraints(ca=is_ca, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
    )
