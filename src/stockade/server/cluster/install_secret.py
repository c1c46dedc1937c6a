"""The entry point of the chart's Job that makes the install's Secret, completes it, and renews its certificates.

A chart is rendered anew at each sync by tools that cannot see the cluster, so nothing random may come from a template.
"""

import asyncio
import base64
import datetime
import ipaddress
import os
import secrets
import sys
from dataclasses import dataclass

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID
from pydantic import TypeAdapter

from stockade.drivers.kubernetes.api import Api, Refused
from stockade.model.errors import InvalidInput, StockadeError
from stockade.net.pinned_names import certificates_in, pairs_in

_PARTS = ("server", "gateway", "database", "ca")
# Of a renewal. Pods of two neighbouring steps trust each other, so each takes a rolling restart and cuts nothing off.
_STEPS = ("prepare", "switch", "finish")
_LIFETIME, _CLOCK_SKEW = datetime.timedelta(days=3650), datetime.timedelta(hours=1)
# An earlier chart rendered this Secret, so these tools may take it for theirs, and for left over.
_KEPT = {
    "helm.sh/resource-policy": "keep",
    "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
    "argocd.argoproj.io/compare-options": "IgnoreExtraneous",
    "kustomize.toolkit.fluxcd.io/prune": "disabled",
}


@dataclass(frozen=True, slots=True, repr=False)
class Wanted:
    """What the chart's values say about the Secret. An empty value is left to be generated."""

    namespace: str
    name: str
    key: str
    admin_token: str
    database_url: str
    bundled_database: str  # Its URL, from the host on.
    api_names: tuple[str, ...]  # Names and addresses.
    renewal: str = ""  # One of the steps.


def completed(held: dict[str, str], wanted: Wanted) -> dict[str, str]:
    if wanted.key and held.get("key", wanted.key) != wanted.key:
        raise InvalidInput("encryptionKey differs from the key that seals this install's data; leave it empty")
    data = dict(held)
    for name, given in (("key", wanted.key), ("admin-token", wanted.admin_token), ("database-password", "")):
        data[name] = given or held.get(name) or secrets.token_hex(24)
    bundled = f"postgresql://stockade:{data['database-password']}@{wanted.bundled_database}"
    data["database-url"] = wanted.database_url or bundled
    for part in _PARTS:
        if f"{part}.crt" not in data:
            data[f"{part}.crt"], data[f"{part}.key"] = _pair_for(part)
    if wanted.renewal not in ("", held.get("renewal", "finish")):
        if held or wanted.renewal == "prepare":  # A new install has nothing to switch to.
            _renew(data, wanted.renewal)
        data["renewal"] = wanted.renewal
    if data.get("api-names") != (names := " ".join(wanted.api_names)):
        issuer = data["ca.crt"], data["ca.key"]
        data["api.crt"], data["api.key"] = _pair(f"{wanted.name}-server", False, issuer, wanted.api_names)
        data["api-names"] = names
    return data


def _renew(data: dict[str, str], step: str) -> None:
    """The first certificate of a `.crt` is in use, and a second one is trusted too."""
    if step != (due := _STEPS[(_STEPS.index(data.get("renewal", "finish")) + 1) % len(_STEPS)]):
        raise InvalidInput(f"tls.renewal is {step}, and the step that is due is {due}; upgrade with that first")
    for part in _PARTS:
        own, *others = certificates_in(data[f"{part}.crt"])
        if step == "prepare":
            coming, data[f"{part}-next.key"] = _pair_for(part)
            data[f"{part}.crt"] = own + coming
            if part == "gateway":
                pairs = pairs_in(data.get("gateway-pairs.pem", "")) or [own + data["gateway.key"].rstrip() + "\n"]
                data["gateway-pairs.pem"] = "".join([*pairs, coming + data["gateway-next.key"]])
        elif step == "switch" and f"{part}-next.key" in data:
            data[f"{part}.crt"], data[f"{part}.key"] = others[0] + own, data.pop(f"{part}-next.key")
            data.pop("api-names", None)  # So the new CA issues the API's certificate.
        else:
            data[f"{part}.crt"] = own


def _pair_for(part: str) -> tuple[str, str]:
    """Of two trusted certificates with one subject, OpenSSL may try only the first."""
    return _pair(f"{'Stockade API' if part == 'ca' else part} {secrets.token_hex(4)}", part == "ca")


def _pair(
    common_name: str, is_ca: bool, issuer: tuple[str, str] | None = None, names: tuple[str, ...] = ()
) -> tuple[str, str]:
    """A certificate and its key, as PEM. With no `issuer` it signs itself."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])
    signer, signers_name, signers_id = key, subject, x509.SubjectKeyIdentifier.from_public_key(key.public_key())
    draft = x509.CertificateBuilder().add_extension(signers_id, critical=False)
    if issuer:
        ca, ca_key = (
            x509.load_pem_x509_certificate(issuer[0].encode()),
            serialization.load_pem_private_key(issuer[1].encode(), None),
        )
        assert isinstance(ca_key, ec.EllipticCurvePrivateKey)
        signer, signers_name = ca_key, ca.subject
        signers_id = ca.extensions.get_extension_for_class(x509.SubjectKeyIdentifier).value
        draft = draft.add_extension(x509.SubjectAlternativeName(map(_alternative_name, names)), critical=False)
    certificate = (
        draft.subject_name(subject)
        .issuer_name(signers_name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + _LIFETIME)
        .add_extension(x509.BasicConstraints(ca=is_ca, path_length=None), critical=True)
        .add_extension(x509.KeyUsage(True, False, False, False, False, is_ca, False, False, False), critical=True)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(signers_id), critical=False)
        .sign(signer, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return certificate.public_bytes(pem).decode(), private.decode()


def _alternative_name(text: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(text))
    except ValueError:
        return x509.DNSName(text)


async def ensure(wanted: Wanted) -> None:
    """If another has written the Secret meanwhile, the API server refuses our write."""
    async with Api.in_cluster(wanted.namespace) as api:
        method, path = "PUT", f"secrets/{wanted.name}"
        try:
            found = await api.call("GET", path)
        except Refused as refused:
            if refused.answer != 404:
                raise
            method, path, found = "POST", "secrets", {"metadata": {"name": wanted.name}}
        # Latin-1 keeps every byte, also of a key that someone has restored by hand.
        held = {name: base64.b64decode(each).decode("latin-1") for name, each in found.get("data", {}).items()}
        data = completed(held, wanted)
        found["data"] = {name: each for name, each in found.get("data", {}).items() if name in data}
        found["stringData"] = {name: each for name, each in data.items() if held.get(name) != each}
        found["metadata"]["annotations"] = found["metadata"].get("annotations", {}) | _KEPT
        await api.call(method, path, found)


if __name__ == "__main__":
    try:
        asyncio.run(ensure(TypeAdapter(Wanted).validate_json(os.environ["WANTED"])))
    except StockadeError as failure:
        sys.exit(str(failure))
