"""`stockade sandbox`: lists, shows, updates, forks, stops, starts and deletes sandboxes, and copies or saves files."""

import shlex
import sys
from typing import Any

from stockade.cli import running
from stockade.cli.output import print_json, print_list, print_rows, say, size
from stockade.cli.parsing import Arguments, Commands, command, for_each, group, names_of, repeated
from stockade.client import creation
from stockade.client.api import Api, path
from stockade.client.host_side import HostSide
from stockade.client.waiting import finish
from stockade.model.quantities import format_millicpu, format_size
from stockade.model.text import is_name, printable
from stockade.model.usage import TokenUsage


def register(parent: Commands) -> None:
    commands = group(parent, "sandbox", "create, use and end sandboxes")
    running.register(commands)
    summary = "create a sandbox and print its name; a command runs in the background"
    running.sandbox_options(command(commands, "create", running.create, summary))

    parser = command(commands, "cp", copy, "copy a file or folder; one side is NAME:/path")
    parser.add_argument("source", metavar="SRC")
    parser.add_argument("destination", metavar="DEST")

    repeated(
        command(commands, "list", list_all, "list sandboxes", json=True),
        "--label",
        "labels",
        "K=V",
        "only these",
    )
    names_of(command(commands, "get", get, "show a sandbox", json=True), "sandboxes")
    names_of(command(commands, "logs", logs, "print the latest output of its main command", json=True), "sandboxes")
    names_of(
        command(commands, "proxy-url", proxy_url, "print the forward proxy's URL with its credential", json=True),
        "sandboxes",
    )

    parser = command(commands, "port", expose, "expose one more HTTP port while it runs, and print its URL", json=True)
    names_of(parser, "sandboxes")
    parser.add_argument("port", metavar="PORT", type=int)

    parser = command(commands, "snapshot", snapshot, "keep its files as they are now, for `--from`", json=True)
    names_of(parser, "sandboxes")
    parser.add_argument("snapshot", metavar="SNAPSHOT")

    summary = "make sandboxes with its options and present files, and print their names"
    parser = command(commands, "fork", fork, summary, json=True)
    names_of(parser, "sandboxes")
    parser.add_argument("--count", metavar="N", type=int, help="how many; default: 1")
    repeated(parser, "--name", "names", "NAME", "a fork's name; default: generated")

    for name, summary in (
        ("stop", "give its processes 5 seconds, kill them, and discard its files"),
        ("start", "start a stopped sandbox afresh"),
        ("delete", "kill and remove it at once; volumes and records stay"),
    ):
        parser = command(commands, name, change_state, summary)
        parser.set_defaults(step=name, force=False)
        if name != "start":
            parser.add_argument("--force", action="store_true", help="give up a remote workspace's unfetched changes")
        repeated(parser, "--label", "labels", "K=V", "every sandbox with this label")
        names_of(parser, "sandboxes", "names", "*")

    parser = command(
        commands, "update", update, "change it while it runs; --policy replaces every rule, --allow adds one"
    )
    running.changeable_options(parser)
    names_of(parser, "sandboxes")


def list_all(api: Api, arguments: Arguments) -> None:
    found = api.call("GET", path("sandboxes"), label=arguments.labels)
    print_list(found, arguments.json, "name", "state", "image", "owner", "created", "labels")


def get(api: Api, arguments: Arguments) -> None:
    sandbox = api.call("GET", path("sandboxes", arguments.name))
    if arguments.json:
        return print_json(sandbox)
    print_rows((name, value) for name, value in _described(sandbox) if value not in (None, "", [], {}))


def _described(sandbox: dict[str, Any]) -> list[tuple[str, object]]:
    limits, usage, policy = sandbox["limits"], sandbox["usage"], sandbox["policy"]
    tokens = TokenUsage(**sandbox.get("tokens", {}))
    added = policy["added"]

    def of(used: object, limit: object) -> str:
        return f"{used} of {limit}" if used is not None else f"limit {limit}"

    return [
        *((name, sandbox[name]) for name in ("name", "id", "owner", "state", "cause", "created", "image")),
        ("digest", sandbox["image_digest"]),
        ("snapshot", sandbox.get("snapshot")),
        ("fork of", sandbox.get("forked_from")),
        ("command", shlex.join(sandbox["command"])),
        ("exit code", sandbox["exit_code"]),
        *(("incident", each) for each in sandbox["incidents"]),
        ("policy", policy["name"] or policy["file"] or (None if policy["allow"] or added else "deny everything")),
        ("rules from", added),
        ("allow", policy["allow"]),
        *(
            (name, sandbox[name])
            for name in ("credentials", "workspace", "hide", "reveal", "write_back", "mounts", "writable", "labels")
        ),
        ("read-only", sandbox["read_only"]),
        ("runtime", (sandbox["runtime"] == "gvisor" and "gvisor") or None),
        *(("volume", f"{each['name']}:{each['path']}") for each in sandbox["volumes"]),
        *((f"port {each['port']}", each["url"] or "-") for each in sandbox["ports"]),
        *(("host port", each) for each in sandbox.get("host_ports", ())),
        (
            "cpu",
            f"limit {format_millicpu(limits['millicpu'])}" + (f", {usage['cpu_seconds']:.1f} s used" if usage else ""),
        ),
        ("memory", of(usage and size(usage["memory"]), format_size(limits["memory"]))),
        ("pids", of(usage and usage["pids"], limits["pids"] or "the node's limit")),
        ("disk", of(size(usage["disk"]) if usage and usage["disk"] is not None else None, format_size(limits["disk"]))),
        ("model calls", f"{tokens.calls:,}, with {tokens}" if tokens.calls else None),
        ("budget", sandbox.get("budget") and f"{sandbox['budget']:,} tokens"),
        ("not enforced", sandbox["unenforced"]),
        *((name.replace("_", "-"), sandbox[name] and f"{sandbox[name]:g} s") for name in ("auto_stop", "auto_delete")),
    ]


