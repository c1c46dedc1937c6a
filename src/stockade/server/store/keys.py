"""The keys that derive from one master key, and what they keep of the master keys before it. Nothing here does I/O."""

import contextlib
import os

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from stockade.audit.signed_file import format_key
from stockade.model.errors import Unavailable
from stockade.model.secret import Secret

KEY_BYTES = 32
_NONCE_BYTES = 12
_HISTORY = "key history"  # What that is sealed to.


class FormerKey(msgspec.Struct, frozen=True):
    """What is left of a master key that was replaced: enough to check its records, and nothing that opens a secret."""

    fingerprint: str
    until: int
    last_seq: int  # Of the last record that it keyed.
    chain: Secret
    public_key: str


class _History(msgspec.Struct, frozen=True):
    """Stored under the present master key, from the first rotation on."""

    # These two stay the same for the life of the install: clients hold receipts, and homes remember placeholders.
    receipts: Secret
    placeholders: Secret
    former: tuple[FormerKey, ...] = ()  # The oldest first.
    retiring: Secret | None = None  # The last key's sealing key, until every value is sealed anew.


class Keys:
    """To seal (encrypt and authenticate) secrets, to key the audit chain, and to sign it. `Keyring` gives them out."""

    def __init__(self, master: Secret, sealed_history: bytes | None = None) -> None:
        """Raises Unavailable if the history is not this key's."""
        self.master, self.fingerprint = master, fingerprint_of(master)
        self._sealing = _derive(master, b"stockade secrets")
        self._cipher = AESGCM(self._sealing.reveal())
        self.chain = _derive(master, b"stockade audit chain")
        self.signing = Ed25519PrivateKey.from_private_bytes(_derive(master, b"stockade audit checkpoints").reveal())
        self.public_key = format_key(self.signing.public_key())
        self._retiring: AESGCM | None = None
        history = _History(_derive(master, b"stockade workspace receipts"), _derive(master, b"stockade placeholders"))
        if sealed_history is not None:
            plain = self.open(sealed_history, _HISTORY)
            history = msgspec.msgpack.decode(plain, type=_History, dec_hook=lambda _, value: Secret(value))
        self.receipts, self.placeholders, self.former = history.receipts, history.placeholders, history.former
        self._retiring = None if history.retiring is None else AESGCM(history.retiring.reveal())

    @property
    def is_resealing(self) -> bool:
        """Some values may still be sealed under the key before this one."""
        return self._retiring is not None

    def seal(self, plain: bytes, context: str) -> bytes:
        """`context` is what the secret belongs to. Moved elsewhere in the database, it does not open."""
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, plain, context.encode())

    def open(self, sealed: bytes, context: str) -> bytes:
        for cipher in (self._cipher, self._retiring):
            if (plain := _opened(cipher, sealed, context)) is not None:
                return plain
        raise Unavailable("it was changed in the database, so its secrets do not open")

    def resealed(self, sealed: bytes, context: str) -> bytes | None:
        """None unless it is sealed under the key before this one."""
        plain = _opened(self._retiring, sealed, context)
        return None if plain is None else self.seal(plain, context)

    def history_for(self, successor: Secret, now: int, last_seq: int) -> bytes:
        """Sealed under the master key that replaces this one."""
        former = *self.former, FormerKey(self.fingerprint, now, last_seq, self.chain, self.public_key)
        return Keys(successor)._seal_history(_History(self.receipts, self.placeholders, former, self._sealing))

    def history_once_resealed(self) -> bytes:
        return self._seal_history(_History(self.receipts, self.placeholders, self.former))

    def _seal_history(self, history: _History) -> bytes:
        return self.seal(msgspec.msgpack.encode(history, enc_hook=Secret.reveal), _HISTORY)


def fingerprint_of(master: Secret) -> str:
    return _derive(master, b"stockade key check").reveal().hex()


def _opened(cipher: AESGCM | None, sealed: bytes, context: str) -> bytes | None:
    if cipher is not None:
        with contextlib.suppress(InvalidTag, ValueError, TypeError):
            return cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], context.encode())
    return None


def _derive(master: Secret, purpose: bytes) -> Secret:
    return Secret(HKDF(SHA256(), KEY_BYTES, None, purpose).derive(master.reveal()))
