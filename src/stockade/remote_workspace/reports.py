"""Tells the server, for its audit trail, what the host side has done. What cannot be told now waits in the run."""

import contextlib
import fcntl
from collections.abc import Sequence

from stockade.client.api import Api, path
from stockade.model import limits
from stockade.model.errors import StockadeError
from stockade.workspace.ledger import Event
from stockade.workspace.review import shown
from stockade.workspace.state.run import Run

_PATH_CHARACTERS = 100  # So that a whole report fits into a request.


def report(api: Api, run: Run, events: Sequence[Event]) -> None:
    fresh = [
        {
            "action": action,
            "paths": [shown(each)[:_PATH_CHARACTERS] for each in changed[: limits.REPORTED_PATHS]],
            "count": len(changed),
            "reason": reason and shown(reason)[: limits.RECORD_TEXT],
        }
        for action, changed, reason in events
    ]
    if not (fresh or run.fact("unreported")):
        return
    with open(f"{run.place}/reporting", "a") as lock, contextlib.suppress(StockadeError):
        fcntl.flock(lock, fcntl.LOCK_EX)
        run.note(unreported=(waiting := [*run.fact("unreported", []), *fresh][-limits.UNREPORTED_EVENTS :]))
        while waiting and (receipt := run.fact("receipt")):
            told = {"receipt": receipt, "events": waiting[: limits.REPORTED_EVENTS]}
            api.call("POST", path("workspace-reports"), told)
            run.note(unreported=(waiting := waiting[limits.REPORTED_EVENTS :]))
