"""Generates the files that both drivers add to every sandbox, whatever its image holds: accounts
and CA trust stores.
"""

import os

from stockade.linux import trust_stores
from stockade.model.spec import FILE_TOOLS, GID, HOME, LAUNCHERS, TRUST_BUNDLE, UID, USER

ACCOUNTS = {
    "/etc/passwd": (
        "root:x:0:0:root:/root:/usr/sbin/nologin\n"
        f"{USER}:x:{UID}:{GID}:{USER}:{HOME}:/bin/sh\n"
        "nobody:x:65534:65534:nobody:/nonexistent:/usr/sbin/nologin\n"
    ),
    "/etc/group": f"root:x:0:\ntty:x:5:\n{USER}:x:{GID}:\nnogroup:x:65534:\n",
}

CERTIFICATES = os.path.dirname(TRUST_BUNDLE)  # Also OpenSSL's `capath`.
# Where other distributions and libraries look for roots.
RED_HAT_BUNDLES = ("/etc/pki/tls/certs/ca-bundle.crt", "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem")
OTHER_BUNDLES = ("/etc/ssl/cert.pem", "/etc/ssl/ca-bundle.pem", *RED_HAT_BUNDLES)
# Where p11-kit looks on Red Hat, Arch and SUSE. On Debian it reads the bundle.
P11_KIT_ANCHORS = tuple(
    f"/etc/{folder}/anchors/stockade.pem"
    for folder in ("pki/ca-trust/source", "ca-certificates/trust-source", "pki/trust")
)
# Java reads no PEM bundle, and the variables that could name a store make every JVM print a line.
JAVA_STORE = f"{CERTIFICATES}/java/cacerts"  # The JDKs of Debian, Ubuntu, Alpine and Arch link to it.
OTHER_JAVA_STORES = (
    "/etc/pki/java/cacerts",
    "/etc/pki/ca-trust/extracted/java/cacerts",
    "/etc/ssl/certs/adoptium/cacerts",
    "/var/lib/ca-certificates/java-cacerts",
)

# Chromium opens only the NSS database in the home. This list of modules adds ours to it, and is the same at each start.
_NSS_CA, _NSS_ROOTS = f"{CERTIFICATES}/nss/ca", f"{CERTIFICATES}/nss/roots"
_NSS_MODULES = (
    f"library=\nname=NSS Internal PKCS #11 Module\nparameters=configdir='sql:{HOME}/.pki/nssdb'\n"
    "NSS=Flags=internal,critical slotParams=(1={slotFlags=[ECC,RSA,DH,RANDOM,SHA1,SHA256,SHA512,SSL,TLS,AES]})\n\n"
) + "".join(
    f"library=libsoftokn3.so\nname={name}\n"
    f"parameters=configdir='sql:{folder}' tokenDescription='{name}' flags=readOnly,noKeyDB\n\n"
    for name, folder in (("Sandbox CA", _NSS_CA), ("Sandbox roots", _NSS_ROOTS))
)
IN_THE_HOME = {".pki/nssdb/pkcs11.txt": _NSS_MODULES.encode()}

# Node carries its roots, and only a variable adds to them. MCP clients, among others, start it with PATH and little
# else. A driver shows this folder at LAUNCHERS if the sandbox has a Node.
NODE_LAUNCHERS = "/.stockade/for-node"
NODE_LAUNCHER = f"""#!{FILE_TOOLS} sh
# Runs the next node on PATH, with the sandbox's roots.
export NODE_EXTRA_CA_CERTS="${{NODE_EXTRA_CA_CERTS-{TRUST_BUNDLE}}}"
# A version manager's shim may pass the call back, and is then passed over.
case $NODE_LAUNCHED in "$$:"*) ;; *) NODE_LAUNCHED=$$:{LAUNCHERS}: ;; esac
IFS=:
set -f
for _folder in $PATH; do
    case $NODE_LAUNCHED in *":$_folder:"*) continue ;; esac
    if [ -f "$_folder/node" ] && [ -x "$_folder/node" ] && ! [ "$_folder/node" -ef "$0" ]; then
        NODE_LAUNCHED=$NODE_LAUNCHED$_folder: exec "$_folder/node" "$@"
    fi
done
echo "node: not found" >&2
exit 127
""".encode()


def files(trust_bundle: str) -> dict[str, bytes]:
    """The sandbox's own. Its CA is the first in the bundle."""
    trusted = trust_stores.certificates(trust_bundle)
    return {
        **{path: text.encode() for path, text in ACCOUNTS.items()},
        "/etc/nsswitch.conf": b"passwd: files\ngroup: files\nhosts: files dns\n",
        TRUST_BUNDLE: trust_bundle.encode(),
        JAVA_STORE: trust_stores.java_store(trusted),
        **_stores(trusted[:1], _NSS_CA),
    }


def roots_of(trust_bundle: str) -> str:
    """What is the same for every sandbox."""
    return trust_bundle.partition("-----END CERTIFICATE-----")[2]


def files_of_roots(roots: str) -> dict[str, bytes]:
    return _stores(trust_stores.certificates(roots), _NSS_ROOTS)


def _stores(trusted: list[trust_stores.Certificate], nss_folder: str) -> dict[str, bytes]:
    hashed = {f"{CERTIFICATES}/{name}": pem for name, pem in trust_stores.hashed_files(trusted).items()}
    return {**hashed, f"{nss_folder}/cert9.db": trust_stores.nss_database(trusted)} if trusted else {}
