"""`stockade approval`: lists and answers the calls that `ask` rules hold."""

from stockade.cli.output import print_json, print_list
from stockade.cli.parsing import Arguments, Commands, command, for_each, group
from stockade.client import approvals
from stockade.client.api import Api
from stockade.client.waiting import finish


def register(parent: Commands) -> None:
    commands = group(parent, "approval", "answer the calls that an `ask` rule holds")
    parser = command(commands, "list", list_all, "list the questions that wait", json=True)
    parser.add_argument("--sandbox", metavar="NAME")

    parser = command(commands, "allow", answer, "let the waiting calls pass")
    parser.add_argument("ids", metavar="ID", nargs="+")
    scope = parser.add_mutually_exclusive_group()
    lasting = "also its other calls to that host, or with that method and path, field or tool, whatever else they hold"
    for name, summary in (("once", "ask again next time (the default)"), ("sandbox", lasting)):
        scope.add_argument(f"--{name}", dest="answer", action="store_const", const=name, help=summary)

    parser = command(commands, "deny", answer, "refuse the waiting calls")
    parser.add_argument("ids", metavar="ID", nargs="+")
    parser.set_defaults(answer="deny")


def list_all(api: Api, arguments: Arguments) -> None:
    found = finish(approvals.waiting(api, arguments.sandbox))
    if arguments.json:
        return print_json(found)
    rows = [{**each, "call": each["summary"]} for each in found]
    print_list(rows, False, "id", "sandbox", "call", "count", "expires", "layer", "rule")


def answer(api: Api, arguments: Arguments) -> int:
    return for_each(arguments.ids, lambda each: finish(approvals.answer(api, each, arguments.answer or "once")))
