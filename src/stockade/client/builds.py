"""The API calls that build an image, for `stockade image build` and `--setup`."""

import json
from collections.abc import Callable
from typing import Any

from stockade.client.api import Api, as_body, path
from stockade.client.connection import lost
from stockade.model import limits
from stockade.model.errors import error_for


async def build(api: Api, kind: str, request: dict[str, Any], show: Callable[[str], None]) -> dict[str, str]:
    """`kind` is `build` or `setup`. `show` gets each line of progress, and of the command's output."""
    body = {name: value for name, value in request.items() if name not in ("warnings", "rm")}
    built, unfinished = None, ""
    with await api.aopen("POST", path("images", kind), as_body(body)) as reply:
        while lines := await reply.next_lines():
            for message in map(json.loads, lines):
                if "output" in message:
                    *whole, unfinished = (unfinished + message["output"]).split("\n")
                    if len(unfinished) > limits.BUILD_LINE_CHARACTERS:
                        whole, unfinished = [*whole, unfinished], ""
                else:
                    whole, unfinished = [unfinished] if unfinished else [], ""
                for line in whole:  # As a terminal would leave it, and marked as the command's own.
                    show(f"{kind} | " + line.rstrip("\r").rpartition("\r")[2] + "\n")
                if "code" in message:
                    raise error_for(message["code"], message["message"])
                if "digest" in message:
                    built = dict(message)
                elif "warning" in message:
                    api.warn(message["warning"])
                elif "progress" in message:
                    show(f"{kind}: {message['progress']}\n")
    if built is None:
        raise lost()
    return built
