"""What the command looks for in a terminal's input, and what it writes there itself."""

import pytest

from stockade.cli import keys
from stockade.cli.notifications import notify
from stockade.cli.replay import for_showing

DETACHING = [b"\x1c", b"\x1b[92;5u", b"\x1b[92;5:1u", b"\x1b[92;133u", b"\x1b[1105::92;5u", b"\x1b[27;5;92~"]
OTHER_KEYS = [b"\\", b"\x1b[92u", b"\x1b[92;7u", b"\x1b[92;5:3u", b"\x1b[27;3;92~", b"\x1b[200~\x1c\x1b[201~"]
NOT_REPEATED = [b"\x1b[6n", b"\x1b[c", b"\x1b[>c", b"\x1b[?u", b"\x1b[>q", b"\x1b[?2026$p", b"\x1b[18t", b"\x1b[?4m"]
NOT_REPEATED += [b"\x1b]11;?\x07", b"\x1b]52;c;eA==\x1b\\", b"\x1bP+q544e\x1b\\", b"\x1b_Ga=q\x1b\\", b"\x1bZ", b"\x05"]
NOT_REPEATED += [b"\x07", b"\x1b]9;hi\x07", b"\x1b[?1004h\x1b[?1004l", b"\x1bPtmux;\x1b\x1b]11;?\x1b\x1b\\\x1b\\"]


@pytest.mark.parametrize("key", DETACHING)
def test_the_detach_key_is_found_in_each_encoding(key):
    assert keys.Keys().find(b"ab" + key) == {keys.DETACH: 2}
    assert all(keys.may_continue(key[:at]) for at in range(1, len(key)))


@pytest.mark.parametrize("key", OTHER_KEYS)
def test_other_keys_and_pasted_text_do_not_detach(key):
    assert keys.DETACH not in keys.Keys().find(key)


@pytest.mark.parametrize("key", [b"\x1a", b"\x1b[122;5u", b"\x1b[27;5;122~"])
def test_ctrl_z_is_found_in_each_encoding(key):
    assert keys.Keys().find(key) == {keys.SUSPEND: 0}


@pytest.mark.parametrize("sequence", NOT_REPEATED)
def test_a_replay_asks_the_terminal_nothing(sequence):
    assert for_showing(b"a" + sequence + b"b") == b"ab"


def test_a_replay_keeps_what_draws_and_the_modes():
    output = "\x1b[?1049h\x1b[>1u\x1b[>4;2m\x1b]0;title\x07\x1b[2;3H\x1b[38:5:1mé\x1b[K\r\n\x1b[?1004h\x1b[3".encode()
    assert for_showing(output) == output


@pytest.mark.parametrize(
    ("terminal", "expected"),
    [
        ("xterm-256color", b"\x1b]9;stockade: a?[2J???b\x07\x07"),
        ("xterm-kitty", b"\x1b]99;;stockade: a?[2J???b\x07\x07"),
        ("foot", b"\x1b]777;notify;stockade;a?[2J???b\x07\x07"),
        ("tmux-256color", b"\x1bPtmux;\x1b\x1b]9;stockade: a?[2J???b\x07\x1b\\\x07"),
        ("linux", b"\x07"),
    ],
)
def test_a_notification_suits_the_terminal_and_its_text_is_harmless(monkeypatch, terminal, expected):
    for name in ("TMUX", "KITTY_WINDOW_ID", "VTE_VERSION"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", terminal)
    assert notify("a\x1b[2J\x07\x9c;b") == expected
