"""Runs a session's rounds: soon after anything changes, and at once when someone waits for one."""

import select
import time
from collections.abc import Callable

from stockade.workspace.session import Session

_GATHER_SECONDS = 0.1  # From a change to its round, so that a save made of several steps crosses as one.
_LONGEST_PAUSE = 0.5  # Between rounds under a steady stream of changes.
_POLL_SECONDS = 0.7  # Where the kernel tells of no changes.


def run_until_readable(session: Session, descriptor: int, after_round: Callable[[], None]) -> None:
    """With nothing changing, it sleeps in the kernel."""
    pause, took = _GATHER_SECONDS, 0.0
    while True:
        if not session.is_dirty:
            patience = max(_POLL_SECONDS, 10 * took) if session.watcher.must_poll else None
            if descriptor in select.select([descriptor, *session.watcher.descriptors], [], [], patience)[0]:
                return
        if select.select([descriptor], [], [], pause)[0]:
            return
        began = time.monotonic()
        session.round(is_thorough=False)
        after_round()
        took = time.monotonic() - began
        pause = 5.0 if session.has_problem else min(_LONGEST_PAUSE, max(_GATHER_SECONDS, 2 * took))
