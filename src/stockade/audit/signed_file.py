"""The format of a signed audit export. The store writes it, and `audit verify --file` checks it with a public key.

Each line is a JSON object: an entry (a record, or a status that came late) or a checkpoint. An entry's `hash` is the
SHA-256 of the hash before it and of its other fields, whichever those are, so records can gain fields. A checkpoint
signs the hash so far. The file begins and ends with one, and so cannot be cut short at either end.
"""

import base64
import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgspec
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_der_public_key

from stockade.model.errors import InvalidInput

FORMAT = 1

Entry = dict[str, Any]
Place = Literal["start", "middle", "end"]

_canonical = msgspec.json.Encoder(order="sorted").encode  # RFC 8785, for text and whole numbers.
_SIGNED_AS = b"stockade audit checkpoint\n"
_NOT_AN_EXPORT = "it must be the whole output of `stockade audit export`: one JSON object a line, in UTF-8"


class Tampered(Exception):
    """The trail is not as it was written. The message says where."""


@dataclass(frozen=True, slots=True)
class Checked:
    """The result of `audit verify`, for the database or for a file."""

    ok: bool
    records: int
    head: str | None = None
    problem: str | None = None


@dataclass(frozen=True, slots=True)
class CheckedFile(Checked):
    """The result of `audit verify --file`, with what the export's checkpoints say about it."""

    exported: str | None = None  # When the export began.
    removed: int = 0  # Records that retention had removed by then.


