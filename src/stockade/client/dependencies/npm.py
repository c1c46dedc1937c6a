"""Points a sandbox's npm at the registries of the user's npm: the main one, and each scope's."""

import base64
import json
import os
import re

from stockade.client.dependencies import cache, downloads
from stockade.client.dependencies.access import Access
from stockade.client.dependencies.host_tools import HostTools
from stockade.client.dependencies.urls import Index, Login, Url, basic, login_in
from stockade.model.spec import HOME

PROGRAMS = ("npm",)
_PREFIX = "npm_config_"
_REGISTRY = re.compile(r"(@[\w.~-]+:)?registry")
_LINE = re.compile(r"^[ \t]*([^\s;#=][^=\n]*?)[ \t]*=[ \t]*(?:\"(.*)\"|'(.*)'|([^;#\n]*))", re.MULTILINE)
_SAMPLE = "ms"  # Any mirror has it, and its listing is short.


def configure(access: Access, tools: HostTools, program: str) -> None:
    settings, lines = _settings(tools, program), []
    for key, text in settings.items():
        if not _REGISTRY.fullmatch(key) or (url := access.index(text)) is None:
            continue
        access.add(url, deny=f"POST {url.path}/-/npm/v1/security/**", quiet=True)  # It would send what is installed.
        scope, authorization = _authorization(settings, url, text)
        if key == "registry":
            access.env["NPM_CONFIG_REGISTRY"] = f"{url}/"
            downloads.allow(access, Index(url, authorization, settings.get("cafile")), _find_files)
        else:
            lines.append(f"{key}={url}/")
        scheme, _, token = (authorization or "").partition(" ")
        if token and (variable := access.secret(token, [url])):
            lines.append(f"{scope}:{'_auth' if scheme == 'Basic' else '_authToken'}=${{{variable}}}")
    if lines:  # Not in variables, since shells drop those with such names.
        path = f".config/stockade/npmrc-{cache.digest(lines)}"
        access.files[path] = "".join(f"{each}\n" for each in dict.fromkeys(lines))
        access.env["NPM_CONFIG_GLOBALCONFIG"] = f"{HOME}/{path}"


def _settings(tools: HostTools, program: str) -> dict[str, str]:
    """npm prints no login, nor a URL that holds one. So it names its files and its default, and we read the rest."""
    from_env = {}
    for name, value in tools.env.items():
        if name.lower().startswith(_PREFIX) and value:
            key = name[len(_PREFIX) :]
            from_env[key if key.startswith("//") else key.lower()] = value
    prefix = os.path.dirname(os.path.dirname(program))
    files = [from_env.get("userconfig", f"{tools.home}/.npmrc"), from_env.get("globalconfig", f"{prefix}/etc/npmrc")]
    settings = cache.answer(tools, program, f"{_PREFIX}.*|PREFIX", files, lambda: _ask(tools, program))

    def expanded(text: str) -> str:
        return re.sub(r"\$\{(\w+)\??\}", lambda found: tools.env.get(found[1], ""), text.strip())

    for file in (settings["globalconfig"], settings["userconfig"]):
        settings |= {expanded(key): expanded("".join(value)) for key, *value in _LINE.findall(tools.read(file))}
    return settings | from_env


def _ask(tools: HostTools, program: str) -> dict[str, str]:
    found = json.loads(tools.output(program, "config", "list", "--json", env={f"{_PREFIX}update_notifier": "false"}))
    wanted = [key for key in found if _REGISTRY.fullmatch(key) or key in ("userconfig", "globalconfig", "cafile")]
    return {key: found[key] for key in wanted if isinstance(found[key], str)}


def _authorization(settings: dict[str, str], url: Url, text: str) -> tuple[str, str | None]:
    """The header's value, and the start of its keys. As in npm, the longest path that has a login decides."""
    segments = url.path.split("/")
    for count in range(len(segments), 0, -1):
        folder = f"//{url.authority}{'/'.join(segments[:count])}"
        for scope in (f"{folder}/", folder):
            if token := settings.get(f"{scope}:_authToken"):
                return scope, f"Bearer {token}"
            if token := settings.get(f"{scope}:_auth"):
                return scope, f"Basic {token}"
            if (user := settings.get(f"{scope}:username")) and (password := settings.get(f"{scope}:_password")):
                return scope, basic(Login(user, base64.b64decode(password + "==").decode()))
    return f"//{url.authority}{url.path}/", basic(login_in(text))


def _find_files(index: Index) -> list[str]:
    visited, text = downloads.page(index, f"/{_SAMPLE}", "application/vnd.npm.install-v1+json, application/json")
    files = re.findall(r'"tarball"\s*:\s*"([^"]+)"', (text or "").replace("\\/", "/"))
    # Up to the package's name, so that what is learned holds for other packages too.
    found = [*visited[1:], *downloads.with_redirects(index, files)]
    return [re.sub(rf"/{_SAMPLE}(/.*)?$", "/", each) for each in found]
