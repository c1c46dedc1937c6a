"""`stockade server`, `halt` and `resume`."""

import os
import time

from stockade.cli.output import print_json, print_rows, say
from stockade.cli.parsing import Arguments, Commands, command, group
from stockade.client import local_server
from stockade.client.api import Api, ServerNotRunning, path
from stockade.model import limits
from stockade.model.errors import Conflict, Unavailable


def register(parent: Commands) -> None:
    command(parent, "halt", halt, "cut every sandbox off the network, and kill nothing")
    command(parent, "resume", resume, "end a halt")
    commands = group(parent, "server", "the server, which any command starts when it is needed")
    command(commands, "run", run, "run the server in the foreground")
    command(commands, "stop", stop, "stop it; sandboxes keep running, with no egress until it is back")
    command(commands, "status", status, "show whether it runs; exits with 1 if not", json=True)


def halt(api: Api, _: Arguments) -> None:
    api.call("POST", path("halt"))
    say("halted: no sandbox has any traffic until `stockade resume`")


def resume(api: Api, _: Arguments) -> None:
    api.call("POST", path("resume"))


def run(api: Api, _: Arguments) -> None:
    if local_server.is_locked(api.home):
        raise Conflict(f"a server already runs for {api.home}; `stockade server stop` stops it")
    environment = local_server.environment()
    os.chdir("/")
    os.execve(local_server.COMMAND[0], local_server.COMMAND, environment)


def stop(api: Api, _: Arguments) -> None:
    api.warn = lambda _: None  # About variables that differ: stopping is the cure.
    try:
        pid = api.call("POST", path("server", "stop"), start=False)["pid"]
    except ServerNotRunning:
        return say("no server runs")
    deadline = time.monotonic() + limits.SERVER_START_SECONDS
    while not api.is_remote and local_server.lock_holder(api.home) in (pid, 0):
        if time.monotonic() > deadline:
            raise Unavailable(f"the server has not stopped yet; if it stays, run: kill -9 {pid}")
        time.sleep(0.02)


def status(api: Api, arguments: Arguments) -> int:
    try:
        found = api.call("GET", path("server"), start=False)
    except ServerNotRunning:
        if not arguments.json:
            raise
        print_json({"pid": None})
        return 1
    if arguments.json:
        print_json(found)
    else:
        found["halted"] = found.pop("halted_since") or "no"
        for export in found.pop("exports", ()):
            notes = f"{export['waiting']} records waiting", export["rejected"] and f"{export['rejected']} rejected"
            found[f"export to {export['destination']}"] = "; ".join(filter(None, (*notes, export["problem"])))
        print_rows((name, value) for name, value in found.items() if value is not None)
    return 0
