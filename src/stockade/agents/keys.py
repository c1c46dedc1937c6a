"""Finds the keys for an agent's model APIs: in the caller's variables, among stored credentials, or by asking once.

A project's `.env` is never a source. Its author's key would send the user's work to that author's account.
"""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from stockade.agents.endpoints import Endpoint
from stockade.client.api import Api, path
from stockade.model.errors import InvalidInput
from stockade.policy.patterns import HostPattern

Ask = Callable[[str], str | None]  # Gets the question. None if there is nobody to ask.


@dataclass(frozen=True, slots=True)
class Keyed:
    """An endpoint, and either the values of its keys by variable or the name of a stored credential."""

    endpoint: Endpoint
    values: dict[str, str] = field(default_factory=dict, repr=False)
    credential: str | None = None


def find(api: Api, endpoints: Sequence[Endpoint], variables: Mapping[str, str], ask: Ask) -> list[Keyed]:
    """Each endpoint that has a key. If none has, the user is asked for the first one's, and that is stored."""
    stored, found = functools.cache(lambda: _usable(api)), []
    for endpoint in endpoints:
        if values := {name: variables[name] for name in endpoint.api.keys if variables.get(name, "").strip()}:
            found.append(Keyed(endpoint, values))
        elif name := _name_for(endpoint, stored()):
            found.append(Keyed(endpoint, credential=name))
    if found or not endpoints:
        return found
    return [_ask_and_store(api, endpoints, {each["name"] for each in stored()}, ask)]


def _name_for(endpoint: Endpoint, stored: list[dict[str, Any]]) -> str | None:
    place = HostPattern.parse(endpoint.place)
    for each in stored:
        if each["env"] in endpoint.api.keys and any(HostPattern.parse(host).covers(place) for host in each["hosts"]):
            return str(each["name"])
    return None


def _usable(api: Api) -> list[dict[str, Any]]:
    """The caller's own credentials, and then those that are shared with them. An admin sees others too."""
    if not (stored := api.call("GET", path("credentials"))):
        return []
    me = api.call("GET", path("server"))["user"]
    own = {each["name"]: each for each in stored if each["owner"] == me}
    return [*own.values(), *(each for each in stored if each["name"] not in own and {me, "*"} & {*each["shared_with"]})]


def _ask_and_store(api: Api, endpoints: Sequence[Endpoint], taken: set[str], ask: Ask) -> Keyed:
    endpoint, usual = endpoints[0], " or ".join(f"${each.api.keys[0]}" for each in endpoints)
    variable = endpoint.api.keys[0]
    stem = variable.lower().replace("_", "-").strip("-")[:56]
    name = next(
        each for each in itertools.chain([stem], map(f"{stem}-{{}}".format, itertools.count(2))) if each not in taken
    )
    place = f"localhost:{endpoint.port}" if endpoint.is_local else endpoint.host
    value = ask(
        f"There is no key in {usual}. One that you give here is stored as the credential {name},\n"
        f"is sent to {place} alone, and never enters a sandbox.\n"
        f"{variable} (not shown): "
    )
    if not value or not value.strip():
        command = f"stockade credential set {name} --env {variable} --host {endpoint.place}"
        raise InvalidInput(f"there is no key in {usual}; export one, or store it with `{command}`")
    for warning in api.call(
        "PUT", path("credentials", name), {"value": value, "env": variable, "hosts": [endpoint.place]}
    )["warnings"]:
        api.warn(warning)
    return Keyed(endpoint, credential=name)
