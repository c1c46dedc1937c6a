"""`stockade snapshot`: lists and deletes snapshots. `stockade sandbox snapshot` takes one."""

from stockade.cli.output import print_list
from stockade.cli.parsing import Arguments, Commands, command, for_each, group, names_of
from stockade.client.api import Api, path


def register(parent: Commands) -> None:
    commands = group(parent, "snapshot", "saved files of sandboxes, to start new ones from")
    command(commands, "list", list_all, "list snapshots", json=True)
    parser = command(commands, "delete", delete, "delete snapshots; what was made from them keeps its files")
    names_of(parser, "snapshots", "names", "+")
    parser.add_argument("--owner", metavar="USER", help="another user's (admin)")


def list_all(api: Api, arguments: Arguments) -> None:
    found = api.call("GET", path("snapshots"))
    print_list(found, arguments.json, "name", "sandbox", "image", "size", "owner", "created")


def delete(api: Api, arguments: Arguments) -> int:
    return for_each(arguments.names, lambda name: api.call("DELETE", path("snapshots", name), owner=arguments.owner))
