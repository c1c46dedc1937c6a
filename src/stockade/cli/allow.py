"""`stockade allow`: lets the sandboxes that work on this folder make a call that was denied."""

import os
from typing import Any

from stockade.agents import saved_hosts
from stockade.cli.output import say
from stockade.cli.parsing import Arguments, Commands, command
from stockade.client.api import Api, ServerNotRunning, path
from stockade.model.errors import Conflict, InvalidInput, NotFound
from stockade.model.paths import lies_in
from stockade.policy.calls import Call
from stockade.policy.hosts import join_port
from stockade.policy.patterns import HostPattern
from stockade.policy.rules import METHODS
from stockade.policy.trials import Trial

_BODIES = "what its `model`, `graphql` or `mcp` rules deny takes a change of those, and `sandbox update --policy`"


def register(commands: Commands) -> None:
    parser = command(commands, "allow", allow, "allow a host or a request at once, for the sandboxes in this folder")
    parser.add_argument("call", metavar="HOST", nargs="+", help="hosts as for --allow, or one request: METHOD URL")
    parser.add_argument("--sandbox", metavar="NAME", help="this sandbox instead")
    parser.add_argument("--save", action="store_true", help="also keep the hosts in the project's stockade.yaml")


def allow(api: Api, arguments: Arguments) -> None:
    words = " ".join(arguments.call).split() or [""]
    request = Trial.parse(" ".join(words)).call if words[0].upper() in METHODS and len(words) > 1 else None
    if request is not None and arguments.save:
        raise InvalidInput("--save keeps hosts; for one request, add an `http:` rule to a policy, or drop --save")
    hosts = [] if request else [_host(each) for each in words]
    sandboxes = [api.call("GET", path("sandboxes", arguments.sandbox))] if arguments.sandbox else _working_here(api)
    if not sandboxes and not arguments.save:
        raise NotFound("no sandbox works on this folder; go to its folder, or name it with --sandbox")
    folders = {each["workspace"] for each in sandboxes} or {os.getcwd()}
    if arguments.save and not all(each and os.path.isdir(each) for each in folders):
        raise InvalidInput(f"{arguments.sandbox} has no workspace here to save in; drop --save")
    for sandbox in sandboxes:
        if request is not None:
            _allow_request(api, sandbox, request)
        for host in hosts:
            _allow_host(api, sandbox, host)
    for folder in folders if arguments.save else ():
        for host in hosts:
            say(f"{host} is in {saved_hosts.save(folder, host).path}, for each `stockade agent` there")


def _host(text: str) -> str:
    """A pasted URL stands for its host."""
    if "://" in text:
        call = Trial.parse(text).call
        text = call.place if call.port not in (80, 443) else call.host
    return str(HostPattern.parse(text))


def _working_here(api: Api) -> list[dict[str, Any]]:
    """The caller's running sandboxes in the nearest workspace around the current folder."""
    try:
        found = api.call("GET", path("sandboxes"), start=False)
    except ServerNotRunning:
        return []
    me, here = api.call("GET", path("server"))["user"], os.getcwd()
    around = [
        each
        for each in found
        if (each["owner"], each["state"]) == (me, "running") and each["workspace"]
        if lies_in(here, os.path.realpath(each["workspace"]))
    ]
    nearest = max((len(each["workspace"]) for each in around), default=0)
    return [each for each in around if len(each["workspace"]) == nearest]


def _allow_request(api: Api, sandbox: dict[str, Any], call: Call) -> None:
    body = {"host": call.host, "port": call.port, "method": call.method, "path": call.path}
    api.call("POST", path("sandboxes", sandbox["id"], "allow"), body)
    say(f"{sandbox['name']} may now make {call}")


def _allow_host(api: Api, sandbox: dict[str, Any], host: str) -> None:
    """A rule is added after the others, so the result is checked, and never just claimed."""
    api.call("PATCH", path("sandboxes", sandbox["id"]), {"allow": [host]})
    if "*" in host or "/" in host:
        return say(f"{sandbox['name']} may now call {host}, where no other rule decides")
    place = host if HostPattern.parse(host).port else join_port(host, 443)
    verdict = api.call("GET", path("sandboxes", sandbox["id"], "explain"), call=place)
    if verdict["verdict"] == "deny":
        fix = "an admin can change that" if verdict["layer"] == "ceiling" else f"change [{verdict['rule']}] first"
        raise Conflict(
            f"{host} is still denied in {sandbox['name']}: {verdict['detail']}" + f"; {fix}" * bool(verdict["layer"])
        )
    # A rule for some of the host's requests may come first. One that it would not name shows whether ours counts.
    other = api.call("GET", path("sandboxes", sandbox["id"], "explain"), call=f"PURGE https://{place}/.stockade")
    if other["verdict"] != "allow":
        fix = "allow one request with `stockade allow METHOD URL`" + f"; {_BODIES}" * verdict["judges_bodies"]
        raise Conflict(f"in {sandbox['name']}, [{other['rule']}] still decides about {host}; {fix}")
    is_bounded = verdict["credentials"] != other["credentials"]
    without = f", and [{verdict['rule']}] says which calls get its credential" * is_bounded
    say(f"{sandbox['name']} may now call {host}{without}")
    if verdict["judges_bodies"]:
        say(_BODIES)
    for rate in verdict["rates"]:
        say(f"its calls still count against {rate}")
    if HostPattern.parse(host).port not in (None, 80, 443):
        say("that is for TLS and HTTP; a database or SSH needs a policy's rule with `protocol: tcp`")
