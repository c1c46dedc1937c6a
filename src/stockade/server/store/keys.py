"""The install's master key, for the rest of the store."""

import os
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from stockade.model.errors import Unavailable
from stockade.model.secret import Secret

_KEY_BYTES = 32
_NONCE_BYTES = 12


class Keys:
    """The keys that derive from it: to seal (encrypt and authenticate) secrets, to key the audit
    chain, and to sign it.
    """

    def __init__(self, master: bytes) -> None:
        self._cipher = AESGCM(_derive(master, b"stockade secrets"))
        self.chain = Secret(_derive(master, b"stockade audit chain"))
        self.signing = Secret(_derive(master, b"stockade audit checkpoints"))  # An Ed25519 private key.
        self.receipts = Secret(_derive(master, b"stockade workspace receipts"))
        self.placeholders = Secret(_derive(master, b"stockade placeholders"))
        self.fingerprint = _derive(master, b"stockade key check").hex()

    @classmethod
    def load(cls, file: Path, may_create: bool) -> "Keys":
        if may_create and not file.exists():
            draft = file.with_suffix(".draft")
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb", buffering=0) as out:
                out.write(os.urandom(_KEY_BYTES))
                os.fsync(out.fileno())
            draft.rename(file)
        if not file.exists() or len(master := file.read_bytes()) != _KEY_BYTES:
            raise Unavailable(f"the key {file} is missing or damaged; restore the one that belongs to the database")
        return cls(master)

    def seal(self, plain: bytes, context: str) -> bytes:
        """`context` is what the secret belongs to. Moved elsewhere in the database, it does not open."""
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, plain, context.encode())

    def open(self, sealed: bytes, context: str) -> bytes:
        try:
            return self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], context.encode())
        except (InvalidTag, ValueError, TypeError):
            raise Unavailable("it was changed in the database, so its secrets do not open") from None


def _derive(master: bytes, purpose: bytes) -> bytes:
    return HKDF(SHA256(), _KEY_BYTES, None, purpose).derive(master)
