"""`stockade audit verify`, `export` and `key`: the commands that show that the audit trail was not altered."""

import dataclasses
import json
import os
import sys
from typing import Any

from stockade.cli.output import counted, print_json, print_rows, say
from stockade.cli.parsing import Arguments
from stockade.client.api import Api, path
from stockade.model import limits
from stockade.model.errors import InvalidInput, Unavailable

_KEY_CHARACTERS = 4096
_KEY_FIX = "give the line that `stockade audit key` prints, or a file that holds it in UTF-8"


def key(api: Api, arguments: Arguments) -> None:
    answer = api.call("GET", path("audit", "key"))
    if arguments.json:
        print_json(answer)
    elif arguments.all:
        print_rows(
            [(answer["key"], "now"), *((each["key"], f"until {each['until'][:19]}Z") for each in answer["former"])]
        )
    else:
        print(answer["key"])


def export(api: Api, _: Arguments) -> None:
    line = b"{}"
    with api.open("GET", path("audit", "export")) as reply:
        if warning := reply.headers.get("stockade-warning"):
            api.warn(json.loads(warning))
        for line in reply.lines():
            sys.stdout.buffer.write(line + b"\n")
    if (last := json.loads(line)).get("checkpoint") != "end":
        raise Unavailable(last.get("problem", "the export was cut short; run it again"))


def verify(api: Api, arguments: Arguments) -> int:
    if (arguments.file is None) != (arguments.key is None):
        arguments.parser.error("--file and --key go together: `audit export` prints the one, and `audit key` the other")
    if arguments.file is None:
        checked = api.call("GET", path("audit", "verify"), head=arguments.head)
    else:
        checked = _verify_file(arguments.file, arguments.key, arguments.head)
    if arguments.json:
        print_json(checked)
    elif checked["ok"]:
        if checked.get("exported"):
            removed = f", after retention had removed {counted(checked['removed'], 'record')}" * bool(
                checked["removed"]
            )
            say(f"it was exported at {checked['exported'][:19]}Z{removed}")
        say(f"the chain of {checked['records']} records is intact; keep this head elsewhere, for --head")
        print(checked["head"])
    else:
        say(f"the {'file does not verify' if arguments.file else 'audit trail is not intact'}: {checked['problem']}")
    return 0 if checked["ok"] else 1


def _verify_file(name: str, given_key: str, head: str | None) -> dict[str, Any]:
    from stockade.audit import signed_file  # Its libraries would slow down every other `audit` command.

    if (public_key := signed_file.parse_key(given_key) or signed_file.parse_key(_read_key_file(given_key))) is None:
        raise InvalidInput(f"the file of --key holds no Ed25519 public key; {_KEY_FIX}")
    earlier_head = None if head is None else signed_file.parse_head(head)
    try:
        with open(os.dup(0) if name == "-" else name, encoding="utf-8-sig", errors="surrogateescape") as file:
            lines = iter(lambda: file.readline(limits.EXPORTED_LINE), "")
            return dataclasses.asdict(signed_file.verify(lines, public_key, earlier_head))
    except OSError as error:
        raise InvalidInput(f"--file {name}: {error.strerror}; name what `stockade audit export` printed") from None


def _read_key_file(name: str) -> str:
    try:
        with open(name, encoding="utf-8-sig", errors="replace") as file:
            return file.read(_KEY_CHARACTERS)
    except OSError as error:  # The name is not shown: it may be a secret that was pasted by mistake.
        raise InvalidInput(
            f"--key is neither a whole public key nor a readable file ({error.strerror}); {_KEY_FIX}"
        ) from None
