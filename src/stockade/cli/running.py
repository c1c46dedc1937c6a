"""`run`, `create` and `exec`."""

import argparse
import contextlib
from typing import Any

from stockade.cli.attach import attach
from stockade.cli.output import Progress, say
from stockade.cli.parsing import OWN_FAILURE, Arguments, Commands, Parser, command, names_of, repeated
from stockade.client import creation, options
from stockade.client.api import Api, ServerNotRunning, path
from stockade.client.connection import ServerFrozen
from stockade.client.lease import Lease
from stockade.client.waiting import finish
from stockade.model.errors import InvalidInput, NotFound
from stockade.model.quantities import parse_duration


def register(commands: Commands) -> None:
    parser = command(commands, "run", run, "create a sandbox and run a command in it (default: a shell)")
    parser.set_defaults(failure=OWN_FAILURE)
    parser.add_argument("--rm", action="store_true", default=None, help="delete the sandbox when the command ends")
    _timeout(parser)
    sandbox_options(parser)

    parser = command(commands, "exec", execute, "run a command in a sandbox")
    parser.set_defaults(failure=OWN_FAILURE)
    _environment(parser)
    _timeout(parser)
    names_of(parser, "sandboxes")
    _command(parser)


def sandbox_options(parser: Parser) -> None:
    parser.add_argument("--name", help="default: generated")
    parser.add_argument(
        "--image",
        metavar="REF",
        help="a registry reference, oci:DIR:TAG, oci-archive:FILE or docker-archive:FILE; default: host",
    )
    changeable_options(parser)
    repeated(
        parser,
        "--secret",
        "secrets",
        "VAR@PATTERN",
        "keep $VAR outside, and add it to requests for these hosts",
    )
    _environment(parser)
    parser.add_argument("--workspace", metavar="DIR", help="a host folder to work in, at /workspace")
    repeated(parser, "--read-only", "read_only", "GLOB", "paths in the workspace that the agent cannot change")
    repeated(parser, "--hide", "hide", "GLOB", "paths in the workspace that look empty to the agent")
    parser.add_argument(
        "--writable-git", action="store_true", default=None, help="let the agent change git's hooks and config"
    )
    repeated(parser, "--mount", "mounts", "DIR", "a host folder, read-only, at its own path")
    repeated(parser, "--writable", "writable", "PATH", "a throw-away, writable copy of a folder of the image")
    repeated(parser, "--volume", "volumes", "NAME:/PATH", "a folder that outlives the sandbox")
    repeated(parser, "--port", "ports", "PORT", "expose an HTTP port, behind a token")
    repeated(parser, "--label", "labels", "K=V", "a label to filter by")
    parser.add_argument("--profile", metavar="FILE", help="YAML that holds these options and a command")
    parser.add_argument("--cpu", metavar="N", help="such as 500m or 2; default: 2")
    parser.add_argument("--memory", metavar="SIZE", help="such as 512Mi; default: 4Gi")
    parser.add_argument("--pids", metavar="N", help="processes and threads; default: 1024")
    parser.add_argument("--disk", metavar="SIZE", help="default: 10Gi")
    parser.add_argument("--runtime", metavar="NAME", help="runc (default), or gvisor for a kernel of its own")
    _command(parser)


def changeable_options(parser: Parser) -> None:
    parser.add_argument("--policy", metavar="FILE|NAME", help="the rules for its calls; without any, all are denied")
    repeated(parser, "--allow", "allow", "PATTERN", "allow a host, after the policy's own rules")
    parser.add_argument("--auto-stop", metavar="DURATION", help="idle time until it stops, or `off`")
    parser.add_argument("--auto-delete", metavar="DURATION", help="stopped time until it is deleted, or `off`")


def _environment(parser: Parser) -> None:
    repeated(parser, "-e --env", "env", "K=V", "set a variable")
    parser.add_argument("-w", "--workdir", metavar="DIR", help="the working folder")


def _timeout(parser: Parser) -> None:
    parser.add_argument(
        "--timeout", metavar="DURATION", help="then kill the command and all it started, and exit with 124"
    )


def _command(parser: Parser) -> None:
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND").required = False


def run(api: Api, arguments: Arguments) -> int:
    timeout, request = _seconds(arguments.timeout), _request(api, arguments)
    from_profile = request.pop("rm", False)
    main = {"command": request.pop("command"), "main": True, "timeout": timeout}
    with contextlib.ExitStack() as stack:
        if remove := arguments.rm or from_profile:
            lease = Lease(api, patient=False)  # For when we are killed.
            finish(lease.take())
            stack.callback(lease.release)
            request["lease"] = lease.request
        sandbox = finish(creation.create(api, {**request, "background": False}))
        if remove:
            stack.push(lambda _, error, __: _remove(api, sandbox["id"], error))
        for port in sandbox["ports"]:
            say(f"port {port['port']} is at {port['url']}")
        return attach(api, sandbox["id"], main)


def create(api: Api, arguments: Arguments) -> None:
    request = _request(api, arguments)
    request.pop("rm", None)
    print(finish(creation.create(api, request))["name"])


def execute(api: Api, arguments: Arguments) -> int:
    if not arguments.command:
        arguments.parser.error("name a command after --")
    request = {"command": arguments.command, "env": _pairs(arguments.env, "-e"), "workdir": arguments.workdir}
    return attach(api, arguments.name, {**request, "timeout": _seconds(arguments.timeout)})


def given_options(arguments: Arguments) -> dict[str, Any]:
    """What `sandbox_options` has parsed, as the SDK takes it."""
    given = {name: getattr(arguments, name) for name in options.Options.__annotations__}
    given["secrets"] = {each: options.secret_from_environment(each) for each in arguments.secrets}
    given |= {"env": _pairs(arguments.env, "-e"), "labels": _pairs(arguments.labels, "--label")}
    return {**given, "command": arguments.command or None}


def _request(api: Api, arguments: Arguments) -> dict[str, Any]:
    request = options.creation_request(given_options(arguments))
    with Progress() as progress:
        finish(creation.fetch_image(api, request, progress))
    return request


def _remove(api: Api, sandbox_id: str, error: BaseException | None) -> None:
    if isinstance(error, ServerFrozen):  # It deletes the sandbox when it is back, since the lease has ended.
        return
    with contextlib.suppress(NotFound, ServerNotRunning):  # The next server would delete it at once.
        api.call("DELETE", path("sandboxes", sandbox_id), start=False)


def _pairs(texts: list[str], option: str) -> dict[str, str]:
    if not all("=" in each[1:] for each in texts):
        hint = ' (nothing is inherited: to pass a variable on, write -e NAME="$NAME")' if option == "-e" else ""
        raise InvalidInput(f"{option} needs NAME=VALUE{hint}")
    return dict(each.split("=", 1) for each in texts)


def _seconds(text: str | None) -> float | None:
    if text is not None and not parse_duration(text, "--timeout"):
        raise InvalidInput("--timeout cannot be zero; leave it out for no limit")
    return None if text is None else parse_duration(text, "--timeout")
