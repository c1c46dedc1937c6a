"""The argument parser, and the functions with which each command's module declares its arguments."""

import argparse
import functools
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from stockade.cli.output import say
from stockade.client.api import Api, path
from stockade.client.connection import ServerFrozen
from stockade.model.errors import StockadeError
from stockade.model.text import did_you_mean, quoted

Arguments = argparse.Namespace
Handler = Callable[[Api, Arguments], int | None]


class _Formatter(argparse.HelpFormatter):
    """A help formatter that is quick to make: argparse's own imports shutil to learn the terminal's width."""

    def __init__(self, prog: str) -> None:
        super().__init__(prog, width=((os.isatty(1) and os.get_terminal_size(1).columns) or 80) - 2)


class _StoreOnce(argparse.Action):
    """Refuses an option that is given twice. Under argparse's default action, the second value would silently win."""

    def __call__(self, parser: Any, namespace: Arguments, values: object, option_string: str | None = None) -> None:
        if option_string is not None:
            if self.dest in parser.given:
                parser.error(f"{self.option_strings[-1]} is given twice, and takes one value; keep one of them")
            parser.given.add(self.dest)
        setattr(namespace, self.dest, values)


class Parser(argparse.ArgumentParser):
    """The parser of every command and subcommand. A mistake is one line, and no option's value is ever dropped."""

    def __init__(self, outer: "Parser | None" = None, **options: Any) -> None:
        # An abbreviation would break when an option is added.
        super().__init__(allow_abbrev=False, formatter_class=_Formatter, **options)
        self._is_outermost = outer is None
        self.given: set[str] = set() if outer is None else outer.given  # The options met so far, on the whole line.
        for name in (None, "store"):
            self.register("action", name, _StoreOnce)

    def add_subparsers(self, **options: Any) -> "Commands":  # type: ignore[override]
        inner: Any = functools.partial(Parser, self)
        return super().add_subparsers(parser_class=inner, **options)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> tuple[Arguments, list[str]]:  # type: ignore[override]
        if self._is_outermost:
            self.given.clear()
        return super().parse_known_args(args, namespace)

    @property
    def flags(self) -> list[str]:
        return list(self._option_string_actions)

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        known = list(map(str, action.choices or ()))
        if known and str(value) not in known and (guess := did_you_mean(str(value), known)):
            self.error(f"there is no {quoted(str(value))}: {guess}")
        super()._check_value(action, value)

    def error(self, message: str) -> NoReturn:
        say(message if message.endswith("?") else f"{message}; see `{self.prog} --help`")
        sys.exit(self.get_default("failure") or 2)


if TYPE_CHECKING:
    Commands = argparse._SubParsersAction[Parser]
else:
    Commands = object


def group(commands: Commands, name: str, summary: str) -> Commands:
    return commands.add_parser(name, help=summary, description=summary).add_subparsers(required=True, metavar="COMMAND")


def command(commands: Commands, name: str, handler: Handler, summary: str, *, json: bool = False) -> Parser:
    parser = commands.add_parser(name, help=summary, description=summary)
    parser.set_defaults(handler=handler, parser=parser)
    if json:
        parser.add_argument("--json", action="store_true", help="print JSON")
    return parser


def repeated(parser: Parser, flags: str, dest: str, metavar: str, summary: str) -> None:
    parser.add_argument(
        *flags.split(), dest=dest, action="append", default=[], metavar=metavar, help=f"{summary}; repeatable"
    )


def names_of(parser: Parser, collection: str, dest: str = "name", nargs: str | None = None) -> None:
    """A positional argument that the shell can complete."""

    def complete(**_: object) -> list[str]:
        try:
            return [each["name"] for each in Api(lambda _: None).call("GET", path(collection), start=False)]
        except StockadeError:
            return []

    parser.add_argument(dest, metavar="NAME", nargs=nargs).completer = complete  # type: ignore[attr-defined]


def for_each(names: list[str], act: Callable[[str], object]) -> int:
    """One failure does not stop the rest, unless each of them would wait for a frozen server."""
    failures = 0
    for name in names:
        try:
            act(name)
        except ServerFrozen:
            raise
        except StockadeError as error:
            say(str(error))
            failures += 1
    return min(failures, 1)
