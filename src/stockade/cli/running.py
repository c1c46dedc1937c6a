"""`stockade run`, `exec` and `sandbox create`. Their options come from the table in `model/options.py`."""

from __future__ import annotations

import contextlib
import os
from typing import TYPE_CHECKING, Any

from stockade.cli.attach import Detached, Lasting, attach, has_terminal
from stockade.cli.output import OWN_FAILURE, Progress, say
from stockade.client import creation, options
from stockade.client.api import Api, ServerNotRunning, path
from stockade.client.connection import ServerFrozen
from stockade.client.host_side import HostSide
from stockade.client.lease import Lease
from stockade.client.waiting import finish
from stockade.model.errors import InvalidInput, NotFound
from stockade.model.options import OPTIONS, RUN_OPTIONS, Option, names_shaped
from stockade.model.quantities import parse_duration

if TYPE_CHECKING:  # A plain line needs no argparse.
    from stockade.cli.parsing import Arguments, Commands, Parser

OF_RUN = (*RUN_OPTIONS.values(), *OPTIONS.values())
OF_EXEC = (OPTIONS["env"], OPTIONS["workdir"], RUN_OPTIONS["timeout"])


def register(commands: Commands) -> None:
    from stockade.cli.parsing import command, names_of

    parser = command(commands, "run", run, "create a sandbox and run a command in it (default: a shell)")
    parser.set_defaults(failure=OWN_FAILURE)
    add_options(parser, *OF_RUN)

    parser = command(commands, "exec", execute, "run a command in a sandbox")
    parser.set_defaults(failure=OWN_FAILURE)
    add_options(parser, *OF_EXEC)
    names_of(parser, "sandboxes")
    add_options(parser, OPTIONS["command"])


def sandbox_options(parser: Parser) -> None:
    add_options(parser, *OPTIONS.values())


def changeable_options(parser: Parser) -> None:
    add_options(parser, *(option for option in OPTIONS.values() if option.changeable))


def add_options(parser: Parser, *added: Option) -> None:
    import argparse

    from stockade.cli.parsing import repeated

    for option in added:
        if option.name == "command":
            parser.add_argument("command", nargs=argparse.REMAINDER, metavar=option.metavar).required = False
        elif option.shape == "switch":  # None when absent, so that a profile decides.
            parser.add_argument(*option.flags, dest=option.name, action="store_true", default=None, help=option.help)
        elif option.shape == "value":
            parser.add_argument(*option.flags, dest=option.name, metavar=option.metavar, help=option.help)
        else:
            repeated(parser, " ".join(option.flags), option.name, option.metavar or "", option.help)


def run(api: Api, arguments: Arguments) -> int:
    timeout, request = seconds(arguments.timeout), _request(api, arguments)
    from_profile = request.pop("rm", False)
    return launch(api, request, timeout, remove=arguments.rm or from_profile)


def launch(api: Api, request: dict[str, Any], timeout: float | None, *, remove: bool, lasting: bool = False) -> int:
    """Creates a sandbox and runs its command. On a terminal, that goes on without us if the sandbox is to stay, or
    if it is `lasting`. Then the server sees to `remove`."""
    goes_on = (lasting or not remove) and has_terminal()
    main = {"command": request.pop("command"), "main": True, "timeout": timeout}
    with contextlib.ExitStack() as stack, contextlib.ExitStack() as unless_detached:
        if remove:
            lease = Lease(api, patient=False)  # For when we are killed.
            finish(lease.take())
            stack.callback(lease.release)
            request["lease"] = lease.request
        sandbox, host_side = finish(creation.create(api, {**request, "background": False}, outlives_us=goes_on))
        if remove:
            unless_detached.push(lambda _, error, __: delete_after_command(api, sandbox["id"], host_side, error))
        for port in sandbox["ports"]:
            say(f"port {port['port']} is at {port['url']}")
        try:
            return attach(api, sandbox["id"], main, host_side, Lasting(sandbox["name"], lasting) if goes_on else None)
        except Detached as detached:
            unless_detached.pop_all()
            return detached.status


def create(api: Api, arguments: Arguments) -> None:
    request = _request(api, arguments)
    request.pop("rm", None)
    print(finish(creation.create(api, request))[0]["name"])


def execute(api: Api, arguments: Arguments) -> int:
    if not arguments.command:
        arguments.parser.error("name a command after --")
    request = {"command": arguments.command, "env": _pairs(arguments.env, "-e"), "workdir": arguments.workdir}
    request["timeout"] = seconds(arguments.timeout)
    for warning in options.warnings_about_env(request["env"]):
        api.warn(warning)
    return attach(api, arguments.name, request, finish(HostSide.named(api, arguments.name)))


def given_options(arguments: Arguments) -> dict[str, Any]:
    """What `sandbox_options` has parsed, as the SDK takes it."""
    given = {name: getattr(arguments, name) for name in OPTIONS}
    for name in names_shaped("mapping"):
        if name == "secrets":
            given[name] = {each: options.secret_from_environment(each, arguments.workspace) for each in given[name]}
        else:
            given[name] = _pairs(given[name], OPTIONS[name].flags[0])
    return {**given, "command": arguments.command or None}


def _request(api: Api, arguments: Arguments) -> dict[str, Any]:
    request = options.creation_request(given := given_options(arguments))
    for warning in options.warnings_about_env(given["env"]):
        api.warn(warning)
    with Progress() as progress:
        finish(creation.fetch_image(api, request, progress))
    return request


def delete_after_command(
    api: Api, sandbox_id: str, host_side: HostSide | None, error: BaseException | None = None
) -> None:
    if isinstance(error, ServerFrozen):  # It deletes the sandbox when it is back, since the lease has ended.
        return
    with contextlib.suppress(NotFound, ServerNotRunning):  # The next server would delete it at once.
        if host_side is None:
            api.call("DELETE", path("sandboxes", sandbox_id), start=False, wait=False)
        elif line := finish(host_side.end(api.waiter, "delete")):
            say(line)


def _pairs(texts: list[str], option: str) -> dict[str, str]:
    if not all("=" in each[1:] for each in texts):
        bare = next(each for each in texts if "=" not in each[1:])
        raise InvalidInput(f"{option} needs NAME=VALUE{_about_bare_variable(bare) if option == '-e' else ''}")
    return dict(each.split("=", 1) for each in texts)


def _about_bare_variable(word: str) -> str:
    """The word is shown only if a variable has that name: otherwise it may be the secret itself."""
    if word in os.environ and options.looks_secret(word, os.environ[word]):
        return f"; ${word} looks like a secret, so keep it outside with --secret {word}@HOST"
    return ' (nothing is inherited: to pass a variable on, write -e NAME="$NAME", or --secret NAME@HOST for a key)'


def seconds(text: str | None) -> float | None:
    if text is not None and not parse_duration(text, "--timeout"):
        raise InvalidInput("--timeout cannot be zero; leave it out for no limit")
    return None if text is None else parse_duration(text, "--timeout")
