"""Tells a user of something while a program has their screen, in the way that their terminal understands."""

import contextlib
import os
import subprocess
import threading

from stockade.model import limits

_BELL = b"\x07"
_TMUX_MILLISECONDS = "8000"


def notify(message: str) -> bytes:
    """Returns what to write to the terminal. That draws nothing, and does not move the cursor."""
    text = "".join(each if " " <= each <= "~" and each != ";" else "?" for each in message)
    text = text[: limits.NOTIFICATION_CHARACTERS]
    if os.environ.get("TMUX"):
        threading.Thread(target=_show_in_tmux, args=(text,), daemon=True).start()
    terminal = os.environ.get("TERM", "")
    if terminal in ("linux", "dumb"):  # They would print the text.
        return _BELL
    if "kitty" in terminal or "KITTY_WINDOW_ID" in os.environ:
        sequence = f"\x1b]99;;stockade: {text}\x07"
    elif terminal.startswith(("foot", "rxvt")) or "VTE_VERSION" in os.environ:
        sequence = f"\x1b]777;notify;stockade;{text}\x07"
    else:
        sequence = f"\x1b]9;stockade: {text}\x07"
    if os.environ.get("TMUX") or terminal.startswith("tmux"):
        sequence = f"\x1bPtmux;\x1b{sequence}\x1b\\"
    return sequence.encode() + _BELL


def _show_in_tmux(text: str) -> None:
    """tmux expands the text as a format, in which `#(...)` runs a command, and then as a time."""
    literal = text.replace("#", "?").replace("%", "%%")
    argv = ["tmux", "display-message", "-d", _TMUX_MILLISECONDS, f"stockade: {literal}"]
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=limits.STOP_SECONDS)
