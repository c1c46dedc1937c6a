"""`stockade credential`: sets, lists and deletes stored credentials."""

import getpass
import sys

from stockade.cli.output import print_list
from stockade.cli.parsing import Arguments, Commands, command, for_each, group, names_of, repeated
from stockade.client.api import Api, path
from stockade.client.local_files import read_text
from stockade.model import limits
from stockade.model.errors import InvalidInput
from stockade.text.decoding import Mistake, decode


def register(parent: Commands) -> None:
    commands = group(parent, "credential", "store secrets that policies can name")
    parser = command(commands, "set", store, "store or replace a credential; its value is read from standard input")
    names_of(parser, "credentials")
    parser.add_argument("--env", metavar="VAR", help="the variable that holds its placeholder")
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
    parser.add_argument("--file", metavar="PATH", help="a login file to write in the sandbox's home")
    parser.add_argument("--template", metavar="FILE", help="its text, with {{placeholder}} for the secret")
    parser.add_argument("--aws", action="store_true", help="the value is AWS keys, and requests are signed with them")
    renewed = parser.add_argument_group("short-lived values")
    renewed.add_argument("--command", dest="source", metavar="SCRIPT", help="run this on the server to get it (admin)")
    renewed.add_argument(
        "--oauth",
        choices=("client-credentials", "refresh-token"),
        help="the value is the client secret, or the refresh token",
    )
    renewed.add_argument("--token-url", metavar="URL")
    renewed.add_argument("--client-id", metavar="ID")
    renewed.add_argument("--scope", action="append", default=[])
    renewed.add_argument("--param", action="append", default=[], metavar="K=V", help="a further field for --token-url")
    renewed.add_argument(
        "--secret-in-body", action="store_true", help="send the client secret as a field, not in Basic"
    )
    renewed.add_argument("--ttl", metavar="DURATION", help="how long to keep one that names no expiry; default: 5m")

    command(commands, "list", list_all, "list credentials, never their values", json=True)
    parser = command(commands, "delete", delete, "delete a credential; running sandboxes lose it at once")
    names_of(parser, "credentials", "names", "+")
    parser.add_argument("--owner", metavar="USER", help="another user's (admin)")


def store(api: Api, arguments: Arguments) -> None:
    if not (arguments.env or arguments.file or arguments.aws):
        arguments.parser.error("give --env VAR, the variable that will hold its placeholder")
    names = ("env", "hosts", "headers", "query", "share", "owner", "file", "aws", "ttl")
    request = {name: getattr(arguments, name) for name in names} | {"oauth": _oauth(arguments)}
    if arguments.template is not None:
        request["template"] = read_text(arguments.template, "template")
    request |= {"value": _read_value()} if arguments.source is None else {"command": arguments.source}
    for warning in api.call("PUT", path("credentials", arguments.name), request)["warnings"]:
        api.warn(warning)


def _oauth(arguments: Arguments) -> dict[str, object] | None:
    needed = (arguments.oauth, arguments.token_url, arguments.client_id)
    if not any((*needed, arguments.scope, arguments.param, arguments.secret_in_body)):
        return None
    if not all(needed):
        arguments.parser.error("OAuth needs all of --oauth, --token-url and --client-id")
    if not all("=" in each[1:] for each in arguments.param):
        arguments.parser.error("--param needs NAME=VALUE")
    parameters = dict(each.split("=", 1) for each in arguments.param)
    parameters |= {"scope": " ".join(arguments.scope)} if arguments.scope else {}
    given = {name: getattr(arguments, name) for name in ("token_url", "client_id", "secret_in_body")}
    return {**given, "grant": arguments.oauth, "parameters": parameters}


def list_all(api: Api, arguments: Arguments) -> None:
    print_list(
        api.call("GET", path("credentials")),
        arguments.json,
        "name",
        "source",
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
        return decode(sys.stdin.buffer.read(4 * limits.SECRET_BYTES + 8))
    except (Mistake, EOFError):
        raise InvalidInput("standard input holds no UTF-8 text; pipe the secret's value in, as UTF-8") from None
