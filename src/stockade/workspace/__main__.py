"""The host side as a process, which the server starts. Requests and answers are lines of JSON on its input and output.

The first request names the folder's state and its owner, and either a user's command, or a run to serve. A served
run then takes `sync` and `finish`, and sends `events` for the audit trail whenever it has any.
"""

import contextlib
import gc
import json
import os
import sys
from typing import Any

from stockade.model.errors import StockadeError
from stockade.workspace import commands, owner, serving
from stockade.workspace.release import release
from stockade.workspace.session import Session
from stockade.workspace.settings import Settings
from stockade.workspace.state.folder import FolderState


def main() -> None:
    gc.disable()  # Its listings are large, and have no cycles.
    os.umask(0o022)
    request = _receive()
    try:
        owner.become(request["uid"], request["gid"], [request["state"], *request["folders"]])
        state = FolderState(request["state"])
        if request["action"] == "serve":
            _serve(state, request["sandbox"], request["settings"])
        else:
            action, sandbox, chosen, patches = (request[each] for each in ("action", "sandbox", "paths", "patches"))
            _send(commands.carry_out(state, action, sandbox, chosen, patches, commands.Seen(**request.get("seen", {}))))
    except StockadeError as error:
        _send({"code": error.code, "message": str(error)})
    except OSError as error:
        _send({"code": "sandbox-failed", "message": f"cannot open the workspace or its state: {error.strerror}"})


def _serve(state: FolderState, run_id: str, settings: dict[str, Any]) -> None:
    with state.locked():
        run = state.run(run_id) if run_id in state.run_ids() else state.begin(run_id, Settings(**settings))
    run.claim(wait=True)
    with contextlib.closing(run), Session(state, run) as session:

        def send_events() -> None:
            if session.ledger.events:
                _send({"events": session.ledger.events, "more": True})
                session.ledger.events = []

        layout, warnings = session.open()
        send_events()
        _send({"layout": layout[:5], "warnings": warnings})
        gc.freeze()
        gc.enable()
        while True:
            serving.run_until_readable(session, sys.stdin.fileno(), send_events)
            request = _receive()
            session.finish() if request["action"] == "finish" else session.round(is_thorough=True)
            if request.get("release"):
                with state.locked():
                    release(state, run)
            send_events()
            _send(session.summary(request.get("since", sys.maxsize))._asdict())
            if request["action"] == "finish":
                return


def _receive() -> dict[str, Any]:
    """The server sends one at a time, so none waits in a buffer."""
    if not (line := sys.stdin.buffer.readline()):  # It has gone, and the next one takes the run over.
        sys.exit(0)
    request: dict[str, Any] = json.loads(line)
    return request


def _send(message: dict[str, Any]) -> None:
    try:
        print(json.dumps(message), flush=True)
    except BrokenPipeError:
        os._exit(0)


if __name__ == "__main__":
    main()
    os._exit(0)
