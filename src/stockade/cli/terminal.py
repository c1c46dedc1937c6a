"""The user's terminal while a command in a sandbox has it: its screen, its keys, and putting it right again."""

import contextlib
import os
import select
import signal
import termios
import threading
import time
import tty
from collections.abc import Callable

from stockade.cli import keys
from stockade.cli.output import say, write_all
from stockade.client.execution import Execution
from stockade.model import limits
from stockade.text.terminal_modes import ESC, TerminalModes

_REST_OF_KEY_SECONDS = 0.02
_CONTINUE_PAUSES = (0.15, 0.5, 1.5, 4.0)  # A busy program takes a while to reach the point where it waits.
_LONG_PAUSE = 1.5


class Terminal:
    """Raw inside its `with` block. Only `pass_keys` may run in another thread."""

    def __init__(self) -> None:
        self._modes, self._has_styles = TerminalModes(), False
        self._untold: dict[str, str] = {}  # By kind: the latest, while the output is in the middle of a sequence.
        self._told_at: dict[str, float] = {}
        self._continuing: threading.Thread | None = None
        self._suspended, self._shown = threading.Event(), 0

    def __enter__(self) -> "Terminal":
        self._before = termios.tcgetattr(0)
        tty.setraw(0, termios.TCSADRAIN)
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):  # It may have hung up.
            self._take_modes_back()
        with contextlib.suppress(termios.error):
            termios.tcsetattr(0, termios.TCSADRAIN, self._before)

    @staticmethod
    def size() -> tuple[int, int]:
        try:
            columns, rows = os.get_terminal_size(1)
        except OSError:
            columns = rows = 0
        return rows or 24, columns or 80

    def show(self, output: bytes) -> None:
        self._modes.feed(output)
        self._shown += len(output)
        self._has_styles = self._has_styles or ESC in output
        write_all(1, output)
        self._tell_if_safe()

    def show_again(self, output: bytes, heading: str) -> None:
        """From the top of an empty screen. What was there scrolls into the terminal's history."""
        from stockade.cli.replay import for_showing

        self._take_modes_back()
        write_all(1, b"\r" + b"\n" * self.size()[0] + b"\x1b[H\x1b[J")
        self._say(heading)
        self.show(for_showing(output))

    def leave_program(self) -> None:
        """For one that goes on: its cursor may be anywhere in what it has drawn."""
        was_alternate = self._modes.is_alternate
        self._take_modes_back()
        write_all(1, b"" if was_alternate else b"\r\n\x1b[J")

    def tell(self, kind: str, message: str, *, may_print: bool = False) -> None:
        """As a notification, or with `may_print` as a line where that does no harm."""
        if may_print and self._modes.is_plain and not self._modes.unfinished:
            return self._say(message)
        if kind not in self._told_at or time.monotonic() - self._told_at[kind] >= limits.NOTIFICATION_SECONDS / 2:
            self._untold[kind], self._told_at[kind] = message, time.monotonic()
            self._tell_if_safe()

    def _tell_if_safe(self) -> None:
        while self._untold and not self._modes.unfinished:
            from stockade.cli.notifications import notify

            write_all(1, notify(self._untold.popitem()[1]))

    def _say(self, message: str) -> None:
        say(message)
        if os.isatty(2):
            write_all(2, b"\r")

    def _take_modes_back(self) -> None:
        write_all(1, self._modes.taking_back() + (b"\x1b[m" if self._has_styles else b""))
        self._modes, self._has_styles = TerminalModes(), False

    def pass_keys(self, execution: Execution, detach: Callable[[], None] | None) -> None:
        """Until the terminal closes or the command ends. Without `detach`, that key is the program's too."""
        reader = keys.Keys()
        with contextlib.suppress(OSError):
            while execution.drain() and (data := _read_keys()):
                found = reader.find(data)
                if detach is not None and keys.DETACH in found:
                    execution.write(data[: found[keys.DETACH]])
                    break
                execution.write(data)
                if keys.SUSPEND in found:
                    self._continue_soon(execution)
            else:
                if not execution.drain():  # It has ended.
                    return
        (detach or execution.close_stdin)()

    def _continue_soon(self, execution: Execution) -> None:
        """A program that suspends itself waits for its shell's SIGCONT, and the command has no shell above it. The
        signal goes to the command's own process group, so the jobs of a shell inside stay stopped."""

        def keep_continuing() -> None:
            while self._suspended.wait():
                self._suspended.clear()
                self._continue(execution)

        self._suspended.set()
        if self._continuing is None:
            self._continuing = threading.Thread(target=keep_continuing, daemon=True)
            self._continuing.start()

    def _continue(self, execution: Execution) -> None:
        """Once it has handed the terminal back, or has had the time to. Not again after it has taken it, since
        programs draw themselves anew at each SIGCONT, wherever the cursor is."""
        shown_before = None
        for pause in _CONTINUE_PAUSES:
            if self._suspended.wait(pause):  # Pressed again.
                return execution.signal(signal.SIGCONT)
            if not self._modes.is_plain and shown_before not in (None, self._shown):
                return
            if self._modes.is_plain or pause >= _LONG_PAUSE:
                shown_before = self._shown
                execution.signal(signal.SIGCONT)


def has_hung_up() -> bool:
    return not os.isatty(0)


def _read_keys() -> bytes:
    select.select([0], [], [])  # Our caller may have left it non-blocking.
    data = os.read(0, limits.STREAM_CHUNK)
    while keys.may_continue(data) and select.select([0], [], [], _REST_OF_KEY_SECONDS)[0]:
        if not (more := os.read(0, limits.STREAM_CHUNK)):
            break
        data += more
    return data
