"""`stockade attach`: finds a command that has outlived its terminal, and returns to it or says how it ended."""

import os
from typing import Any

from stockade.cli.attach import Detached, Lasting, has_terminal, on_terminal, report
from stockade.cli.output import OWN_FAILURE, say
from stockade.cli.parsing import Arguments, Commands, command, names_of
from stockade.cli.running import delete_after_command
from stockade.client.api import Api, path
from stockade.client.execution import result_of
from stockade.client.host_side import HostSide
from stockade.client.waiting import finish
from stockade.model.errors import Conflict, InvalidInput, NotFound
from stockade.model.paths import lies_in

Listed = dict[str, Any]


def register(commands: Commands) -> None:
    summary = "return to a command that was left running (default: the one whose workspace is this folder)"
    parser = command(commands, "attach", reattach, summary)
    parser.set_defaults(failure=OWN_FAILURE)
    names_of(parser, "sandboxes", nargs="?")


def reattach(api: Api, arguments: Arguments) -> int:
    found = _of_this_folder(api) if arguments.name is None else _named(api, arguments.name)
    host_side = None if found["is_deleted"] else HostSide.of(api, found["id"])

    async def write_back() -> list[str]:
        line = host_side and (await host_side.sync(api.waiter, since=0))["line"]
        return [line] if line else []

    if found["outcome"] is not None:
        result = result_of(found["outcome"])
        say(f"the command in {found['name']} ended at {found['ended'][:19]}Z, with exit status {result.exit_code}")
        status = report(result, None, write_back)
    elif not has_terminal():
        raise InvalidInput(f"attach needs a terminal; `stockade sandbox logs {found['name']}` prints the output")
    else:
        if host_side is not None:
            finish(host_side.sync(api.waiter))
        try:
            status = on_terminal(api, found["id"], "attach", {}, write_back, Lasting(found["name"], True))
        except Detached as detached:
            return detached.status
    if found["remove"] and not found["is_deleted"]:
        delete_after_command(api, found["id"], host_side)
    return status


def _named(api: Api, name: str) -> Listed:
    if found := [each for each in api.call("GET", path("terminals")) if name in (each["name"], each["id"])]:
        return _likeliest(found)
    sandbox = api.call("GET", path("sandboxes", name))
    fix = f"`stockade exec {sandbox['name']} -- COMMAND` starts another"
    raise Conflict(f"no command in {sandbox['name']} was left on a terminal, or the server has restarted since; {fix}")


def _of_this_folder(api: Api) -> Listed:
    own, here = api.call("GET", path("terminals"), own=True), os.getcwd()
    found = [each for each in own if each["workspace"] and lies_in(here, os.path.realpath(each["workspace"]))]
    running = [each["name"] for each in found if each["outcome"] is None]
    if len(running) > 1:
        raise Conflict(f"several commands run on this folder; name one: {_choices(running)}")
    if found:
        return _likeliest(found)
    others = [each["name"] for each in own if each["outcome"] is None]
    fix = f"name one: {_choices(others)}" if others else "`stockade agent` or `stockade run` starts one"
    raise NotFound(f"no command was left running on this folder; {fix}")


def _likeliest(found: list[Listed]) -> Listed:
    """The one that runs, or else the last to end."""
    return max(found, key=lambda each: (each["ended"] is None, each["ended"] or ""))


def _choices(names: list[str]) -> str:
    return "".join(f"\n  stockade attach {each}" for each in names)
