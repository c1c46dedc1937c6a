"""Generates the files that both drivers add to every sandbox, whatever its image holds: accounts
and CA trust stores.
"""

import binascii
import hashlib
import struct

from stockade.model.spec import GID, HOME, TRUST_BUNDLE, UID, USER

# Where other distributions and libraries look for roots.
OTHER_BUNDLES = ("/etc/ssl/cert.pem", "/etc/ssl/ca-bundle.pem", "/etc/pki/tls/certs/ca-bundle.crt")
# Java reads no PEM bundle, and the variables that could name a store make every JVM print a line.
JAVA_STORE = "/etc/ssl/certs/java/cacerts"  # The JDKs of Debian, Ubuntu, Alpine and Arch link to it.
OTHER_JAVA_STORES = (
    "/etc/pki/java/cacerts",
    "/etc/pki/ca-trust/extracted/java/cacerts",
    "/etc/ssl/certs/adoptium/cacerts",
    "/var/lib/ca-certificates/java-cacerts",
)

_MAGIC, _VERSION, _TRUSTED_CERTIFICATE = 0xFEEDFEED, 2, 2
_DIGEST_PREFIX = "changeit".encode("utf-16-be") + b"Mighty Aphrodite"  # The password of every `cacerts`.


def files(trust_bundle: str) -> dict[str, bytes]:
    users = (
        "root:x:0:0:root:/root:/usr/sbin/nologin\n"
        f"{USER}:x:{UID}:{GID}:{USER}:{HOME}:/bin/sh\n"
        "nobody:x:65534:65534:nobody:/nonexistent:/usr/sbin/nologin\n"
    )
    return {
        "/etc/passwd": users.encode(),
        "/etc/group": f"root:x:0:\ntty:x:5:\n{USER}:x:{GID}:\nnogroup:x:65534:\n".encode(),
        "/etc/nsswitch.conf": b"passwd: files\ngroup: files\nhosts: files dns\n",
        TRUST_BUNDLE: trust_bundle.encode(),
        JAVA_STORE: key_store(trust_bundle),
    }


def key_store(bundle: str) -> bytes:
    """JKS, which opens both with no password, as the JVM does it, and with the usual one, as tools do."""
    blocks = bundle.split("-----")[2::4]
    parts = [struct.pack(">III", _MAGIC, _VERSION, len(blocks))]
    for number, block in enumerate(blocks):
        alias, der = b"root-%d" % number, binascii.a2b_base64(block)
        layout = f">IH{len(alias)}sQH5sI"  # Kind, alias, date, format, length.
        parts += [struct.pack(layout, _TRUSTED_CERTIFICATE, len(alias), alias, 0, 5, b"X.509", len(der)), der]
    content = b"".join(parts)
    return content + hashlib.sha1(_DIGEST_PREFIX + content, usedforsecurity=False).digest()
