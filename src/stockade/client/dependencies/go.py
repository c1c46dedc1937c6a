"""Points a sandbox's go at the module proxies and the checksum database of the user's go."""

import json
import re

from stockade.client.dependencies import cache
from stockade.client.dependencies.access import Access
from stockade.client.dependencies.host_tools import HostTools
from stockade.client.dependencies.urls import Url, login_in, login_in_netrc

PROGRAMS = ("go",)
_PASSED_ON = ("GOSUMDB", "GOPRIVATE", "GONOPROXY", "GONOSUMDB")


def configure(access: Access, tools: HostTools, program: str) -> None:
    file = tools.env.get("GOENV") or tools.env.get("XDG_CONFIG_HOME", f"{tools.home}/.config") + "/go/env"
    settings = cache.answer(tools, program, "GO.*", [file], lambda: _ask(tools, program))
    proxies = ""
    for entry, separator in re.findall(r"([^,|\s]+)\s*([,|]?)", settings["GOPROXY"]):
        if inside := entry if entry in ("direct", "off") else _add(access, tools, entry):
            proxies += inside + separator
    access.env["GOPROXY"] = proxies.rstrip(",|") or "off"
    access.env |= {name: settings[name] for name in _PASSED_ON if settings[name]}
    if (words := settings["GOSUMDB"].split()) and words != ["off"]:  # NAME, NAME+KEY or NAME+KEY URL.
        text = words[1] if len(words) > 1 else f"https://{words[0].partition('+')[0]}"
        if (database := Url.parse(text)) is not None:
            access.read(database)
        if len(words) > 1:
            access.env["GOSUMDB"] = f"{words[0]} {database}" if database else words[0]


def _add(access: Access, tools: HostTools, entry: str) -> str | None:
    """Returns the URL for the sandbox."""
    text = entry if "://" in entry else f"https://{entry}"
    if (url := access.index(text)) is None:
        return None
    login = login_in(text) or login_in_netrc(tools.settings_file(tools.env.get("NETRC", f"{tools.home}/.netrc")), url)
    return url.with_login(access.masked(login, url))


def _ask(tools: HostTools, program: str) -> dict[str, str]:
    return dict(json.loads(tools.output(program, "env", "-json", "GOPROXY", *_PASSED_ON, env={"GOTOOLCHAIN": "local"})))
