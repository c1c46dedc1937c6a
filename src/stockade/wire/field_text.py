"""Fast paths for what the proxy does to each field of each message. Compiled, a call to a method of `bytes` costs
more than all the rest of a field's handling.
"""

from typing import Final

_SPACE: Final = 0x20


def trimmed(value: bytes) -> bytes:
    """Without the spaces and tabs at its ends."""
    if len(value) > 0 and value[0] > _SPACE and value[len(value) - 1] > _SPACE:
        return value
    return value.strip(b" \t")
