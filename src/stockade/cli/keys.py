"""Finds the keys that the command acts on in a terminal's input, in each encoding that a program can ask for."""

import re

DETACH, SUSPEND = ord("\\"), ord("z")  # Each with Ctrl.
DETACH_NAME = "Ctrl-\\"

_KEY = re.compile(
    rb"(?P<plain>[\x1a\x1c])|\x1b\[20(?P<paste>[01])~"
    rb"|\x1b\[27;(?P<held>\d{1,3});(?P<other>\d{1,7})~"  # xterm's modifyOtherKeys.
    # kitty's protocol: the key, shifted, and in the base layout; the modifiers; pressed or repeated, not released.
    rb"|\x1b\[(?P<code>\d{1,7})(?::\d*(?::(?P<base>\d{1,7}))?)?;(?P<modifiers>\d{1,3})(?::[12])?(?:;[\d:]*)?u"
)
_UNFINISHED = re.compile(rb"\x1b(?:\[[\d:;]{0,32})?\Z")
_CTRL, _LOCKS = 4, 64 | 128


class Keys:
    """Reads one terminal's input. What is pasted holds no keys."""

    def __init__(self) -> None:
        self._is_pasting = False

    def find(self, data: bytes) -> dict[int, int]:
        """Where each key that was pressed with Ctrl alone first occurs."""
        places: dict[int, int] = {}
        for found in _KEY.finditer(data):
            if found["paste"]:
                self._is_pasting = found["paste"] == b"0"
            elif not self._is_pasting:
                places.setdefault(_with_ctrl(found), found.start())
        return places


def may_continue(data: bytes) -> bool:
    """A slow link can split a key's sequence."""
    return _UNFINISHED.search(data[-40:]) is not None


def _with_ctrl(found: re.Match[bytes]) -> int:
    if found["plain"]:
        return SUSPEND if found["plain"] == b"\x1a" else DETACH
    if (int(found["held"] or found["modifiers"]) - 1) & ~_LOCKS != _CTRL:
        return 0
    code = int(found["other"] or found["code"])
    return code if code < 128 else int(found["base"] or 0)
