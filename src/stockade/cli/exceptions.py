"""`stockade exception`: lists and takes back a sandbox's exceptions and lasting approvals."""

from stockade.cli.output import print_list
from stockade.cli.parsing import Arguments, Commands, command, for_each, group
from stockade.client.api import Api, path
from stockade.model.errors import NotFound
from stockade.model.text import quoted


def register(parent: Commands) -> None:
    commands = group(parent, "exception", "see and take back the calls that a person has allowed a sandbox")
    parser = command(commands, "list", list_all, "list exceptions and lasting approvals", json=True)
    parser.add_argument("--sandbox", metavar="NAME")

    parser = command(commands, "revoke", revoke, "take them back, and cut the connections that needed them")
    parser.add_argument("ids", metavar="ID", nargs="+")


def list_all(api: Api, arguments: Arguments) -> None:
    found = api.call("GET", path("exceptions"), sandbox=arguments.sandbox)
    print_list(found, arguments.json, "id", "sandbox", "kind", "layer", "call")


def revoke(api: Api, arguments: Arguments) -> int:
    sandboxes = {each["id"]: each["sandbox_id"] for each in api.call("GET", path("exceptions"))}

    def revoke_one(exception_id: str) -> None:
        if exception_id not in sandboxes:
            raise NotFound(f"there is no exception {quoted(exception_id)}; `stockade exception list` shows their ids")
        api.call("DELETE", path("sandboxes", sandboxes[exception_id], "exceptions", exception_id))

    return for_each(arguments.ids, revoke_one)
