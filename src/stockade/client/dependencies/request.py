"""Adds what `--packages`, `--git-fetch` and `--git-push` stand for to the request for a new sandbox."""

import json
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from stockade.client.dependencies import cargo, git, go, npm, pip
from stockade.client.dependencies.access import Access
from stockade.client.dependencies.host_tools import HostTools, NoAnswer
from stockade.model.errors import InvalidInput
from stockade.model.push import is_ref, whole_ref
from stockade.model.text import printable, quoted

_TOOLS = {
    "pip": (pip.PROGRAMS, pip.configure),
    "npm": (npm.PROGRAMS, npm.configure),
    "cargo": (cargo.PROGRAMS, cargo.configure),
    "go": (go.PROGRAMS, go.configure),
}


def add_to(request: dict[str, Any], packages: Sequence[str], fetches: bool, branches: Sequence[str]) -> None:
    """What was asked for by name must work. What `auto` and `--git-fetch` cannot have is left out."""
    chosen, tools = _chosen(packages), HostTools(request.get("workspace"))
    _check_branches(branches)
    jobs: list[Callable[[], Access]] = [partial(_for_packages, tools, *each) for each in chosen.items()]
    jobs += [partial(_for_git, tools, request, branches)] if fetches or branches else []
    with ThreadPoolExecutor(len(_TOOLS) + 1) as threads:
        found = list(threads.map(lambda job: job(), jobs))
    _merge(request, found)


def _chosen(packages: Sequence[str]) -> dict[str, bool]:
    """Each tool, and whether it was named."""
    chosen: dict[str, bool] = {}
    for word in re.findall(r"[^,\s]+", ",".join(packages).lower()):
        if word == "none":
            chosen = {}
        elif word == "auto":
            chosen = dict.fromkeys(_TOOLS, False) | chosen
        elif word in _TOOLS:
            chosen[word] = True
        else:
            hint = {"uv": "pip", "yarn": "npm", "pnpm": "npm"}.get(word, f"{', '.join(_TOOLS)}, auto or none")
            raise InvalidInput(f"--packages does not know {quoted(word)}; write {hint}")
    return chosen


def _check_branches(branches: Sequence[str]) -> None:
    for branch in branches:
        if branch.startswith(("+", "-")) or not is_ref(whole_ref(branch).replace("*", "x")):
            raise InvalidInput(f"--git-push {quoted(branch)} cannot name a branch; write one like 'agent/*'")


def _for_packages(tools: HostTools, name: str, is_named: bool) -> Access:
    (programs, configure), access = _TOOLS[name], Access(name, "--packages")
    try:
        if (program := tools.find(*programs)) is not None:
            configure(access, tools, program)
        elif is_named:
            raise NoAnswer("it is not on PATH, outside the workspace; install it, or allow its index with --allow")
        return access
    except NoAnswer as error:
        cause = str(error)
    except (ValueError, TypeError, AttributeError, KeyError):  # Their text could hold a login.
        cause = "its settings have a form that is not understood; check them, or allow its index with --allow"
    if is_named:
        raise InvalidInput(printable(f"--packages {name}: {cause}"))
    return Access(name, "--packages", warnings=[f"--packages: {name} is left out: {cause}"])


def _for_git(tools: HostTools, request: dict[str, Any], branches: Sequence[str]) -> Access:
    access = Access("git", option := "--git-push" if branches else "--git-fetch")
    try:
        given = request.get("env", {}).get("GIT_CONFIG_PARAMETERS", "")
        git.configure(access, tools, request.get("workspace"), branches, given)
    except NoAnswer as error:
        if branches:
            raise InvalidInput(printable(f"{option}: {error}")) from None
        return Access("git", option, warnings=[] if isinstance(error, git.NoRemote) else [f"{option}: {error}"])
    return access


def _merge(request: dict[str, Any], found: Sequence[Access]) -> None:
    """One rule for each host, since only the first that matches a host decides."""
    rules: dict[str, dict[str, Any]] = {}
    sources: dict[str, dict[str, None]] = {}
    env, secrets, files, warnings = dict[str, str](), dict[str, str](), dict[str, str](), list[str]()
    for access in found:
        for kind, by_place in (("http", access.http), ("git", access.git)):
            for place, entries in by_place.items():
                kept = rules.setdefault(place, {"allow": place}).setdefault(kind, [])
                kept += [each for at, each in enumerate(entries) if each not in (*kept, *entries[:at])]
                sources.setdefault(place, {})[access.option] = None
        env, secrets, files = env | access.env, secrets | access.secrets, files | access.files
        warnings += access.warnings
        warnings += [
            f"{access.option}: {access.tool} has an index on this machine; add --host-port {port}"
            for port in sorted(access.local_ports)
            if str(port) not in request.get("host_ports", ())
        ]
    by_source: dict[str, list[str]] = {}
    includes = {place: listed for access in found for place, listed in access.includes.items()}
    for place, rule in rules.items():
        # Where an index shares the host, its rule goes first and keeps the sets' own for that host from deciding.
        is_needed = place not in includes or len(sources[place]) > 1
        entries = [*[rule] * is_needed, *includes.get(place, ())]
        by_source.setdefault(" and ".join(sources[place]), []).extend(f"  - {json.dumps(each)}\n" for each in entries)
    own_env = {name: value for name, value in request.get("env", {}).items() if name != "GIT_CONFIG_PARAMETERS"}
    added = {
        "added_rules": [{"source": source, "text": "rules:\n" + "".join(lines)} for source, lines in by_source.items()],
        "added_secrets": list(dict.fromkeys(key.partition("@")[0] for key in secrets)),
        "added_files": files,
        "secrets": request.get("secrets", {}) | secrets,
        "env": request.get("env", {}) | env | own_env,  # The user's -e wins. git's settings are joined already.
        "warnings": list(map(printable, dict.fromkeys(warnings))),
    }
    request |= {name: value for name, value in added.items() if value}
