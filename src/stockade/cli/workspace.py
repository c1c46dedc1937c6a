"""`stockade workspace`: shows, applies and discards held changes, undoes a run, and lists the runs on a folder."""

import os
from collections.abc import Callable
from typing import Any

from stockade.cli.output import counted, print_json, print_rows, say
from stockade.cli.parsing import Arguments, Commands, Parser, command, group
from stockade.client.api import Api
from stockade.client.workspace import AsyncWorkspace, Workspace, WorkspaceResult
from stockade.model.errors import InvalidInput
from stockade.model.text import printable

_LISTED = 5  # Paths of one run, in the log.


def register(parent: Commands) -> None:
    commands = group(parent, "workspace", "what sandboxes have changed in the folder that you are in")
    _choice(command(commands, "diff", diff, "show what is held, as a patch, with each reason", json=True))
    _choice(command(commands, "apply", apply, "write held changes to the host"))
    _choice(command(commands, "discard", discard, "drop held changes"))
    _choice(command(commands, "undo", undo, "take back all that a sandbox did; a second undo takes that back"), False)
    command(commands, "log", log, "list the runs on this folder, with what each changed", json=True)


def _choice(parser: Parser, takes_paths: bool = True) -> None:
    parser.add_argument("--sandbox", metavar="NAME", help="default: this folder's latest")
    if takes_paths:
        parser.add_argument("paths", nargs="*", metavar="PATH", help="files or folders; default: all")


def diff(api: Api, arguments: Arguments) -> None:
    changes = _workspace(api, arguments).diff(*arguments.paths)
    if arguments.json:
        return print_json([{"path": each.path, "change": each.change, "reason": each.reason} for each in changes])
    for each in changes:
        print(printable(f"# {each.path}: {each.change}, and held because {each.reason}"))
        for line in each.patch.split("\n"):
            print("\t".join(map(printable, line.split("\t"))))
    if not changes:
        say(_nothing_held(api, arguments))


def apply(api: Api, arguments: Arguments) -> int:
    result = _workspace(api, arguments).apply(*arguments.paths)
    return _report(result, "applied", lambda: _nothing_held(api, arguments))


def discard(api: Api, arguments: Arguments) -> int:
    result = _workspace(api, arguments).discard(*arguments.paths)
    return _report(result, "discarded", lambda: _nothing_held(api, arguments))


def undo(api: Api, arguments: Arguments) -> int:
    def nothing() -> str:
        return "there is nothing to undo" + _earlier(api, arguments, lambda run: run["changed"] and not run["undone"])

    result = _workspace(api, arguments).undo()
    _report(result, "took back" if result.undone else "brought back", nothing)
    return 0


def log(api: Api, arguments: Arguments) -> None:
    runs = _workspace(api, arguments).log()
    if arguments.json:
        return print_json(runs)
    rows = [["SANDBOX", "STARTED", "HELD", "CHANGED"]]
    for run in runs:
        paths = ", ".join(each["path"] for each in run["changes"][:_LISTED])
        more = f" and {run['changed'] - _LISTED:,} more" if run["changed"] > _LISTED else ""
        rows.append(
            [run["sandbox"], f"{run['started'][:19]}Z", run["held"], "(undone) " * run["undone"] + paths + more]
        )
    print_rows(rows)


def _workspace(api: Api, arguments: Arguments) -> Workspace:
    try:
        here = os.getcwd()
    except FileNotFoundError:
        raise InvalidInput("the folder that you are in has been removed; go to the workspace's top") from None
    return Workspace(AsyncWorkspace(api, here, getattr(arguments, "sandbox", None)))


def _nothing_held(api: Api, arguments: Arguments) -> str:
    return "nothing is held" + _earlier(api, arguments, lambda run: run["held"])


def _earlier(api: Api, arguments: Arguments, has_some: Callable[[dict[str, Any]], object]) -> str:
    """Points to an earlier run, where the latest has nothing to act on."""
    runs = [] if arguments.sandbox else _workspace(api, arguments).log()[1:]
    name = next((run["sandbox"] for run in runs if has_some(run)), None)
    return f" for the latest sandbox; for an earlier one, add --sandbox {name}" if name else ""


def _report(result: WorkspaceResult, verb: str, if_nothing: Callable[[], str]) -> int:
    if result.done:
        more = f" and {len(result.done) - _LISTED:,} more" if len(result.done) > _LISTED else ""
        print(printable(f"{verb} {counted(len(result.done), 'change')}: {', '.join(result.done[:_LISTED])}{more}"))
    for path, reason in result.kept.items():
        say(f"{path} stays as it is: {reason}")
    if not (result.done or result.kept):
        say(if_nothing())
    return int(bool(result.kept))
