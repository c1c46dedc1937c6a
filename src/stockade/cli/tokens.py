"""`stockade token`: creates, lists and revokes API tokens."""

from stockade.cli.output import print_json, print_list, say
from stockade.cli.parsing import Arguments, Commands, command, for_each, group
from stockade.client.api import Api, path


def register(parent: Commands) -> None:
    commands = group(parent, "token", "tokens for the API over TCP")
    parser = command(commands, "create", create, "make a token and print it, this once", json=True)
    who = parser.add_mutually_exclusive_group(required=True)
    who.add_argument("name", metavar="USER", nargs="?")
    who.add_argument("--user", help="the same as USER")
    parser.add_argument("--role", choices=("admin", "user", "auditor"), default="user", help="default: user")
    parser.add_argument("--expires", metavar="DURATION", default="30d", help="default: 30d")
    command(commands, "list", list_all, "list tokens", json=True)
    command(commands, "revoke", revoke, "end tokens, and all that is open under them").add_argument(
        "ids", metavar="ID", nargs="+"
    )
    summary = "end a person's logins, and let another account of the provider have their name and what it owns"
    command(commands, "unbind", unbind, summary).add_argument("user", metavar="USER")


def create(api: Api, arguments: Arguments) -> None:
    request = {"user": arguments.name or arguments.user, "role": arguments.role, "expires": arguments.expires}
    token = api.call("POST", path("tokens"), request)
    if arguments.json:
        return print_json(token)
    say(f"token {token['id']} is for {token['user']} as {token['role']}, until {token['expires'][:19]}Z")
    print(token["token"])


def list_all(api: Api, arguments: Arguments) -> None:
    print_list(api.call("GET", path("tokens")), arguments.json, "id", "user", "role", "created", "expires")


def revoke(api: Api, arguments: Arguments) -> int:
    # A whole token begins stk_ID_. Only its id is sent.
    ids = [each.split("_")[1] if each.startswith("stk_") else each for each in arguments.ids]
    return for_each(ids, lambda token_id: api.call("DELETE", path("tokens", token_id)))


def unbind(api: Api, arguments: Arguments) -> None:
    api.call("DELETE", path("bindings", arguments.user))
