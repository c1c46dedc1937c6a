"""`stockade audit`."""

import argparse
import json
import sys

from stockade.cli.output import print_json, print_rows, say
from stockade.cli.parsing import Arguments, Commands, command, repeated
from stockade.client import trail
from stockade.client.api import Api, path
from stockade.model import limits

_TABLE_ROWS = 200
_FILTERS = ("sandbox", "owner", "label", "since", "until", "denied")
_HEADS = ("TIME", "SANDBOX", "KIND", "VERDICT", "REASON", "WHAT", "STATUS", "DETAIL")


def register(commands: Commands) -> None:
    parser = command(commands, "audit", show, "show the audit trail, or verify it", json=True)
    parser.add_argument("--sandbox", metavar="NAME")
    parser.add_argument("--owner", metavar="USER")
    repeated(parser, "--label", "label", "K=V", "only sandboxes with this label")
    parser.add_argument("--since", metavar="TIME", help="a date, an RFC 3339 time, or how long ago, such as 10m")
    parser.add_argument("--until", metavar="TIME")
    parser.add_argument("--denied", action="store_true", help="only denials")
    parser.add_argument(
        "-n",
        "--last",
        type=int,
        metavar="N",
        help=f"only the latest N; 0 for all (default: {_TABLE_ROWS} in a table, all in JSON)",
    )
    parser.add_argument("-f", "--follow", action="store_true", help="go on printing new records")
    parser = command(parser.add_subparsers(metavar="[verify]"), "verify", verify, "check the chain, and print its head")
    # With no default of its own, which would undo a --json that stands before `verify`.
    parser.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help="print JSON")
    parser.add_argument("--head", metavar="HASH", help="a head printed earlier, which must still be in the chain")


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


def verify(api: Api, arguments: Arguments) -> int:
    if given := [name for name in (*_FILTERS, "last", "follow") if getattr(arguments, name)]:
        arguments.parser.error(f"verify checks the whole trail, so leave --{given[0]} out")
    checked = api.call("GET", path("audit", "verify"), head=arguments.head)
    if arguments.json:
        print_json(checked)
    elif checked["ok"]:
        say(f"the chain of {checked['records']} records is intact; keep this head elsewhere, for --head")
        print(checked["head"])
    else:
        say(f"the audit trail is not intact: {checked['problem']}")
    return 0 if checked["ok"] else 1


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
