"""`stockade credential`."""

import getpass
import sys

from stockade.cli.output import print_list
from stockade.cli.parsing import Arguments, Commands, command, for_each, group, names_of, repeated
from stockade.client.api import Api, path
from stockade.model import limits
from stockade.model.errors import InvalidInput
from stockade.model.text import Mistake, decode


def register(parent: Commands) -> None:
    commands = group(parent, "credential", "store secrets that policies can name")
    parser = command(commands, "set", store, "store or replace a credential; its value is read from standard input")
    names_of(parser, "credentials")
    parser.add_argument("--env", metavar="VAR", required=True, help="the variable that holds its placeholder")
    parser.add_argument(
        "--host",
        dest="hosts",
        metavar="PATTERN",
        action="extend",
        nargs="+",
        required=True,
        help="where it may go",
    )
    repeated(parser, "--header", "headers", "NAME", "also inject it in this header")
    repeated(parser, "--query", "query", "NAME", "also inject it in this query parameter")
    repeated(parser, "--share", "share", "USER", "let a user, or '*', use it without seeing it (admin)")
    parser.add_argument("--owner", metavar="USER", help="store it for another user (admin)")

    command(commands, "list", list_all, "list credentials, never their values", json=True)
    parser = command(commands, "delete", delete, "delete a credential; running sandboxes lose it at once")
    names_of(parser, "credentials", "names", "+")
    parser.add_argument("--owner", metavar="USER", help="another user's (admin)")


def store(api: Api, arguments: Arguments) -> None:
    request = {name: getattr(arguments, name) for name in ("env", "hosts", "headers", "query", "share", "owner")}
    api.call("PUT", path("credentials", arguments.name), {**request, "value": _read_value()})


def list_all(api: Api, arguments: Arguments) -> None:
    print_list(
        api.call("GET", path("credentials")),
        arguments.json,
        "name",
        "env",
        "hosts",
        "owner",
        "shared_with",
        "updated",
    )


def delete(api: Api, arguments: Arguments) -> int:
    return for_each(arguments.names, lambda name: api.call("DELETE", path("credentials", name), owner=arguments.owner))


def _read_value() -> str:
    try:
        if sys.stdin.isatty():
            return getpass.getpass("Value (not shown): ")
        return decode(sys.stdin.buffer.read(4 * limits.SECRET_BYTES + 8)).removeprefix("\ufeff")
    except (Mistake, EOFError):
        raise InvalidInput("standard input holds no text; pipe the secret's value in") from None
