"""The `stockade` command. Only the module of the command that was asked for is imported."""

from __future__ import annotations

import gc
import os
import signal
import sys
from importlib import import_module

from stockade.model.errors import CommandNotExecutable, CommandNotFound, StockadeError
from stockade.model.version import version

TYPE_CHECKING = False  # The rest is imported once `main` has seen to the garbage collector.
if TYPE_CHECKING:
    import argparse
    from types import SimpleNamespace

    from stockade.cli.parsing import Parser

_MODULES = {
    "agent": "agent",
    "allow": "allow",
    "run": "running",
    "exec": "running",
    "attach": "reattach",
    "sandbox": "sandboxes",
    "workspace": "workspace",
    "policy": "policies",
    "credential": "credentials",
    "approval": "approvals",
    "exception": "exceptions",
    "tunnel": "tunnels",
    "snapshot": "snapshots",
    "volume": "storage",
    "image": "storage",
    "audit": "audit",
    "halt": "server",
    "resume": "server",
    "server": "server",
    "token": "tokens",
    "login": "login",
    "logout": "login",
    "verify": "verify",
    "console": "console",
    "mcp": "mcp",
    "completion": "completion",
}
_AS_IN_A_SHELL = {CommandNotExecutable: 126, CommandNotFound: 127}
_OF_A_SANDBOX = {each: each for each in ("cp", "logs", "create", "start", "stop")} | {"ps": "list", "rm": "delete"}
_DOCKER_HABITS = {
    **dict.fromkeys(("-i", "-t", "--interactive", "--tty"), "input and a terminal are passed on without it"),
    **dict.fromkeys(("-d", "--detach"), "`stockade sandbox create` runs a command in the background"),
    **dict.fromkeys(("-p", "--publish"), "a sandbox's port is exposed with --port"),
    "-v": "a host folder comes in with --workspace or --mount",
}


def build_parser(first_word: str | None = None) -> Parser:
    from stockade.cli.parsing import Parser

    parser = Parser(
        prog="stockade",
        description="Run AI agents inside a boundary: calls judged, credentials kept out, all audited.",
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(metavar="COMMAND")
    for module in [_MODULES[first_word]] if first_word in _MODULES else dict.fromkeys(_MODULES.values()):
        import_module(f"stockade.cli.{module}").register(commands)
    return parser


def main() -> int:
    if sys.argv[1:2] not in (["run"], ["exec"]):
        return _main()
    # These two are on every agent's path. They make no garbage, and leave nothing for Python to take apart.
    gc.disable()
    from stockade.cli import plain_lines

    os._exit(_main(plain_lines.parse(sys.argv[1:])))


def _main(plain: SimpleNamespace | None = None) -> int:
    from stockade.cli.output import discard, say
    from stockade.client.api import Api
    from stockade.client.websocket import QuickFraming

    if "_ARGCOMPLETE" in os.environ:
        import_module("argcomplete").autocomplete(build_parser())
    _fill_closed_streams()
    arguments = plain or _parse(sys.argv[1:])
    failure = getattr(arguments, "failure", 1)
    try:
        status: int | None = arguments.handler(
            Api(lambda text: say(f"warning: {text}"), framing=QuickFraming), arguments
        )
        sys.stdout.flush()
    except StockadeError as error:
        say(str(error))
        return failure if failure == 1 else _AS_IN_A_SHELL.get(type(error), failure)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except OSError as error:
        discard(sys.stdout)
        if isinstance(error, BrokenPipeError):
            return 128 + signal.SIGPIPE
        say(str(error))
        return failure
    return status or 0


def _parse(words: list[str]) -> argparse.Namespace:
    if words[:1] and words[0] in _OF_A_SANDBOX:
        build_parser("run").error(f"did you mean `stockade sandbox {_OF_A_SANDBOX[words[0]]}`?")
    at = words.index("--") if "--" in words else len(words)
    parser = build_parser(words[0] if words else None)
    arguments, unknown = parser.parse_known_args(words[:at])
    if arguments.version:
        print(f"stockade {version()}")
        sys.exit(0)
    if not hasattr(arguments, "handler") and not unknown:
        parser.print_help(sys.stderr)
        sys.exit(2)
    parser = getattr(arguments, "parser", parser)
    if unknown:
        parser.error(_unknown(unknown[0], parser, arguments))
    if hasattr(arguments, "command"):
        if arguments.command and arguments.command[0].startswith("-"):
            parser.error(f"put {_option_in(arguments.command[0])} before the sandbox's name")
        arguments.command += words[at:] if arguments.command else words[at + 1 :]
    elif words[at + 1 :]:
        parser.error("nothing may follow --")
    return arguments


def _unknown(word: str, parser: Parser, arguments: argparse.Namespace) -> str:
    """Only an option's name is shown: its value, or a stray word, may be a secret."""
    from stockade.model.text import did_you_mean

    otherwise = getattr(arguments, "about_unknown_words", None)
    if not word.startswith("-"):
        return f"too many arguments: {otherwise}" if otherwise else "too many arguments"
    option = _option_in(word)
    advice = _DOCKER_HABITS.get(option) if hasattr(arguments, "command") and not otherwise else None
    # Without their hyphens, which would make any two short options alike.
    names = [] if option.startswith("--no-") else [each[2:] for each in parser.flags if each.startswith("--")]
    guess = did_you_mean(option[2:], names).replace("`", "`--", 1)
    advice = advice or (f"{otherwise}, or {guess}" if otherwise and guess else otherwise or guess)
    return f"unknown option {option}: {advice}" if advice else f"unknown option {option}"


def _option_in(word: str) -> str:
    return word.partition("=")[0] if word.startswith("--") else word[:2]


def _fill_closed_streams() -> None:
    """Else the first socket would become standard input or output."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        name = ("stdin", "stdout", "stderr")[descriptor]
        setattr(sys, name, open(descriptor, "w" if descriptor else "r"))  # noqa: SIM115
    os.close(descriptor)
