"""`--git-push` on a GitHub remote: the rule set `github` in place of plain git rules, and the login for `gh`."""

import os
import re
from collections.abc import Sequence

from stockade.client.dependencies.access import Access, mark
from stockade.client.dependencies.host_tools import HostTools
from stockade.client.dependencies.urls import Login, Url
from stockade.model.github_hosts import HOST, REPO, api_of, is_hosted_by_github


def configure(access: Access, tools: HostTools, url: Url, login: Login | None, branches: Sequence[str]) -> None:
    """Does nothing for another kind of server. Only the remote that is pushed to has `branches`, and it comes last."""
    repo = REPO.fullmatch(url.path.removesuffix("/.git")[1:])
    if repo is None or url.scheme != "https" or login is None or not _is_github(tools, url):
        return
    token = login.password if login.password_is_secret else login.user
    if (variable := access.secret(token, [url._replace(host=api_of(url.host).host)])) is None:
        return
    name = f"{repo['owner']}/{repo['name']}"
    include: dict[str, object] = {"include": "github", "host": url.place, "repo": name, "push": list(branches)}
    access.includes[url.place] = [
        include,
        *(each for each in access.includes.get(url.place, ()) if each["repo"] != name),
    ]
    access.env |= {
        "GH_TOKEN" if is_hosted_by_github(url.host) else "GH_ENTERPRISE_TOKEN": mark(variable),
        "GH_NO_UPDATE_NOTIFIER": "1",  # Both would only be denied.
        "GH_TELEMETRY": "false",
        **({} if url.host == HOST else {"GH_HOST": url.authority}),
    }


def _is_github(tools: HostTools, url: Url) -> bool:
    """An enterprise server is one that the user's own `gh` knows."""
    if is_hosted_by_github(url.host) or tools.env.get("GH_HOST", "").lower() == url.authority:
        return True
    settings = tools.env.get("XDG_CONFIG_HOME") or os.path.join(tools.home, ".config")
    file = os.path.join("/", tools.env.get("GH_CONFIG_DIR") or os.path.join(settings, "gh"), "hosts.yml")
    hosts = "" if tools.is_untrusted(file) else tools.read(file)
    return re.search(rf"^{re.escape(url.authority)}:(?!\S)", hosts, re.MULTILINE | re.IGNORECASE) is not None
