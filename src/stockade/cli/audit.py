"""`stockade audit`: prints audit records, and declares the subcommands of `audit_proof.py`."""

import argparse
import json
import sys

from stockade.cli import audit_proof
from stockade.cli.output import print_rows, say
from stockade.cli.parsing import Arguments, Commands, Handler, command, repeated
from stockade.client import trail
from stockade.client.api import Api
from stockade.model import limits

_TABLE_ROWS = 200
_FILTERS = ("sandbox", "owner", "label", "since", "until", "denied", "credential")
_HEADS = ("TIME", "SANDBOX", "KIND", "VERDICT", "REASON", "WHAT", "STATUS", "DETAIL")


def register(commands: Commands) -> None:
    parser = command(commands, "audit", show, "show the audit trail, export it, or verify it", json=True)
    parser.add_argument("--sandbox", metavar="NAME")
    parser.add_argument("--owner", metavar="USER")
    repeated(parser, "--label", "label", "K=V", "only sandboxes with this label")
    parser.add_argument("--since", metavar="TIME", help="a date, an RFC 3339 time, or how long ago, such as 10m")
    parser.add_argument("--until", metavar="TIME")
    parser.add_argument("--denied", action="store_true", help="only denials")
    parser.add_argument("--credential", metavar="NAME", help="only the requests that it was injected into")
    parser.add_argument(
        "-n",
        "--last",
        type=int,
        metavar="N",
        help=f"only the latest N; 0 for all (default: {_TABLE_ROWS} in a table, all in JSON)",
    )
    parser.add_argument("-f", "--follow", action="store_true", help="go on printing new records")
    group = parser.add_subparsers(metavar="[verify | export | key]")
    verify = command(group, "verify", _unfiltered(audit_proof.verify), "check the chain, and print its head")
    command(group, "export", _unfiltered(audit_proof.export), "print the whole trail, with signed checkpoints")
    key = command(group, "key", _unfiltered(audit_proof.key), "print the public key that checks an exported trail")
    key.add_argument("--all", action="store_true", help="also the keys of exports from before each rotation")
    for each in (verify, key):
        # With no default of its own, which would undo a --json that stands before the subcommand.
        each.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help="print JSON")
    verify.add_argument("--head", metavar="HASH", help="a head printed earlier, which must still be in the chain")
    verify.add_argument("--file", metavar="FILE", help="check this export, with no server; - for standard input")
    verify.add_argument("--key", metavar="KEY", help="for --file: what `audit key` printed, or a file that holds it")


def show(api: Api, arguments: Arguments) -> None:
    if not 0 <= (arguments.last or 0) <= limits.AUDIT_PAGE:
        arguments.parser.error(f"--last takes up to {limits.AUDIT_PAGE}, or 0 for all")
    by_default = arguments.last is None and not arguments.json and arguments.since is None
    filters = {name: getattr(arguments, name) for name in _FILTERS}
    heads, widths, count = [_HEADS], list[int](), 0
    for page in trail.pages(api, filters, _TABLE_ROWS if by_default else arguments.last or None, arguments.follow):
        if arguments.json:
            sys.stdout.writelines(json.dumps(record) + "\n" for record in page)
        else:
            print_rows([*heads, *map(_row, page)], widths)
        sys.stdout.flush()
        heads, count = [], count + len(page)
    if not count and not arguments.json:
        say("no records match")
    elif by_default and count >= _TABLE_ROWS:
        say(f"these are the latest {_TABLE_ROWS} records; --last 0 shows all")


def _unfiltered(handler: Handler) -> Handler:
    def checked(api: Api, arguments: Arguments) -> int | None:
        if given := [name for name in (*_FILTERS, "last", "follow") if getattr(arguments, name)]:
            arguments.parser.error(f"this is about the whole trail, so leave --{given[0]} out")
        return handler(api, arguments)

    return checked


def _row(record: trail.Record) -> list[object]:
    host, port = record.get("host") or "", record.get("port")
    place = f"[{host}]" if ":" in str(host) and port else str(host)
    place += f":{port}" if port and (port != 443 or "method" not in record) else ""
    call = f"{record['method']} {place}{record.get('path', '')}" if "method" in record else place
    notes = [
        f"{record['count']} times" if record["count"] != 1 else None,
        f"injected {', '.join(record['credentials'])}" if "credentials" in record else None,
        f"by {record['actor']}" if "actor" in record else None,
        record.get("detail"),
        f"[{record['rule']}]" if "rule" in record else None,
    ]
    is_act = record["kind"] in ("lifecycle", "admin") and record["verdict"] == "allow"
    return [
        f"{str(record['time'])[:19]}Z",
        *(record[name] for name in ("sandbox", "kind", "verdict")),
        None if is_act else record["reason"],
        " ".join(filter(None, (record.get("action"), call))),
        record.get("status"),
        "; ".join(str(each) for each in notes if each),
    ]
