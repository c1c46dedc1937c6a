"""Making and changing a sandbox. Its image is pulled first, with the caller's login."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from stockade.client.api import Api, as_body, path
from stockade.client.http import lost
from stockade.client.options import PolicySource, policy_request
from stockade.model.errors import error_for

Progress = Callable[[str], None]


def fetch_image(api: Api, request: dict[str, Any], progress: Progress) -> None:
    reference = request.get("image", "host")
    if reference != "host" and not api.call("GET", path("images"), reference=reference):
        pull(api, reference, progress)


def pull(api: Api, reference: str, progress: Progress) -> dict[str, str]:
    from stockade.client.logins import logins_for

    pulled = None
    with api.open("POST", path("images"), as_body({"reference": reference, "logins": logins_for(reference)})) as reply:
        for message in map(json.loads, reply.lines()):
            if "code" in message:
                raise error_for(message["code"], message["message"])
            if "digest" in message:
                pulled = dict(message)  # Every server knows of it only when the reply ends.
            else:
                progress(f"pulling {reference}: {message['progress']}")
    if pulled is None:
        raise lost()
    return pulled


def create(api: Api, request: dict[str, Any]) -> dict[str, Any]:
    view: dict[str, Any] = api.call("POST", path("sandboxes"), request)
    for warning in view["warnings"]:
        api.warn(warning)
    return view


def update(
    api: Api,
    sandbox: str,
    policy: PolicySource | None,
    allow: Sequence[str],
    auto_stop: object,
    auto_delete: object,
) -> None:
    request = {"policy": None if policy is None else policy_request(policy), "allow": list(allow)}
    for warning in api.call(
        "PATCH", path("sandboxes", sandbox), {**request, "auto_stop": auto_stop, "auto_delete": auto_delete}
    )["warnings"]:
        api.warn(warning)
