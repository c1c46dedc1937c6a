"""The process that `client/host_side.py` starts, with a socket as its input. Messages are lines of JSON.

`check` comes before a sandbox's creation. `attach` serves that sandbox, to this client and to any other that connects.
Every other action is one of the user's commands.
"""

import contextlib
import encodings.idna  # noqa: F401 - The folder's owner may be unable to read Python's files.
import fcntl
import os
import socket
import time
from pathlib import Path

from stockade.client import host_side
from stockade.client.api import Api, path
from stockade.client.waiting import finish
from stockade.client.websocket import QuickFraming
from stockade.install.home import home_folder
from stockade.model import limits
from stockade.model.errors import InvalidInput, NotFound, SandboxFailed, StockadeError
from stockade.model.paths import lies_in
from stockade.remote_workspace import reports, serving
from stockade.remote_workspace.attachment import Attachment
from stockade.remote_workspace.serving import Message
from stockade.text import globs
from stockade.workspace import commands, owner
from stockade.workspace.host_folders import HostFolders
from stockade.workspace.paths import chosen_in
from stockade.workspace.settings import Settings
from stockade.workspace.state.folder import FolderState
from stockade.workspace.state.places import Place, Places

_GLOBS = {"read_only": "--read-only", "hide": "--hide", "write_back": "--write-back", "reveal": "--reveal"}
_LOCK_SECONDS = 0.05


def main(client: socket.socket) -> None:
    os.umask(0o022)
    places = Places(host_side.state_folder(home_folder()))
    try:
        while (request := serving.receive(client)) is not None:
            if request["action"] == "check":
                serving.send(client, _checked(request["options"]))
                continue
            server, token, roots = request["login"]
            api = Api(lambda _: None, server, token, framing=QuickFraming, roots=roots)
            api.remote.load_roots()
            api.remote.headers()  # Both read files that the folder's owner may not be able to.
            if request["action"] == "attach":
                return _attach(api, places, client, request)
            return serving.send(client, _command(api, places, request))
    except StockadeError as error:
        serving.send(client, serving.failure(error))
    except OSError as error:
        cause = f"cannot open the workspace or its state in STOCKADE_HOME: {error.strerror}"
        serving.send(client, serving.failure(SandboxFailed(cause)))


def _checked(options: Message) -> Message:
    """The options as they hold for the folder's real path."""
    folders = HostFolders(Path(home_folder()))
    folders.lend(folder := folders.check(options["workspace"], "--workspace"))
    if (token := os.environ.get("STOCKADE_TOKEN_FILE")) and lies_in(os.path.realpath(token), folder):
        raise InvalidInput(f"--workspace {folder} holds STOCKADE_TOKEN_FILE; keep the token outside that folder")
    tops = [os.path.normpath(options["workspace"]), folder]
    return {"workspace": folder} | {
        name: [globs.within(tops, each, flag) for each in options.get(name, ())] for name, flag in _GLOBS.items()
    }


def _attach(api: Api, places: Places, client: socket.socket, request: Message) -> None:
    sandbox_id, options = request["id"], request.get("options")
    if (listener := _listen(api.home, sandbox_id)) is None:
        return serving.send(client, {"is_served": True})
    if options:
        about = api.call("GET", path("sandboxes", sandbox_id, "workspace"))
        places.prune()
        place = places.add(options["workspace"], sandbox_id, request["name"])
    elif (known := places.of_sandbox(sandbox_id)) is not None:
        place = known
    else:
        raise NotFound("the workspace's state has gone from STOCKADE_HOME; create another sandbox")
    state = _as_owner(place)
    with state.locked():
        run = state.begin(sandbox_id, _settings(request, about)) if options else commands.find(state, sandbox_id)
    run.claim(wait=True)
    if options:
        run.note(receipt=about["receipt"], server=api.remote.address)
    if run.is_released:
        raise NotFound(f"the sandbox {run.settings.sandbox} has been deleted")
    with contextlib.closing(run), Attachment(api, state, run) as attachment:
        warnings = attachment.session.open()[1]
        if options:
            attachment.round(is_thorough=True)
            if attachment.problem is not None:
                raise attachment.problem
        serving.send(client, {"warnings": warnings})
        with listener:
            serving.Clients(attachment, listener, client, bool(request.get("is_leased"))).serve()
        if not run.is_released:
            attachment.detach()


def _settings(request: Message, about: Message) -> Settings:
    """What is held, and what enters, is the client's own word and never the server's."""
    options = request["options"]
    return Settings(
        options["workspace"],
        request["name"],
        bool(options.get("review")),
        write_back=tuple(options["write_back"]),
        reveal=tuple(options["reveal"]),
        read_only=tuple(options["read_only"]),
        hidden=tuple(options["hide"]),
        writable_git=bool(options.get("writable_git")),
        bound=tuple(about["placeholders"].items()),
        lends=False,
        at_host_path=about["paths"][-1] == options["workspace"],
    )


def _listen(home: str, sandbox_id: str) -> socket.socket | None:
    """None if another process serves the sandbox. One that is about to end is waited for."""
    os.makedirs(folder := host_side.sockets_folder(home), 0o700, exist_ok=True)
    lock = os.open(f"{folder}/{sandbox_id}.lock", os.O_RDWR | os.O_CREAT, 0o600)  # Held until this process ends.
    while True:
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        if (other := host_side.connect(home, sandbox_id)) is not None:
            other.close()
            return None
        time.sleep(_LOCK_SECONDS)
    for name in os.listdir(folder):
        with contextlib.suppress(FileNotFoundError):
            is_old = os.lstat(f"{folder}/{name}").st_mtime < time.time() - limits.JOURNAL_SECONDS
            if name == sandbox_id or (is_old and not host_side.is_known(home, name.removesuffix(".lock"))):
                os.unlink(f"{folder}/{name}")
    listener = socket.socket(socket.AF_UNIX)
    with host_side.socket_address(home, sandbox_id) as address:
        listener.bind(address)
    listener.listen()
    return listener


def _command(api: Api, places: Places, request: Message) -> Message:
    """With the folder's sandboxes attached, so that it sees their latest, and they see its result."""
    action, place = request["action"], places.find(request["folder"], request["sandbox"])
    chosen, warnings = chosen_in(place.folder, request["folder"], request["paths"]), []
    sides = [host_side.HostSide(api, run_id) for each, run_id in places.unreleased() if each.path == place.path]

    def sync(**more: object) -> None:
        for side in sides:
            with contextlib.suppress(StockadeError):  # What the copy has can be dealt with all the same.
                if line := finish(side.ask_attached({"action": "sync", **more}))["line"]:
                    warnings.append(line)

    sync(also=chosen if action == "apply" else [])
    state = _as_owner(place)
    answer = commands.carry_out(state, action, request["sandbox"], chosen)
    events = answer.pop("events")
    if action not in ("diff", "log"):
        sync()
    if "id" in answer and answer["id"] in state.run_ids():
        with contextlib.closing(state.run(answer["id"])) as run:
            reports.report(api, run, events)
    return {"folder": place.folder, **answer, "warnings": list(dict.fromkeys(warnings))}


def _as_owner(place: Place) -> FolderState:
    try:
        owner.become(place.uid, place.gid, [place.state, place.folder])
    except PermissionError:
        raise SandboxFailed(f"root cannot become the folder's owner here; run this as user {place.uid}") from None
    return FolderState(place.state)


if __name__ == "__main__":
    if not os.fork():  # It may outlive its client, which then need not wait for it.
        main(socket.socket(fileno=os.dup(0)))
    os._exit(0)
