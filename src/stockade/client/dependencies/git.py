"""`--git-fetch` and `--git-push`: rules for the workspace's remote, and the login from the user's credential helper.

Only the remote's URL is taken from the repository, and from its own config file alone, whose changes the workspace
holds. Which branch is checked out and which remote that follows are the agent's to change, so they choose nothing.
"""

import os
import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from stockade.client.dependencies import github
from stockade.client.dependencies.access import Access
from stockade.client.dependencies.host_tools import HostTools, NoAnswer
from stockade.client.dependencies.urls import Login, Url, login_in

_SSH = re.compile(
    r"(?:git\+)?ssh://(?:[^/@]+@)?([^/:@]+)(?::\d+)?/(.+)"  # Its port is not that of HTTPS.
    r"|(?:[^/@:]+@)?([^/:@]+):(?!//|:)/?(.+)"
)
_NO_PROMPT = {"GIT_TERMINAL_PROMPT": "0", "GIT_ASKPASS": "", "GCM_INTERACTIVE": "never"}
_LFS_READS = ("POST {}/info/lfs/objects/batch", "GET {}/info/lfs/**", "GET {}/gitlab-lfs/objects/**")
_LFS_WRITES = (
    "PUT {}/info/lfs/objects/**",
    "PUT {}/gitlab-lfs/objects/**",
    "POST {}/info/lfs/**/verify",  # Of an upload, and of locks.
)

Setting = tuple[str, str]


class NoRemote(NoAnswer):
    """There is nothing to fetch from, which is no fault unless a push was asked for."""


class _Settings(NamedTuple):
    """git's settings, by who can have written them."""

    personal: list[Setting]
    local: list[Setting]


def configure(access: Access, tools: HostTools, workspace: str | None, branches: Sequence[str], given: str) -> None:
    """`given` is the sandbox's GIT_CONFIG_PARAMETERS so far."""
    if workspace is None:
        raise NoRemote("there is no repository without a workspace; add --workspace DIR")
    if (git := tools.find("git")) is None:
        raise NoRemote("git is not installed; install it")
    settings, inside = _settings(tools, git, workspace), list[Setting]()
    fetched, pushed = _remote(settings.local)
    urls = {text: _rewritten(text, settings.personal) for text in (fetched, *([pushed] if branches else []))}
    logins: dict[str, Login | None] = {}
    real: dict[str, Login | None] = {}
    for written, text in urls.items():
        url, is_pushed = _over_https(text), bool(branches) and written == pushed
        if url.origin not in logins:
            real[url.origin] = _login(tools, git, settings.personal, url, text)
            logins[url.origin] = login = access.masked(real[url.origin], url)
            inside += [(f"credential.{url.origin}.helper", each) for each in ("", _helper(login))] if login else []
        if is_pushed and logins[url.origin] is None:
            raise NoAnswer(
                f"git's credential helper has no login for {url.origin}; store a token with "
                f"`git config --global credential.helper NAME` and one push to {url}, which must be https://"
            )
        _allow(access, url, branches if is_pushed else ())
        if branches and logins[url.origin]:
            github.configure(access, tools, url, real[url.origin], branches if is_pushed else ())
        if (shown := _as_it_enters(written)) != str(url):
            inside.append((f"url.{url}.insteadOf", shown))
    if inside:
        # Not GIT_CONFIG_KEY_0: some agents drop variables with KEY in their name, and git then fails.
        access.env["GIT_CONFIG_PARAMETERS"] = " ".join([*filter(None, [given]), *map(_parameter, inside)])


def _settings(tools: HostTools, git: str, workspace: str) -> _Settings:
    """Reading them runs nothing. It is done in the repository, for the user's `includeIf` to apply."""
    command = (git, "-C", workspace, "-c", "safe.bareRepository=explicit", "config", "--list", "-z")
    # A repository that holds the whole home has the user's own settings, and is not the project's.
    env = {"GIT_CEILING_DIRECTORIES": os.path.realpath(tools.home)}
    if (local := tools.run(*command, "--local", "--no-includes", env=env)).returncode:
        raise NoRemote(f"git finds no repository of yours at {workspace}; `git -C {workspace} status` says why")
    fields = tools.output(*command, "--show-scope", "--show-origin").split("\0")
    personal = []
    for scope, origin, entry in zip(fields[::3], fields[1::3], fields[2::3], strict=False):
        if scope in ("system", "global"):
            tools.settings_file(origin.removeprefix("file:"))
            personal.append(_setting(entry))
    return _Settings(personal, list(map(_setting, local.stdout.split("\0")[:-1])))


