"""A pseudo-terminal, from its master's side."""

import contextlib
import fcntl
import os
import select
import termios

_TIOCGPTPEER = 0x5441


def offer_end_of_file(master: int) -> None:
    """Type the end-of-file key, unless input is still unread.

    A terminal cannot be half closed, and the key ends only one read. It is also lost if it follows half a line, or if
    the reader then changes the terminal's mode, as a shell does. So the caller repeats this."""
    with contextlib.suppress(OSError, termios.error):
        if not _has_unread_input(master):
            os.write(master, _end_of_file_key(master))


def _end_of_file_key(master: int) -> bytes:
    key: bytes = termios.tcgetattr(master)[6][termios.VEOF]
    return key


def _has_unread_input(master: int) -> bool:
    try:
        peer = fcntl.ioctl(master, _TIOCGPTPEER, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK | os.O_CLOEXEC)
    except OSError:  # The command has made the terminal exclusive.
        return False
    try:
        poll = select.poll()
        poll.register(peer, select.POLLIN)
        return bool(poll.poll(0))
    finally:
        os.close(peer)