def logs(api: Api, arguments: Arguments) -> None:
    with api.open("GET", path("sandboxes", arguments.name, "logs")) as reply:
        output = reply.read()
    if arguments.json:
        print_json({"output": output.decode(errors="replace")})
    elif sys.stdout.isatty():  # Nobody is talking to the agent here, so it does not get to steer the terminal.
        for line in output.decode(errors="replace").splitlines():
            print(printable(line.expandtabs()))
    else:
        sys.stdout.buffer.write(output)


def proxy_url(api: Api, arguments: Arguments) -> None:
    found = api.call("GET", path("sandboxes", arguments.name, "proxy-url"))
    print_json(found) if arguments.json else print(found["url"])


def expose(api: Api, arguments: Arguments) -> None:
    url = finish(creation.expose(api, arguments.name, str(arguments.port)))
    print_json({"port": arguments.port, "url": url}) if arguments.json else print(url)


def snapshot(api: Api, arguments: Arguments) -> None:
    _sync(api, finish(HostSide.named(api, arguments.name)))
    made = finish(creation.snapshot(api, arguments.name, arguments.snapshot))
    print_json(made) if arguments.json else print(made["name"])


def fork(api: Api, arguments: Arguments) -> None:
    names = list(arguments.names)
    count = len(names) or 1 if arguments.count is None else arguments.count
    if len(names) > count > 0:
        arguments.parser.error("there are more names than --count; drop one of the two")
    forks = [{"name": each} for each in (names + [None] * creation.fork_count(count))[:count]]
    _sync(api, finish(HostSide.named(api, arguments.name)))
    made = finish(creation.fork(api, arguments.name, forks))
    print_json(made) if arguments.json else print(*(each["name"] for each in made), sep="\n")


def change_state(api: Api, arguments: Arguments) -> int:
    from concurrent.futures import ThreadPoolExecutor

    names = list(dict.fromkeys(arguments.names))
    if bool(names) == bool(arguments.labels):
        arguments.parser.error("give either names or --label")
    if arguments.labels:
        names = [each["name"] for each in api.call("GET", path("sandboxes"), label=arguments.labels)]

    def change(name: str) -> None:
        host_side = None if arguments.force else finish(HostSide.named(api, name))
        if host_side is not None and arguments.step != "start":
            if line := finish(host_side.end(api.waiter, arguments.step)):
                say(line)
        elif arguments.step == "delete":
            api.call("DELETE", path("sandboxes", name))
        else:
            for warning in api.call("POST", path("sandboxes", name, arguments.step))["warnings"]:
                api.warn(warning)
            _sync(api, host_side)

    with ThreadPoolExecutor(32) as threads:  # Each `stop` may wait 5 seconds.
        changes = {name: threads.submit(change, name) for name in names}
        return for_each(names, lambda name: changes[name].result() or print(name))


def update(api: Api, arguments: Arguments) -> None:
    timers = arguments.auto_stop, arguments.auto_delete
    finish(creation.update(api, arguments.name, arguments.policy, arguments.allow, *timers, arguments.budget))


def copy(api: Api, arguments: Arguments) -> None:
    from stockade.client import copying

    source, destination = _in_sandbox(arguments.source), _in_sandbox(arguments.destination)
    if source and not destination and arguments.destination:
        _sync(api, finish(HostSide.named(api, source[0])))
        copying.copy_out(api, *source, arguments.destination)
    elif destination and not source:
        _sync(api, host_side := finish(HostSide.named(api, destination[0])))
        copying.copy_in(api, destination[0], arguments.source, destination[1])
        _sync(api, host_side)
    else:
        arguments.parser.error("exactly one side must be NAME:/path (write ./a:b for a local name with a colon)")


def _sync(api: Api, host_side: HostSide | None) -> None:
    if host_side is not None and (problem := finish(host_side.sync(api.waiter))["line"]):
        api.warn(problem)


def _in_sandbox(text: str) -> tuple[str, str] | None:
    name, colon, inner = text.partition(":")
    return (name, inner or ".") if colon and is_name(name) else None
