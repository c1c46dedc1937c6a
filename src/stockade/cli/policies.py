"""`stockade policy`: checks policy files, and manages stored policies and the ceiling."""

from typing import Any

from stockade.cli import authoring
from stockade.cli.output import counted, print_json, print_list, say
from stockade.cli.parsing import Arguments, Commands, command, for_each, group, names_of
from stockade.client.api import Api, ServerNotRunning, path
from stockade.client.local_files import policy_file
from stockade.model.errors import InvalidInput, NotFound
from stockade.model.text import printable


def register(parent: Commands) -> None:
    commands = group(parent, "policy", "learn, check and store policies")
    command(commands, "check", check, "check a policy file, and run its tests", json=True).add_argument(
        "file", metavar="FILE"
    )
    authoring.register(commands)

    parser = command(commands, "set", store, "store a policy under a name; sandboxes that use it follow at once")
    names_of(parser, "policies")
    parser.add_argument("file", metavar="FILE")

    parser = command(commands, "get", get, "print a stored policy, or what a record's digest stood for", json=True)
    names_of(parser, "policies", nargs="?")
    parser.add_argument("--version", dest="number", type=int, metavar="N", help="a past version")
    parser.add_argument("--digest", help="the `policy` of an audit record")

    command(commands, "list", list_all, "list stored policies", json=True)
    names_of(
        command(commands, "delete", delete, "delete it; its sandboxes are then denied everything"),
        "policies",
        "names",
        "+",
    )

    parser = command(
        commands,
        "ceiling",
        ceiling,
        "set the policy that bounds every other; with no FILE, print it",
        json=True,
    )
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("file", metavar="FILE", nargs="?")
    choice.add_argument("--clear", action="store_true", help="remove it")
    choice.add_argument("--version", dest="number", type=int, metavar="N", help="print a past version")


def check(api: Api, arguments: Arguments) -> int:
    """Works with no server, and without root. Only a policy that names credentials needs to ask."""
    from stockade.policy.loader import load
    from stockade.policy.trials import failures

    body = policy_file(arguments.file)
    loaded = load(body["text"], arguments.file)
    rules, tests, warnings = len(loaded.policy.rules), len(loaded.tests), list(loaded.warnings)
    if loaded.policy.credentials:
        try:
            warnings = api.call("POST", path("policy-check"), body, start=authoring.has_install(api))["warnings"]
        except ServerNotRunning:
            api.warn("this machine has no install yet, so the credentials that the policy names were not checked")
    failed = list(failures(loaded.tests, loaded.policy))
    if arguments.json:
        print_json({"rules": rules, "warnings": warnings, "tests": tests, "failures": failed})
        return 1 if failed else 0
    _warn(api, {"warnings": warnings})
    if failed:
        raise InvalidInput("\n".join([*failed, f"{len(failed)} of {counted(tests, 'test')} failed"]))
    passed = f", {counted(tests, 'test')} passed" if tests else ""
    print(printable(f"{arguments.file}: ok, {counted(rules, 'rule')}{passed}"))
    return 0


def store(api: Api, arguments: Arguments) -> None:
    _warn(api, api.call("PUT", path("policies", arguments.name), policy_file(arguments.file)))


def get(api: Api, arguments: Arguments) -> None:
    if (arguments.name is None) == (arguments.digest is None):
        arguments.parser.error("give either a NAME or --digest")
    if arguments.name is not None:
        return _show(api.call("GET", path("policies", arguments.name), version=arguments.number), arguments.json)
    found = api.call("GET", path("digests", arguments.digest))
    if arguments.json:
        return print_json(found)
    print((found["text"] or "rules: []").rstrip("\n"))
    for pattern in found["allow"]:
        print(f"# --allow {pattern}")
    for call in found["exceptions"]:
        print(printable(f"# exception: {call}"))
    for source, text in found["added"].items():
        print(f"--- # added by {source}", *map(printable, text.splitlines()), sep="\n")
    if found["ceiling"]:
        print(f"--- # under this ceiling\n{found['ceiling'].rstrip()}")


def list_all(api: Api, arguments: Arguments) -> None:
    print_list(api.call("GET", path("policies")), arguments.json, "name", "version", "time", "actor")


def delete(api: Api, arguments: Arguments) -> int:
    return for_each(arguments.names, lambda name: api.call("DELETE", path("policies", name)))


def ceiling(api: Api, arguments: Arguments) -> None:
    if arguments.clear:
        api.call("DELETE", path("ceiling"))
    elif arguments.file is not None:
        _warn(api, api.call("PUT", path("ceiling"), policy_file(arguments.file)))
    elif (found := api.call("GET", path("ceiling"), version=arguments.number))["text"] or arguments.json:
        _show(found, arguments.json)
    else:
        say("there is no ceiling policy")


def _show(policy: dict[str, Any], as_json: bool) -> None:
    if as_json:
        return print_json(policy)
    if policy["text"] is None:
        raise NotFound(f"version {policy['version']} marks its deletion; ask for an earlier one")
    print(policy["text"], end="")


def _warn(api: Api, accepted: dict[str, Any]) -> None:
    for warning in accepted["warnings"]:
        api.warn(warning)