class _Checkpoint(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A checkpoint line, as parsed."""

    checkpoint: Place
    format: int
    exported: str  # With `removed`, it ties the checkpoints of one export together.
    removed: int
    seq: int  # Of the last record before it.
    hash: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]
    key: str


def next_hash(previous: bytes, entry: Entry) -> bytes:
    return hashlib.sha256(previous + _canonical(entry)).digest()


def entry_line(entry: Entry, its_hash: bytes) -> str:
    return json.dumps({**entry, "hash": its_hash.hex()}) + "\n"


class Signer:
    """Makes the checkpoints of one export."""

    def __init__(self, key: Ed25519PrivateKey, exported: str, removed: int) -> None:
        self._key, self._exported, self._removed = key, exported, removed

    def checkpoint_line(self, place: Place, seq: int, hash_so_far: bytes) -> str:
        key = format_key(self._key.public_key())
        signed = _Checkpoint(place, FORMAT, self._exported, self._removed, seq, hash_so_far.hex(), key)
        signature = self._key.sign(_SIGNED_AS + _canonical(signed))
        return json.dumps({**msgspec.structs.asdict(signed), "signature": signature.hex()}) + "\n"


def format_key(key: Ed25519PublicKey) -> str:
    """One line: the body of a PEM public key (RFC 8410)."""
    return base64.b64encode(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)).decode()


def parse_key(text: str) -> Ed25519PublicKey | None:
    """With or without PEM's first and last line. None if it is no Ed25519 public key."""
    body = re.sub(r"-----(BEGIN|END) PUBLIC KEY-----|\s", "", text)
    try:
        key = load_der_public_key(base64.b64decode(body, validate=True))
    except (ValueError, UnsupportedAlgorithm):
        return None
    return key if isinstance(key, Ed25519PublicKey) else None


def parse_head(text: str) -> bytes:
    if not re.fullmatch(r"[0-9a-fA-F]{64}", text := text.strip()):
        raise InvalidInput("--head takes the 64 hexadecimal digits that an earlier `stockade audit verify` printed")
    return bytes.fromhex(text)


def head_is_missing(removed: int) -> Tampered:
    pruned = ", or it is older than the retention period" if removed else ""
    return Tampered(f"the given head is not in the trail: the tail was cut off{pruned}")


def verify(lines: Iterable[str], key: Ed25519PublicKey, earlier_head: bytes | None = None) -> CheckedFile:
    """After a failure, `records` counts only those that a sound checkpoint covers."""
    reader = _Reader(key)
    found = earlier_head is None
    try:
        for number, line in enumerate(lines, 1):
            if line.strip():
                reader.take(number, line)
                found = found or reader.hash == earlier_head
        last = reader.finish()
        if not found:
            raise head_is_missing(last.removed)
    except Tampered as tampered:
        return CheckedFile(False, reader.signed_records, problem=str(tampered))
    return CheckedFile(True, reader.signed_records, last.hash, exported=last.exported, removed=last.removed)


class _Reader:
    """Follows a file line by line, and raises Tampered at the first that is out of place."""

    def __init__(self, key: Ed25519PublicKey) -> None:
        self._key = key
        self._last: _Checkpoint | None = None
        self._seq, self.hash = 0, b""

    @property
    def signed_records(self) -> int:
        return self._last.seq - self._last.removed if self._last else 0

    def take(self, number: int, line: str) -> None:
        try:
            if self._last is not None and self._last.checkpoint == "end":
                raise Tampered("it follows the last checkpoint, so nothing signs it; keep one export in a file")
            fields = _parse(line)
            if "checkpoint" in fields:
                self._take_checkpoint(fields)
            else:
                self._take_entry(fields)
        except Tampered as tampered:
            raise Tampered(f"line {number}: {tampered}") from None
        except (ValueError, TypeError, RecursionError, msgspec.MsgspecError):
            raise Tampered(f"line {number} cannot be read; {_NOT_AN_EXPORT}") from None

    def finish(self) -> _Checkpoint:
        if self._last is None:
            raise Tampered(f"the file is empty; {_NOT_AN_EXPORT}")
        if self._last.checkpoint != "end":
            raise Tampered(f"the file is cut short after record {self._seq}: its last checkpoint is missing")
        return self._last

    def _take_entry(self, entry: Entry) -> None:
        if self._last is None:
            raise Tampered(f"the first checkpoint is missing; {_NOT_AN_EXPORT}")
        if entry.keys() == {"problem"}:
            raise Tampered(f"the export failed after record {self._seq}; export again to see why")
        what = f"a status after record {self._seq}"
        if "seq" in entry:
            self._seq += 1
            what = f"record {self._seq}"
            if entry["seq"] != self._seq:
                raise Tampered(f"{what} is missing: another stands in its place")
        claimed = entry.pop("hash", None)
        self.hash = next_hash(self.hash, entry)
        if claimed != self.hash.hex():
            raise Tampered(f"{what} was edited or moved, or what stood before it was removed")

    def _take_checkpoint(self, fields: Entry) -> None:
        point, last = self._signed(fields), self._last
        if last is None:
            if point.checkpoint != "start":
                raise Tampered(f"the first checkpoint is missing; {_NOT_AN_EXPORT}")
            self._seq, self.hash = point.seq, bytes.fromhex(point.hash)
        elif point.checkpoint == "start" or (point.exported, point.removed) != (last.exported, last.removed):
            raise Tampered("this checkpoint is of another export; keep one export in a file")
        elif (point.seq, point.hash) != (self._seq, self.hash.hex()):
            raise Tampered(f"records {last.seq + 1} to {point.seq} are not those that this checkpoint signs")
        self._last = point

    def _signed(self, fields: Entry) -> _Checkpoint:
        signature = bytes.fromhex(fields.pop("signature", ""))
        if fields.get("key") != format_key(self._key):
            raise Tampered("it is signed with another key; take --key from `stockade audit key --all` of its install")
        try:
            self._key.verify(signature, _SIGNED_AS + _canonical(fields))
        except InvalidSignature:
            raise Tampered("this checkpoint was edited: its signature does not hold") from None
        if fields.get("format") != FORMAT:
            raise InvalidInput("the file was exported by a newer Stockade; upgrade this one")
        return msgspec.convert(fields, _Checkpoint)


def _without_repeats(pairs: list[tuple[str, Any]]) -> Entry:
    """Readers of JSON differ in which of two equal names they take."""
    if len(fields := dict(pairs)) != len(pairs):
        raise Tampered("it has the same field twice")
    return fields


def _refuse_fraction(text: str) -> float:
    """An export has whole numbers alone, and NaN would be hashed as null."""
    raise ValueError(text)


_decoder = json.JSONDecoder(
    object_pairs_hook=_without_repeats, parse_float=_refuse_fraction, parse_constant=_refuse_fraction
)


def _parse(line: str) -> Entry:
    if not isinstance(fields := _decoder.decode(line), dict):
        raise ValueError("not an object")
    return fields
