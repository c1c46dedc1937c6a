"""Follows a program's output, to know which modes it has put a terminal in and whether a sequence is unfinished.

The server uses it to set those modes again at an `attach`, and the command to take them back. It keeps no screen: an
emulator in Python would cost the server, which is root, work for every character that a sandbox prints.
"""

import re

from stockade.model import limits

ESC = b"\x1b"
_ALTERNATE_SCREENS = (47, 1047, 1049)
# DEC private modes, with their state in a fresh terminal: cursor keys, reverse video, origin, wrapping, the cursor, the
# keypad, the mouse and its encodings, focus, bracketed paste, synchronised output, graphemes, theme and size reports.
_DEFAULTS = dict.fromkeys((1, 5, 6, 9, 66, 1000, 1002, 1003, 1004, 1005, 1006, 1015, 1016), False)
_DEFAULTS |= {7: True, 25: True} | dict.fromkeys((2004, 2026, 2027, 2031, 2048), False)
# Other settings, each with the sequence that takes it back.
_UNDO = {
    "keypad": b"\x1b>",
    "insert": b"\x1b[4l",
    "characters": b"\x1b(B",
    "region": b"\x1b7\x1b[r\x1b8",
    "cursor": b"\x1b[0 q",
    "other_keys": b"\x1b[>4m",
    "foreground": b"\x1b]110\x07",
    "background": b"\x1b]111\x07",
    "cursor_colour": b"\x1b]112\x07",
}
_CHANGE = re.compile(
    rb"\x1b(?:\[\?(?P<private>[\d;]{1,64}[hl])|\[(?P<keyboard>[<=>][\d;]{0,12})u|(?P<reset>c)"
    rb"|(?P<keypad>[=>])|\[4(?P<insert>[hl])|\((?P<characters>[0B])|\[(?P<region>[\d;]{0,12})r"
    rb"|\[(?P<cursor>\d?) q|\[>4(?P<other_keys>;?\d?[mn])"
    rb"|\](?:(?P<foreground>11?0)|(?P<background>11?1)|(?P<cursor_colour>11?2))(?:;[\w#:/]{0,40})?(?:\x07|\x1b\\))"
)
_TAKEN_BACK = {b">", b"l", b"B", b"", b";", b"0", b"m", b"n", b";m", b";0m", b"110", b"111", b"112"}
# ECMA-48, 5.4 and 5.6. A terminal acts on most control characters inside a sequence, and goes on with it.
_UNFINISHED = re.compile(rb"\x1b(?:\[[^@-~\x18\x1a]*|\][^\x07\x18\x1a]*|[PX^_][^\x18\x1a]*|[^0-~\x18\x1a]*)\Z")
_HALF_A_CHARACTER = re.compile(rb"(?:[\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2})\Z")
_PASSTHROUGH, _PASSTHROUGH_END = b"\x1bPtmux;", re.compile(rb"(?<!\x1b)\x1b\\")


class TerminalModes:
    """What the output so far has changed in a terminal, apart from its contents."""

    def __init__(self) -> None:
        self.unfinished = b""  # The sequence or character in whose middle the output ends. A long one is cut.
        self._clear()

    def _clear(self) -> None:
        self.private: dict[int, bool] = {}  # Those that differ from a fresh terminal's.
        self._settings: dict[str, bytes] = {}
        self.is_alternate = False
        self._keyboards: tuple[list[int], list[int]] = [0], [0]  # kitty's stacks of flags: one for each screen.

    @property
    def is_plain(self) -> bool:
        """No program seems to be drawing on it, so a line of ours would do no harm."""
        return not (self.is_alternate or self.private or self._settings or self._keyboards[0] != [0])

    def feed(self, data: bytes) -> None:
        data = self.unfinished + data
        rest = data[(end := unfinished_from(data)) :]
        self.unfinished = rest if len(rest) <= limits.SEQUENCE_BYTES else rest[: limits.SEQUENCE_BYTES - 2] + rest[-2:]
        for found in _CHANGE.finditer(data, 0, end):
            name = found.lastgroup or ""
            if name == "private":
                self._switch(found[name][:-1], found[name].endswith(b"h"))
            elif name == "keyboard":
                self._change_keyboard(found[name])
            elif name == "reset":
                self._clear()
            elif (value := found[name]) in _TAKEN_BACK and (name, value) != ("characters", b"0"):
                self._settings.pop(name, None)
            else:
                self._settings[name] = found[0]

    def _switch(self, numbers: bytes, is_on: bool) -> None:
        for number in map(int, filter(None, numbers.split(b";"))):
            if number in _ALTERNATE_SCREENS:
                self.is_alternate = is_on
            elif _DEFAULTS.get(number, is_on) == is_on:
                self.private.pop(number, None)
            else:
                self.private[number] = is_on

    def _change_keyboard(self, sequence: bytes) -> None:
        stack = self._keyboards[self.is_alternate]
        number, how = (int(each or 0) for each in [*sequence[1:].split(b";"), b""][:2])
        if sequence.startswith(b">"):
            stack.append(number)
            del stack[1 : -limits.KEYBOARD_MODES]
        elif sequence.startswith(b"="):
            stack[-1] = {2: stack[-1] | number, 3: stack[-1] & ~number}.get(how, number)
        else:
            stack[:] = stack[: -(number or 1)] or [0]

    def setting_up(self) -> bytes:
        """What brings a fresh terminal into this state."""
        main, alternate = (
            (b"\x1b[=%du" % stack[0] if stack[0] else b"") + b"".join(b"\x1b[>%du" % each for each in stack[1:])
            for stack in self._keyboards
        )
        screens = main + (b"\x1b[?1049h" + alternate if self.is_alternate else b"")
        return screens + b"".join([*(switch(*each) for each in self.private.items()), *self._settings.values()])

    def taking_back(self) -> bytes:
        """What makes a terminal in this state fresh again. Empty if it is."""
        main, alternate = (
            (b"\x1b[<%du" % (len(stack) - 1) if stack[1:] else b"") + (b"\x1b[=0u" if stack[0] else b"")
            for stack in self._keyboards
        )
        parts = [b"\x18\x1b\\"] if self.unfinished.startswith(ESC) else []  # CAN, and the end of a string.
        parts += [switch(number, not is_on) for number, is_on in self.private.items()]
        parts += [_UNDO[name] for name in self._settings]
        return b"".join([*parts, alternate + b"\x1b[?1049l" if self.is_alternate else b"", main])


def switch(number: int, is_on: bool) -> bytes:
    return b"\x1b[?%d%b" % (number, b"h" if is_on else b"l")


def unfinished_from(data: bytes) -> int:
    """Where the sequence or character begins that `data` leaves unfinished. Its length, if there is none."""
    if (at := data.rfind(ESC)) >= 0:
        if (wrapped := data.rfind(_PASSTHROUGH)) >= 0 and not _PASSTHROUGH_END.search(data, wrapped):
            return wrapped
        if _UNFINISHED.match(data, at):
            return at
    half = _HALF_A_CHARACTER.search(data, max(0, len(data) - 3))
    return half.start() if half else len(data)
