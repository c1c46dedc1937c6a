"""The commands that help to write a policy: `learn`, `explain`, `replay`, `rule-set` and `schema`."""

import os
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from stockade.cli.output import counted, print_json, print_list, print_rows, say
from stockade.cli.parsing import Arguments, Commands, command, names_of, repeated
from stockade.client.api import Api, ServerNotRunning, path
from stockade.client.local_files import policy_request
from stockade.model.text import printable

if TYPE_CHECKING:
    from stockade.policy.effective import EffectivePolicy
    from stockade.policy.tools.recorded import Recorded

_ALLOW = "an allow rule after the policy's own"


def register(commands: Commands) -> None:
    summary = "print the least policy for what a sandbox did"
    names_of(command(commands, "learn", learn, summary, json=True), "sandboxes")

    parser = command(commands, "explain", explain, "say which rule decides a call; exit 0 if it is allowed", json=True)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--policy", metavar="FILE|NAME")
    source.add_argument("--sandbox", metavar="NAME", help="all that is in force for this sandbox")
    repeated(parser, "--allow", "allow", "PATTERN", _ALLOW)
    repeated(parser, "-o", "options", "OPTION", "an option of a `git push`")
    syntax = "[METHOD] URL, HOST:PORT, tcp://HOST:PORT, git fetch URL, or git push URL BRANCH..."
    parser.add_argument("call", nargs="+", metavar="CALL", help=syntax)

    summary = "show which of a sandbox's recorded calls a policy would decide differently"
    parser = command(commands, "replay", replay, summary, json=True)
    parser.add_argument("policy", metavar="FILE|NAME")
    parser.add_argument("--sandbox", metavar="NAME", required=True)
    repeated(parser, "--allow", "allow", "PATTERN", _ALLOW)

    summary = "print a rule set that a policy can include; records cite its lines"
    command(commands, "rule-set", rule_set, summary).add_argument("set", metavar="NAME", help="github")

    command(commands, "schema", schema, "print the JSON Schema of policy files, for editors")


def has_install(api: Api) -> bool:
    return os.path.exists(f"{api.home}/stockade.db")


def learn(api: Api, arguments: Arguments) -> None:
    from stockade.policy.tools import learning

    calls = _recorded(api, arguments.name)
    text = learning.learn(arguments.name, calls, _stored_credentials(api))
    if not any(each.allowed for each in calls):
        say(
            f"{arguments.name} made no call that was allowed; run a job that you trust with --allow '*', and learn that"
        )
    if arguments.json:
        return print_json({"text": text})
    print(text, end="")


def explain(api: Api, arguments: Arguments) -> int:
    from urllib.parse import quote

    from stockade.policy.tools.explanation import Explanation
    from stockade.policy.trials import Outcome, Trial

    call = " ".join([*arguments.call, *(f"-o{quote(each)}" for each in arguments.options)])
    trial = Trial.parse(call)
    found: dict[str, Any]
    if arguments.sandbox is None:
        found = asdict(Explanation.of(trial, _effective(api, arguments)))
    elif arguments.allow:
        arguments.parser.error("--allow goes with --policy")
    else:
        found = api.call("GET", path("sandboxes", arguments.sandbox, "explain"), call=call)
    if arguments.json:
        print_json(found)
    else:
        print(printable(f"{Outcome(found['verdict']).participle}: {found['call']}"))
        shown = (
            "reason",
            "detail",
            "layer",
            "rule",
            "line",
            "ceiling_rule",
            "transport",
            "credentials",
            "rates",
            "budget",
        )
        print_rows([f"  {name.replace('_', ' ')}", found[name]] for name in shown if found[name])
    return 0 if found["verdict"] == Outcome.ALLOW else 1


def replay(api: Api, arguments: Arguments) -> None:
    from stockade.policy.tools.replaying import differences

    policy, calls = _effective(api, arguments), _recorded(api, arguments.sandbox)
    found = list(map(asdict, differences(calls, policy, _stored_credentials(api))))
    if found or arguments.json:
        print_list(found, arguments.json, "was", "now", "count", "call", "rule", "detail")
    if not arguments.json:
        say(f"{len(found) or 'none'} of {counted(len(calls), 'distinct call')} would be decided differently")


def rule_set(api: Api, arguments: Arguments) -> None:
    from stockade.policy.rule_sets.templates import text_of

    print(text_of(arguments.set), end="")


def schema(api: Api, arguments: Arguments) -> None:
    from importlib.resources import files

    print(files("stockade.policy").joinpath("schema.json").read_text(), end="")


def _effective(api: Api, arguments: Arguments) -> "EffectivePolicy":
    """Under the install's ceiling. A file needs no install."""
    from stockade.policy.effective import EffectivePolicy
    from stockade.policy.loader import load

    given = policy_request(arguments.policy)
    text = api.call("GET", path("policies", given))["text"] if isinstance(given, str) else given["text"]
    policy = load(text, arguments.policy).policy.allowing(arguments.allow)
    try:
        ceiling = api.call("GET", path("ceiling"), start=has_install(api))["text"]
    except ServerNotRunning:
        ceiling = None
    return EffectivePolicy(policy, None if ceiling is None else load(ceiling, "ceiling").policy)


def _recorded(api: Api, sandbox: str) -> "list[Recorded]":
    from stockade.policy.tools.recorded import recorded_calls

    return recorded_calls(api.call("GET", path("calls"), sandbox=sandbox))


def _stored_credentials(api: Api) -> set[str]:
    return {each["name"] for each in api.call("GET", path("credentials"))}
