"""`stockade tunnel`: adds, lists and deletes tunnels to private services."""

from stockade.cli.output import print_list
from stockade.cli.parsing import Arguments, Commands, command, for_each, group, names_of
from stockade.client.api import Api, path


def register(parent: Commands) -> None:
    commands = group(parent, "tunnel", "services on the host that a policy can allow by name")
    parser = command(commands, "add", add, "make HOST:PORT reachable as NAME.tunnel.internal:PORT, and print that")
    parser.add_argument("name", metavar="NAME")
    parser.add_argument("service", metavar="HOST:PORT")
    parser.add_argument("--allow-credentials", action="store_true", help="inject credentials over plain HTTP too")
    command(commands, "list", list_all, "list tunnels", json=True)
    names_of(command(commands, "delete", delete, "delete tunnels, and cut their connections"), "tunnels", "names", "+")


def add(api: Api, arguments: Arguments) -> None:
    request = {name: getattr(arguments, name) for name in ("name", "service", "allow_credentials")}
    print(api.call("POST", path("tunnels"), request)["address"])


def list_all(api: Api, arguments: Arguments) -> None:
    print_list(
        api.call("GET", path("tunnels")), arguments.json, "name", "address", "service", "allow_credentials", "created"
    )


def delete(api: Api, arguments: Arguments) -> int:
    return for_each(arguments.names, lambda name: api.call("DELETE", path("tunnels", name)))
