"""Reads a sandbox's index, as gitformat-index(5) has it. git's own reader expects a file that git wrote."""

import os
import struct

from stockade.workspace.versions import Refused

_MODES = (0o100644, 0o100755, 0o120000, 0o160000)
_EXTENDED, _INTENT_TO_ADD = 0x4000, 0x2000


def entries_of(data: bytes, id_bytes: int) -> dict[str, str]:
    """Each path with its value. Raises Refused."""
    try:
        return _entries(data, id_bytes) if data else {}
    except (ValueError, IndexError, struct.error):
        raise Refused("the index is split, sparse or damaged") from None


def listed(output: str) -> dict[str, str]:
    """The same, from `git ls-files --stage -z`."""
    found: dict[str, str] = {}
    for line in output.split("\0")[:-1]:
        entry, _, path = line.partition("\t")
        found[path] = f"{found[path]}\n{entry}" if path in found else entry
    return found


def _entries(data: bytes, id_bytes: int) -> dict[str, str]:
    magic, version, count = struct.unpack_from(">4sII", data)
    if magic != b"DIRC" or version not in (2, 3, 4):
        raise ValueError
    fixed, at, name, found = struct.Struct(f">24xI12x{id_bytes}sH"), 12, b"", dict[str, str]()
    for _ in range(count):
        (mode, object_id, flags), start, more = fixed.unpack_from(data, at), at, 0
        at += fixed.size
        if flags & _EXTENDED:
            more, at = int.from_bytes(data[at : at + 2]), at + 2
        kept = b""
        if version == 4:  # The name starts with all but the last `dropped` bytes of the one before.
            dropped = data[at] & 0x7F
            while data[at] & 0x80 and dropped <= len(name):
                dropped, at = (dropped + 1) << 7 | data[at + 1] & 0x7F, at + 1
            kept, at = name[: max(0, len(name) - dropped)], at + 1
        end = data.index(b"\0", at)
        name, at = kept + data[at:end], end + 1 if version == 4 else start + (end - start + 8) // 8 * 8
        if mode not in _MODES or not 0 < len(name) <= 4096:
            raise ValueError
        if not more & _INTENT_TO_ADD:
            entry, path = f"{mode:o} {object_id.hex()} {flags >> 12 & 3}", os.fsdecode(name)
            found[path] = f"{found[path]}\n{entry}"[:400] if path in found else entry
    if data[at : at + 4] == b"link":
        raise ValueError
    return found
