"""`stockade server`, `halt` and `resume`: the commands that act on the install as a whole."""

import os
import time

from stockade.cli.output import counted, print_json, print_rows, say
from stockade.cli.parsing import Arguments, Commands, command, group
from stockade.client import frozen_server, local_files, local_server
from stockade.client.api import Api, ServerNotRunning, path
from stockade.client.connection import ServerFrozen
from stockade.concurrency.threads import start_thread
from stockade.model import limits
from stockade.model.errors import Conflict, InvalidInput, Unavailable


def register(parent: Commands) -> None:
    command(parent, "halt", halt, "cut every sandbox off the network, and kill nothing")
    command(parent, "resume", resume, "end a halt")
    commands = group(parent, "server", "the server, which any command starts when it is needed")
    command(commands, "run", run, "run the server in the foreground")
    parser = command(commands, "stop", stop, "stop it; sandboxes keep running, with no egress until it is back")
    parser.add_argument(
        "--force", action="store_true", help="cut off running commands and copies, and kill a server that is frozen"
    )
    command(commands, "status", status, "show whether it runs; exits with 1 if not", json=True)
    parser = command(commands, "rotate-key", rotate_key, "replace the master key, while everything runs", json=True)
    parser.add_argument("--key-file", metavar="FILE", help="on a cluster, the key that you gave as `next-key`")
    parser = command(commands, "backup", backup, "write this machine's state and its key to a file", json=True)
    parser.add_argument("file", metavar="FILE", help="a new file, outside STOCKADE_HOME")
    parser = command(commands, "restore", restore, "put a backup into an empty STOCKADE_HOME")
    parser.add_argument("file", metavar="FILE", help="what `server backup` wrote")


def halt(api: Api, _: Arguments) -> None:
    seconds = limits.HALT_REMOTE_SECONDS if api.is_remote else limits.HALT_LOCAL_SECONDS
    try:
        start_thread(lambda: api.call("POST", path("halt"))).result(seconds)  # Whatever holds the call up.
    except (TimeoutError, ServerFrozen):
        if api.is_remote:
            raise Unavailable(
                "the server did not confirm the halt, so traffic may still flow; run `stockade halt` on its machine, "
                "or on Kubernetes scale the gateways to zero"
            ) from None
        _halt_without_server(api.home)
    say("halted: no sandbox has any traffic until `stockade resume`")


def _halt_without_server(folder: str) -> None:
    """The request comes first, so that a server that wakes up cannot replace a worker with one that is not halted."""
    try:
        frozen_server.request_halt(folder)
        unsaved = None
    except OSError as error:
        unsaved = f"the halt could not be written to {folder} ({error.strerror})"
    if not frozen_server.kill_workers(folder):
        later = unsaved or "it halts as soon as it wakes up or is restarted"
        raise Unavailable(
            f"the server does not answer, and its workers could not be found or ended, so traffic may still flow; "
            f"{later}; to cut the traffic now, run `stockade server stop --force`"
        )
    say("the server does not answer, so its workers, which carry all traffic, were killed; no sandbox's process was")
    if unsaved:
        raise Unavailable(f"{unsaved}, so traffic may come back with the server; run `stockade server stop --force`")


def resume(api: Api, _: Arguments) -> None:
    api.call("POST", path("resume"))


def run(api: Api, _: Arguments) -> None:
    if local_server.is_locked(api.home):
        raise Conflict(f"a server already runs for {api.home}; `stockade server stop` stops it")
    environment = local_server.environment()
    os.chdir("/")
    os.execve(local_server.COMMAND[0], local_server.COMMAND, environment)


def stop(api: Api, arguments: Arguments) -> None:
    api.warn = lambda _: None  # About a version or variables that differ: stopping is the cure.
    try:
        stopping = api.call("POST", path("server", "stop"), start=False, force=arguments.force)
    except ServerNotRunning:
        return say("no server runs")
    except ServerFrozen:
        if api.is_remote or not arguments.force:
            raise
        if not frozen_server.kill_server(api.home):
            raise Unavailable("the server does not answer, and could not be killed; a disk may be hanging") from None
        return say("the server did not answer, and was killed; sandboxes run on, with no egress until the next one")
    if cut := stopping.get("commands"):
        say(f"cut off {counted(cut, 'running command')}")
    pid = stopping["pid"]
    deadline = time.monotonic() + limits.SERVER_START_SECONDS
    while not api.is_remote and local_server.lock_holder(api.home) in (pid, 0):
        if time.monotonic() > deadline:
            raise Unavailable(f"the server has not stopped yet; if it stays, run: kill -9 {pid}")
        time.sleep(0.02)


def rotate_key(api: Api, arguments: Arguments) -> None:
    import hashlib  # It would slow the start of every `halt`.

    key = None if arguments.key_file is None else local_files.read_text(arguments.key_file, "key").strip()
    digest = None if key is None else hashlib.sha256(key.encode()).hexdigest()
    rotated = api.call("POST", path("server", "rotate-key"), {"sha256": digest})
    if arguments.json:
        return print_json(rotated)
    say("the key is replaced, and every secret is sealed anew; earlier backups still open with the old key")
    say(f"exports are now checked with {rotated['public_key']}")
    if rotated["remaining_step"]:
        say(f"now {rotated['remaining_step']}")


def backup(api: Api, arguments: Arguments) -> int:
    if arguments.file in ("", "-"):
        raise InvalidInput("a backup goes to a file; name one")
    if not (api.is_remote or os.path.exists(f"{api.home}/stockade.db")):
        raise InvalidInput(f"{api.home} holds no install; check STOCKADE_HOME, and who runs this command")
    made = api.call("POST", path("server", "backup"), {"file": os.path.abspath(arguments.file)})
    if arguments.json:
        print_json(made)
    else:
        files = ", ".join(counted(made[f"{each}s"], each) for each in ("volume", "snapshot", "image"))
        kept = "the key, credentials, policies, tokens, sandboxes' settings, the audit trail"
        say(f"{arguments.file} holds {kept}, {files}")
        say("keep it secret: whoever has it can read every credential")
    for each in made["incomplete"]:
        say(f"it lacks the paths of about 4,000 bytes or more in {each}; have those removed or shortened")
    for each in made["left_out"]:
        say(f"it lacks {each}, since a sandbox that uses it did not pause; stop that one, and take another backup")
    return 1 if made["incomplete"] or made["left_out"] else 0


def restore(api: Api, arguments: Arguments) -> None:
    if api.is_remote:
        raise InvalidInput("a restore fills STOCKADE_HOME on this machine; unset STOCKADE_SERVER")
    python = local_server.COMMAND[0]
    os.execve(python, [python, "-P", "-m", "stockade.server.backup", arguments.file], local_server.environment())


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
        found |= {f"{name} certificate": f"until {end}" for name, end in found.pop("certificates", {}).items()}
        found["key rotated"] = found.pop("key_rotated", None)
        warnings = [("warning", each) for each in found.pop("warnings", ())]
        print_rows([*((name, value) for name, value in found.items() if value is not None), *warnings])
    return 0
