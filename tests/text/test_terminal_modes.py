"""Modes are followed through any output, however it is split, and can be set again and taken back."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stockade.model import limits
from stockade.server.sandboxes.output_history import OutputHistory
from stockade.text.terminal_modes import TerminalModes

CHANGES = {
    b"\x1b[?1049h": b"\x1b[?1049l",
    b"\x1b[?25l": b"\x1b[?25h",
    b"\x1b[?1002;1006h": b"\x1b[?1002l\x1b[?1006l",
    b"\x1b[?2004h": b"\x1b[?2004l",
    b"\x1b[>1u\x1b[>5u": b"\x1b[<2u",
    b"\x1b[=3u": b"\x1b[=0u",
    b"\x1b[>1u\x1b[?1049h\x1b[>7u": b"\x1b[<1u\x1b[?1049l\x1b[<1u",
    b"\x1b[>4;2m": b"\x1b[>4m",
    b"\x1b[5 q": b"\x1b[0 q",
    b"\x1b[2;20r": b"\x1b7\x1b[r\x1b8",
    b"\x1b=": b"\x1b>",
    b"\x1b(0": b"\x1b(B",
    b"\x1b]12;#ff0000\x07": b"\x1b]112\x07",
}
WHOLE = [b"\x1b[38;5;1m", b"\x1b]0;title\x07", b"\x1b]8;;x\x1b\\", b"\x1b(B", b"\x1bPq#0\x07!\x1b\\"]
WHOLE += [b"\x1bPtmux;\x1b\x1b]9;x\x07\x1b\\", "é".encode(), "€".encode(), "😀".encode()]
OUTPUT = st.lists(st.sampled_from([*CHANGES, *CHANGES.values(), *WHOLE, b"text", b"\x1bc"])).map(b"".join)


def after(*pieces):
    modes = TerminalModes()
    for piece in pieces:
        modes.feed(piece)
    return modes


@pytest.mark.parametrize(("change", "back"), CHANGES.items())
def test_a_mode_is_taken_back_only_if_the_program_has_not_done_so(change, back):
    assert (after(change).taking_back(), after(change).is_plain) == (back, False)
    assert (after(change, back).taking_back(), after(change, back).is_plain) == (b"", True)


@given(OUTPUT, st.integers(1, 9))
def test_the_state_is_the_same_in_pieces_and_in_a_terminal_that_was_set_up(output, size):
    whole, split = after(output), after(*(output[at : at + size] for at in range(0, len(output), size)))
    assert split.setting_up() == after(whole.setting_up()).setting_up() == whole.setting_up()
    assert after(output, whole.taking_back()).setting_up() == b""


@pytest.mark.parametrize("whole", WHOLE)
def test_the_middle_of_a_sequence_or_character_is_known(whole):
    modes, states = after(b"text"), []
    for byte in whole:
        modes.feed(bytes([byte]))
        states.append(bool(modes.unfinished))
    assert states == [True] * (len(whole) - 1) + [False]


def test_what_is_kept_is_bounded_whatever_is_printed():
    modes = after(
        b"".join(b"\x1b[?%dh\x1b[>%du" % (each, each) for each in range(5000)), b"\x1b]52;", *[b"x" * 999] * 9
    )
    assert len(modes.unfinished) == limits.SEQUENCE_BYTES
    assert len(modes.setting_up()) < 400


def test_the_history_keeps_the_modes_of_what_it_has_dropped_and_splits_no_sequence():
    history, tail = OutputHistory(), b"1mred" + b"." * (limits.REPLAY_BYTES - 5)
    history.add(b"\x1b[?2004hgone\x1b[3")
    history.add(tail)
    assert history.replay() == b"\x1b[?2004h\x1b[3" + tail
