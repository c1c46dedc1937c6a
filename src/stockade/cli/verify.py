"""`stockade verify`: has the server test each guarantee, and prints the results."""

import os

from stockade.cli.output import Progress, cell, print_json
from stockade.cli.parsing import Arguments, Commands, command
from stockade.client import creation, local_files
from stockade.client.api import Api, path
from stockade.client.waiting import finish
from stockade.model.errors import Unavailable

_COLOURS = {"pass": 32, "warn": 33, "fail": 31}


def register(parent: Commands) -> None:
    parser = command(parent, "verify", verify, "try each guarantee from inside a throw-away sandbox", json=True)
    parser.add_argument("--image", metavar="REF", help="one that has python3; default: the install's")
    parser.add_argument("--runtime", metavar="NAME", help="runc or gvisor")


def verify(api: Api, arguments: Arguments) -> int:
    image = arguments.image and local_files.image_reference(arguments.image)
    try:
        with Progress() as progress:
            finish(creation.fetch_image(api, {"image": image or "host"}, progress))
        rows = api.call("POST", path("verification"), image=image, runtime=arguments.runtime)
    except Unavailable as error:
        rows = [{"guarantee": "prerequisites", "status": "fail", "detail": str(error)}]
    if arguments.json:
        print_json(rows)
    else:
        width = max(len(row["guarantee"]) for row in rows)
        for row in rows:
            print(f"{_shown(row['status'])}  {cell(row['guarantee']):{width}}  {cell(row['detail'])}")
    return int(any(row["status"] == "fail" for row in rows))


def _shown(status: str) -> str:
    word = cell(status).upper()
    return f"\x1b[{_COLOURS.get(status, 0)}m{word}\x1b[0m" if os.isatty(1) and not os.environ.get("NO_COLOR") else word
