"""Points a sandbox's pip and uv at the indexes of the user's pip."""

import ast
import os
import re
from urllib.parse import urljoin

from stockade.client.dependencies import cache, downloads
from stockade.client.dependencies.access import Access
from stockade.client.dependencies.host_tools import HostTools, NoAnswer
from stockade.client.dependencies.urls import Index, basic, login_in, login_in_netrc

PROGRAMS = ("pip", "pip3")
_SETTING = re.compile(r"^(global|install|:env:)\.(index-url|extra-index-url|cert)=('.*'|\".*\")$", re.MULTILINE)
_SECTIONS = ("global", "install", ":env:")  # A later one wins.
_LINK = re.compile(r"""<a\s[^>]*?href=["']?([^"'\s>]+)""", re.IGNORECASE)
_SAMPLE = "pip"  # Any mirror has it, and its page is short.
# Runs pip with no .pth file read. One may put an editable project on the path, and with it an agent's files.
_WITHOUT_PTH = """
import runpy, site, sys
def refuse(event, arguments):
    if event == "open" and str(arguments[0]).endswith((".pth", ".start")):
        raise PermissionError
sys.addaudithook(refuse)
site.main()
runpy.run_module("pip", run_name="__main__", alter_sys=True)
"""


def configure(access: Access, tools: HostTools, program: str) -> None:
    settings = cache.answer(tools, program, "PIP_.*|PYENV_.*", _files(tools, program), lambda: _ask(tools, program))
    main = _add(access, tools, settings.get("index-url") or settings["default"], settings.get("cert"))
    extra = [_add(access, tools, each, settings.get("cert")) for each in settings.get("extra-index-url", "").split()]
    # Not pip's default, which is uv's too: uv would take it for another index than its lock file's.
    if main and (settings.get("index-url") or "@" in main):
        access.env |= {"PIP_INDEX_URL": main, "UV_INDEX_URL": main}
    if others := " ".join(filter(None, extra)):
        access.env |= {"PIP_EXTRA_INDEX_URL": others, "UV_EXTRA_INDEX_URL": others}
    if plain := [each for each in (main, *extra) if each and each.startswith("http:")]:
        access.env["PIP_TRUSTED_HOST"] = " ".join(each.split("/")[2] for each in plain)  # pip ignores them otherwise.


def _add(access: Access, tools: HostTools, text: str, ca_file: str | None) -> str | None:
    """Returns the URL for the sandbox."""
    if (url := access.index(text)) is None:
        return None
    parent, _, name = url.path.rpartition("/")
    if name.endswith("simple"):  # The files and the JSON API lie beside it.
        access.read(url._replace(path=parent))
    login = login_in(text) or login_in_netrc(tools.settings_file(tools.env.get("NETRC", f"{tools.home}/.netrc")), url)
    downloads.allow(access, Index(url, basic(login), ca_file), _find_files)
    return url.with_login(access.masked(login, url))


def _files(tools: HostTools, program: str) -> list[str]:
    shared = tools.env.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":")
    own = tools.env.get("XDG_CONFIG_HOME", f"{tools.home}/.config")
    folders = ["/etc", f"{tools.home}/.pip", os.path.dirname(os.path.dirname(program))]
    folders += [f"{each}/pip" for each in (*shared, own)]
    return [*(f"{each}/pip.conf" for each in folders), *filter(None, [tools.env.get("PIP_CONFIG_FILE")])]


def _ask(tools: HostTools, program: str) -> dict[str, str]:
    found = sorted(_SETTING.findall(_pip(tools, program, "config", "list")), key=lambda each: _SECTIONS.index(each[0]))
    settings = {name: str(ast.literal_eval(value)) for _, name, value in found}
    if not settings.get("index-url"):
        usage = _pip(tools, program, "install", "--help")
        if (default := re.search(r"--index-url <url>.*?\(default\s+(http[^\s)]+)\)", usage, re.DOTALL)) is None:
            raise NoAnswer("it does not name its index; set one with `pip config set global.index-url URL`")
        settings["default"] = default[1]
    return settings


def _pip(tools: HostTools, program: str, *arguments: str) -> str:
    """With the Python that the program names, or else the one beside it, as a version manager's shims have it."""
    named = re.match(r"#![ \t]*(/\S*python[^/\s]*)\s", tools.read(program))
    beside = (os.path.join(os.path.dirname(program), name) for name in ("python3", "python"))
    pythons = [each for each in (*(named.groups() if named else ()), *beside, tools.find("python3")) if each]
    python = next((each for each in pythons if os.access(each, os.X_OK)), None)
    if python is None or tools.is_untrusted(python):
        raise NoAnswer(f"{program} has no Python outside the workspace; put another pip first on PATH")
    done = tools.run(python, "-S", "-c", _WITHOUT_PTH, *arguments, env={"COLUMNS": "1000"})
    if done.returncode:
        raise NoAnswer(f"`pip {' '.join(arguments)}` failed; run it in / to see why")
    return done.stdout


def _find_files(index: Index) -> list[str]:
    """From a project's page (PEP 503). A private index may have only its own projects."""
    import html

    visited, text = downloads.page(index, f"/{_SAMPLE}/", "text/html")
    if text is None and (first := _LINK.search(downloads.page(index, "/", "text/html")[1] or "")):
        visited, text = downloads.page(index, f"/{first[1].rstrip('/').rpartition('/')[2]}/", "text/html")
    files = [urljoin(visited[-1], html.unescape(each)) for each in _LINK.findall(text or "")]
    return [*visited[1:], *downloads.with_redirects(index, files)]
