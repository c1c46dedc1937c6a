"""Tells whether a host's program can run in any image, for the local driver."""

import struct

_MAGIC_64_LITTLE, _PT_INTERP = b"\x7fELF\x02\x01", 3


def is_static(path: str) -> bool:
    """It is a 64-bit program that names no loader, and so needs no library. See elf(5)."""
    try:
        with open(path, "rb") as file:
            header = file.read(64)
            if not header.startswith(_MAGIC_64_LITTLE):
                return False
            table_at, entry_size, entries = struct.unpack_from("<Q14xHH", header, 32)
            file.seek(table_at)
            return all(struct.unpack_from("<I", file.read(entry_size))[0] != _PT_INTERP for _ in range(entries))
    except (OSError, struct.error):
        return False