def _setting(entry: str) -> Setting:
    key, has_value, value = entry.partition("\n")
    return key, value if has_value else "true"


def _remote(settings: list[Setting]) -> tuple[str, str]:
    """The URLs for a fetch and for a push: of `origin`, or else of the only remote."""
    first = dict(reversed(settings))
    names = [key.removesuffix(".url") for key in first if re.fullmatch(r"remote\..+\.url", key)]
    if "remote.origin" not in names and len(names) != 1:
        raise NoRemote("the repository has no remote `origin`; add one with `git remote add origin URL`")
    name = "remote.origin" if "remote.origin" in names else names[0]
    return first[f"{name}.url"], first.get(f"{name}.pushurl", first[f"{name}.url"])


def _rewritten(text: str, settings: list[Setting]) -> str:
    """By the user's longest `url.BASE.insteadOf`."""
    found = ((re.fullmatch(r"url\.(.+)\.insteadof", key), start) for key, start in settings if text.startswith(start))
    bases = {start: key[1] for key, start in found if key}
    start = max(bases, key=len, default="")
    return bases.get(start, "") + text.removeprefix(start)


def _over_https(text: str) -> Url:
    if ssh := _SSH.fullmatch(text):
        text = "https://{}/{}".format(*filter(None, ssh.groups()))
    url = Url.parse(text)
    if url is None or url.is_local or url.is_tunnel or not url.path.removesuffix(".git").strip("/"):
        raise NoRemote("the remote is no repository on another machine; give it an https:// or SSH URL")
    return url


def _as_it_enters(written: str) -> str:
    """The workspace takes a login out of a remote's URL."""
    return re.sub(r"(?i)(?<=://)[^/@\s]*:[^/\s]*@|(?<=http://)[^/\s]*@|(?<=https://)[^/\s]*@", "", written)


def _login(tools: HostTools, git: str, settings: list[Setting], url: Url, text: str) -> Login | None:
    """From the URL, or from the user's helpers. They run outside the repository, so its own do not."""
    named = None if _SSH.fullmatch(text) else login_in(text)
    if named and named.password:
        return named
    if url.scheme != "https":
        return None
    own = [("credential.helper", ""), *(each for each in settings if each[0].startswith("credential."))]
    env = {
        **_NO_PROMPT,
        "GIT_CONFIG_PARAMETERS": " ".join(map(_parameter, [*own, ("credential.interactive", "false")])),
    }
    asked = url.with_login(named).replace(":@", "@", 1)
    lines = tools.run(git, "credential", "fill", env=env, given=f"url={asked}\n\n").stdout.split("\n")
    fields = {name: value for name, _, value in (each.partition("=") for each in lines)}
    if "password" in fields:
        return Login(fields.get("username", ""), fields["password"])
    return named if named and named.user_looks_like_a_key else None


def _helper(login: Login) -> str:
    lines = shlex.join([f"username={login.user}", f"password={login.password}"])
    return f"""!f() {{ test "$1" != get || printf '%s\\n' {lines}; }}; f"""


def _parameter(setting: Setting) -> str:
    """As `git -c` hands a setting to its children."""
    return "'" + "=".join(setting).replace("'", "'\\''") + "'"


def _allow(access: Access, url: Url, branches: Sequence[str]) -> None:
    repo = url.path.removesuffix("/.git").removesuffix(".git")
    rule: dict[str, object] = {"repo": repo, **({"push": list(branches)} if branches else {})}
    access.git.setdefault(url.place, []).insert(0, rule)  # The push's URL comes last, and may name the same one.
    for call in (*_LFS_READS, *(_LFS_WRITES if branches else ())):
        access.add(url, allow=call.format(f"{repo}.git"))
