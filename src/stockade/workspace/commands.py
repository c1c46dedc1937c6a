"""The user's commands on a folder's runs, as requests and answers in JSON's terms. The server passes them on for a
folder of its machine, and the client carries them out itself for a sandbox that is elsewhere."""

import contextlib
import os
import sqlite3
from typing import Any, NamedTuple

from stockade.model.errors import Conflict, NotFound, Unavailable
from stockade.model.text import printable, quoted
from stockade.workspace import undo
from stockade.workspace.host_access import HostAccess
from stockade.workspace.ledger import Event
from stockade.workspace.release import release
from stockade.workspace.review import Review
from stockade.workspace.session import Session
from stockade.workspace.state.folder import FolderState
from stockade.workspace.state.run import Run

Answer = dict[str, Any]


class Seen(NamedTuple):
    """What a caller has shown to its user. An act is refused if that is no longer so."""

    digests: list[str] | None = None  # For apply and discard: of the changes, from a diff.
    undone: bool | None = None  # For undo: from the log.
    is_remembered: bool = True  # For diff: whether a later apply with no digests goes by it.


def carry_out(
    state: FolderState,
    action: str,
    sandbox: str | None,
    chosen: list[str],
    patches: bool = True,
    seen: Seen | None = None,
) -> Answer:
    """`action` is diff, apply, discard, undo, log, catch-up or release. The answer's `events` are for the trail."""
    try:
        if action == "log":
            return {"runs": [_described(state, each) for each in state.run_ids()], "events": []}
        with contextlib.closing(find(state, sandbox)) as run:
            events = _catch_up(state, run, is_due=not run.fact("is_closed"))
            answer = (
                {}
                if action in ("catch-up", "release")
                else _on_run(state, run, action, chosen, patches, seen or Seen())
            )
            if answer.get("done"):
                events.append(Event(action, answer["done"]))
            events += _catch_up(state, run, is_due=bool(run.fact("approved")))
            if action == "release" or run.is_released:
                with state.locked():
                    release(state, run)
            return {"sandbox": run.settings.sandbox, "id": run.id, **answer, "events": events}
    except (OSError, sqlite3.Error) as error:
        cause = printable(str(getattr(error, "strerror", None) or error))
        raise Unavailable(f"the workspace cannot be read or written: {cause}; nothing is lost, so try again") from None


def find(state: FolderState, sandbox: str | None) -> Run:
    """By a sandbox's id or name. Of several, the latest."""
    for run_id in [sandbox] if sandbox in (known := state.run_ids()) else known:
        run = state.run(str(run_id))
        if sandbox in (None, run.id, run.settings.sandbox):
            return run
        run.close()
    which = "no sandbox has" if sandbox is None else f"no sandbox {quoted(sandbox)} has"
    raise NotFound(f"{which} worked on this folder lately; `stockade workspace log` shows those that have")


def _on_run(state: FolderState, run: Run, action: str, chosen: list[str], patches: bool, seen: Seen) -> Answer:
    if not os.path.lexists(folder := run.settings.folder):
        raise NotFound(f"{printable(folder)} has been moved or removed; put a folder back there, and try again")
    with HostAccess(state, run) as access:
        if action == "diff":
            return {"changes": Review(access).diff(chosen, patches, seen.is_remembered)}
        if action == "undo":
            if seen.undone not in (None, bool(run.fact("is_undone"))):
                raise Conflict("another undo came first, so nothing was done; look at the run again")
            result = undo.undo(access)
        else:
            review = Review(access, seen.digests)
            result = review.apply(chosen) if action == "apply" else review.discard(chosen)
        kept = [{"path": path, "reason": reason} for path, reason in result.kept.items()]
        return {"done": result.done, "kept": kept, "undone": bool(run.fact("is_undone"))}


def _catch_up(state: FolderState, run: Run, is_due: bool) -> list[Event]:
    """Does what a crash or a full disk has left undone, unless a live session will."""
    if not (is_due and os.path.isdir(run.copy) and run.fact("layout") and run.claim(wait=False)):
        return []
    with Session(state, run, watches=False) as session:
        session.open()
        session.finish()
        return session.ledger.events


def _described(state: FolderState, run_id: str) -> dict[str, object]:
    with contextlib.closing(state.run(run_id)) as run:
        return undo.describe(run)
