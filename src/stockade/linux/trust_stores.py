"""Turns a PEM bundle into the stores of the clients that read no such file: Java's, NSS's and OpenSSL's hashed folder.

The few DER fields are read here, since the sidecar does this at each pod's start and cannot afford to import
`cryptography`, which also lacks OpenSSL's hash of a name. The certificates are the install's own.
"""

import binascii
import collections
import contextlib
import functools
import hashlib
import re
import sqlite3
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_JKS_MAGIC, _JKS_VERSION, _JKS_TRUSTED_CERTIFICATE = 0xFEEDFEED, 2, 2
_JKS_DIGEST_PREFIX = "changeit".encode("utf-16-be") + b"Mighty Aphrodite"  # The password of every `cacerts`.

_SEQUENCE, _SET, _UTF8, _VERSION = 0x30, 0x31, 0x0C, 0xA0
_TEXTS = {_UTF8: "utf-8", 0x13: "latin-1", 0x14: "latin-1", 0x16: "latin-1", 0x1C: "utf-32-be", 0x1E: "utf-16-be"}

# NSS keeps a PKCS #11 object in a row, and each attribute in a column that is named for its number.
_CLASS, _ON_TOKEN, _PRIVATE, _LABEL, _VALUE, _TYPE = "a0", "a1", "a2", "a3", "a11", "a80"
_ISSUER, _SERIAL, _SUBJECT, _KEY_ID = "a81", "a82", "a101", "a102"
_FOR_SERVERS, _SHA1 = "ace536358", "ace5363b4"
_FOR_OTHER_USES = ("ace536359", "ace53635a", "ace53635b")
_CERTIFICATE, _X509, _TRUST, _TRUSTED_CA, _MUST_VERIFY = (
    number.to_bytes(4) for number in (1, 0, 0xCE534353, 0xCE534352, 0xCE534353)
)


class Certificate(NamedTuple):
    """In DER, as are its fields."""

    whole: bytes
    serial: bytes
    issuer: bytes
    subject: bytes


class _Element(NamedTuple):
    tag: int
    content: bytes
    whole: bytes


def certificates(bundle: str) -> list[Certificate]:
    return list(dict.fromkeys(map(_parsed, re.findall("-----BEGIN CERTIFICATE-----([^-]+)", bundle))))


def java_store(trusted: list[Certificate]) -> bytes:
    """JKS, which opens both with no password, as the JVM does it, and with the usual one, as tools do."""
    parts = [struct.pack(">III", _JKS_MAGIC, _JKS_VERSION, len(trusted))]
    for number, each in enumerate(trusted):
        alias, der = b"root-%d" % number, each.whole
        layout = f">IH{len(alias)}sQH5sI"  # Kind, alias, date, format, length.
        parts += [struct.pack(layout, _JKS_TRUSTED_CERTIFICATE, len(alias), alias, 0, 5, b"X.509", len(der)), der]
    content = b"".join(parts)
    return content + hashlib.sha1(_JKS_DIGEST_PREFIX + content, usedforsecurity=False).digest()


def nss_database(trusted: list[Certificate]) -> bytes:
    """A `cert9.db`."""
    rows = []
    for number, each in enumerate(trusted):
        digest = hashlib.sha1(each.whole, usedforsecurity=False).digest()
        both = {_ON_TOKEN: b"\1", _PRIVATE: b"\0", _LABEL: b"root-%d" % number, _ISSUER: each.issuer}
        both[_SERIAL] = each.serial
        uses = {_FOR_SERVERS: _TRUSTED_CA, **dict.fromkeys(_FOR_OTHER_USES, _MUST_VERIFY)}
        rows += [
            {**both, _CLASS: _CERTIFICATE, _TYPE: _X509, _VALUE: each.whole, _SUBJECT: each.subject, _KEY_ID: digest},
            {**both, _CLASS: _TRUST, _SHA1: digest, **uses},
        ]
    columns = sorted({column for row in rows for column in row})
    with contextlib.closing(sqlite3.connect(":memory:", isolation_level=None)) as database:
        database.execute(f"CREATE TABLE nssPublic (id PRIMARY KEY, {', '.join(columns)})")
        database.executemany(
            f"INSERT INTO nssPublic VALUES (?{', ?' * len(columns)})",
            ((number, *map(row.get, columns)) for number, row in enumerate(rows, 1)),
        )
        return database.serialize()


def hashed_files(trusted: Iterable[Certificate]) -> dict[str, bytes]:
    """Each in PEM, under the name that `openssl rehash` would give it."""
    files, taken = {}, collections.Counter[str]()
    for each in trusted:
        lines = (binascii.b2a_base64(each.whole[at : at + 48]) for at in range(0, len(each.whole), 48))
        name = _hash_of(each.subject)
        files[f"{name}.{taken[name]}"] = b"-----BEGIN CERTIFICATE-----\n%b-----END CERTIFICATE-----\n" % b"".join(lines)
        taken[name] += 1
    return files


@functools.lru_cache(1024)  # The public roots are the same at each start.
def _parsed(block: str) -> Certificate:
    whole = binascii.a2b_base64(block)
    signed = next(_elements(next(_elements(whole)).content))
    serial, _, issuer, _, subject, *_ = (each.whole for each in _elements(signed.content) if each.tag != _VERSION)
    return Certificate(whole, serial, issuer, subject)


def _hash_of(name: bytes) -> str:
    """Of the name's parts, with their texts in UTF-8 and lower case, and their spaces folded."""
    parts = []
    for part in _elements(next(_elements(name)).content):
        attributes = []
        for kind, value in (_elements(each.content) for each in _elements(part.content)):
            text = value.whole
            if value.tag in _TEXTS:
                words = value.content.decode(_TEXTS[value.tag], "replace").encode().lower().split()
                text = _encoded(_UTF8, b" ".join(words))
            attributes.append(_encoded(_SEQUENCE, kind.whole + text))
        parts.append(_encoded(_SET, b"".join(sorted(attributes))))
    return hashlib.sha1(b"".join(parts), usedforsecurity=False).digest()[3::-1].hex()


def _elements(data: bytes) -> Iterator[_Element]:
    at = 0
    while at < len(data):
        start, size = at + 2, data[at + 1]
        if size & 0x80:  # Then it counts the bytes that hold the size.
            start += size & 0x7F
            size = int.from_bytes(data[at + 2 : start])
        yield _Element(data[at], data[start : start + size], data[at : start + size])
        at = start + size


def _encoded(tag: int, content: bytes) -> bytes:
    size = len(content).to_bytes(max(1, (len(content).bit_length() + 7) // 8))
    return bytes([tag, *([0x80 | len(size)] if len(content) >= 0x80 else [])]) + size + content
