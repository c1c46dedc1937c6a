"""Makes a program's earlier output fit to be shown again, for `attach`: it must draw, and do nothing else."""

import re

from stockade.text.terminal_modes import TerminalModes, switch, unfinished_from

_SEQUENCE = re.compile(
    rb"\x1bPtmux;(?:[^\x1b]|\x1b\x1b)*+\x1b\\|\x1b[PX^_][^\x1b]*(?:\x1b\\)?|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)?"
    rb"|\x1b\[[0-?]*[ -/]*[@-~]|\x1b[ -/]*[0-~]?|[\x05\x07]"
)
# A list of what stays, since terminals keep learning new queries, and an answer would reach the program as keys.
_DRAWS = re.compile(
    rb"\x1b\[[\d;:]*[@A-MPSTXZ`abdefghlmrsu]|\x1b\[\?[\d;]*[JK]|\x1b\[[<=>][\d;]*u|\x1b\[>[\d;]*[mn]|\x1b\[\d* q"
    rb"|\x1b[78=>DEHMc]|\x1b[()][0-B]"
    rb"|\x1b\](?:[0128];[^\x07\x1b]*|1[012];[\w#:/]+|11[012];?)(?:\x07|\x1b\\)"  # Titles, links and colours.
)
_PRIVATE_MODES = re.compile(rb"\x1b\[\?((?:\d{0,5};)*\d{0,5})([hl])")
_REPORTING = (1004, 2031, 2048)  # A terminal answers when these are switched on, so only their last state counts.


def for_showing(output: bytes) -> bytes:
    """Without queries, bells, notifications and writes to the clipboard."""
    modes, end = TerminalModes(), unfinished_from(output)
    modes.feed(output)
    reporting = b"".join(switch(each, True) for each in _REPORTING if each in modes.private)
    return _SEQUENCE.sub(_kept, output[:end]) + reporting + output[end:]


def _kept(found: re.Match[bytes]) -> bytes:
    if private := _PRIVATE_MODES.fullmatch(found[0]):
        numbers = map(int, filter(None, private[1].split(b";")))
        return b"".join(switch(each, private[2] == b"h") for each in numbers if each not in _REPORTING)
    return found[0] if _DRAWS.fullmatch(found[0]) else b""
