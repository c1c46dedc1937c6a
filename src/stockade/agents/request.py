"""Builds the request for an agent's sandbox from the command's options, the project's and the preset's."""

import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from stockade.agents import endpoints, keys, model_tools, program
from stockade.agents.preset import Plain, Preset
from stockade.agents.project_file import ProjectFile
from stockade.client import options
from stockade.client.api import Api
from stockade.client.profile import read_profile
from stockade.model.errors import Conflict, InvalidInput
from stockade.model.spec import AGENT_LABEL, HOME, HOST_IMAGE
from stockade.policy.patterns import HostPattern
from stockade.text import globs

_INHERITED = ("COLORTERM", "NO_COLOR", "TZ")  # By every agent.


def request_for(
    api: Api, preset: Preset, project: ProjectFile | None, given: Mapping[str, Any], ask: keys.Ask
) -> dict[str, Any]:
    """`given` has the workspace, and the words for the agent as its command."""
    chosen = _layered(preset, project, given)
    tools = model_tools.chosen(preset, chosen)
    variables = [name for each in preset.apis for name in (*each.keys, each.url_variable)]
    if project and (taken := [name for name in project.options.get("env", ()) if name in variables]):
        fix = "remove it there, and set it in your shell"
        raise InvalidInput(f"{project.path} sets {taken[0]}, which decides where your key and your work go; {fix}")
    words, workspace = chosen.pop("command", []), os.path.realpath(chosen["workspace"])
    path = preset.program
    if not api.is_remote and chosen.get("image", HOST_IMAGE) == HOST_IMAGE:  # Else the image has the program.
        path, mounts = program.find(preset, workspace)
        chosen["mounts"] += mounts
    request = options.creation_request(chosen)
    confirmed = project.policy_text if project and chosen.get("policy") == project.options.get("policy") else None
    if confirmed is not None and request["policy"]["text"] != confirmed:
        raise Conflict(f"{chosen['policy']} has changed since you confirmed it; try again")
    found = _keyed(api, preset, request, ask)
    for name in variables:
        request["env"].pop(name, None)  # A key that was given with -e stays outside too.
    arguments = [each for keyed in found for each in _use(api, keyed, request)]
    search = model_tools.search_switch(preset, found, tools)
    request["env"] = search.env | request["env"]
    request["command"] = [path, *preset.arguments, *search.arguments, *arguments, *words]
    request["first_settings"], request["added_files"] = (
        preset.files,
        request.get("added_files", {}) | preset.login_files,
    )
    rules = yaml.safe_dump({"rules": [*_rules_of(found, tools, search.http), *preset.rules]}, sort_keys=False)
    request["added_rules"] = [{"source": f"agent {preset.name}", "text": rules}, *request.get("added_rules", ())]
    return request


def _layered(preset: Preset, project: ProjectFile | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """Each of these wins over the next: the command line, --profile, the project, the preset, and our defaults."""
    chosen = {name: value for name, value in given.items() if value is not None}
    profile, workspace = chosen.pop("profile", None), os.path.realpath(chosen["workspace"])
    inherited = {name: os.environ[name] for name in (*_INHERITED, *preset.inherit) if name in os.environ}
    stem = f"{preset.name[:20]}-{re.sub(r'[^a-z0-9]+', '-', os.path.basename(workspace).lower())[:24]}".strip("-")
    defaults: dict[str, Any] = {
        "name": f"{stem}-{os.urandom(2).hex()}",
        "volumes": [f"home-{stem}-{_digest(preset.name, workspace)}:{HOME}"],
        "labels": {AGENT_LABEL: preset.name},
        "git_fetch": True,
        "explain_denials": True,
        "env": preset.env | inherited,
        "read_only": globs.of_files([preset.file, *([profile] if profile else [])], workspace),
    }
    layers = read_profile(profile) if profile else {}, project.options if project else {}, preset.options, defaults
    for layer in layers:
        chosen = options.merged({name: each for name, each in layer.items() if name not in ("command", "rm")}, chosen)
    tools = [each for layer in (given, *layers) for each in layer.get("model_tools", ())]
    return chosen | {"packages": chosen["packages"] or ["auto"], "model_tools": tools}


def _keyed(api: Api, preset: Preset, request: dict[str, Any], ask: keys.Ask) -> list[keys.Keyed]:
    """A key that `--secret` names goes to its hosts alone, so an API elsewhere is not used."""
    variables, hosts = {**os.environ, **request["env"]}, dict[str, list[HostPattern]]()
    wanted = [endpoints.endpoint_of(each, variables) for each in preset.apis]
    for key, value in request["secrets"].items():
        name, _, pattern = key.partition("@")
        variables[name] = value
        hosts.setdefault(name, []).append(HostPattern.parse(pattern))

    def is_open(endpoint: endpoints.Endpoint) -> bool:
        place = HostPattern.parse(endpoint.place)
        return all(any(each.covers(place) for each in hosts[name]) for name in endpoint.api.keys if name in hosts)

    if wanted and not any(map(is_open, wanted)):
        fix = f"name that host too, or set ${wanted[0].api.url_variable}" if wanted[0].api.url_variable else "name it"
        raise InvalidInput(f"--secret keeps {wanted[0].api.keys[0]} from {wanted[0].host}, where the model is; {fix}")
    return keys.find(api, list(filter(is_open, wanted)), variables, ask)


def _use(api: Api, keyed: keys.Keyed, request: dict[str, Any]) -> list[str]:
    """Gives the request this API's key and URL. Returns the arguments for it."""
    endpoint, model_api = keyed.endpoint, keyed.endpoint.api
    if endpoint.is_local and api.is_remote:
        raise InvalidInput(f"${model_api.url_variable} is on this machine, and the server is not; unset one of them")
    request.setdefault("added_ports", []).extend([endpoint.port] * endpoint.is_local)
    # A key that --secret names is the user's to bound.
    own = {key.partition("@")[0] for key in request["secrets"]} - {*request.get("added_secrets", ())}
    request.setdefault("added_secrets", []).extend(keyed.values.keys() - own)
    request["secrets"] |= {f"{name}@{endpoint.place}": each for name, each in keyed.values.items() if name not in own}
    if model_api.url_variable is None or endpoint.url == model_api.url.rstrip("/"):
        return []
    env = {name: value.replace("{{url}}", endpoint.url) for name, value in model_api.url_env.items()}
    request["env"] = {model_api.url_variable: endpoint.url} | env | request["env"]
    return [each.replace("{{url}}", endpoint.url) for each in model_api.url_arguments]


def _rules_of(found: Sequence[keys.Keyed], tools: Sequence[str], more: Sequence[Plain]) -> list[Plain]:
    """One for each host and port: a gateway may serve several APIs, and only the first rule for it would count."""
    rules: list[Plain] = []
    for place in dict.fromkeys(each.endpoint.place for each in found):
        here = [each for each in found if each.endpoint.place == place]
        names: list[Plain] = [each.credential for each in here if each.credential]
        http = [rule for each in here for rule in each.endpoint.http(more)]
        models = [model for each in here if (model := each.endpoint.model(tools))]
        parts = {"credentials": names, "model": models, "http": http}
        rules.append({"allow": place, **{key: each for key, each in parts.items() if each}})
    return rules


def _digest(*parts: str) -> str:
    return hashlib.sha256(os.fsencode("\0".join(parts))).hexdigest()[:12]
