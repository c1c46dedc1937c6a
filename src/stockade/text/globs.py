"""The glob patterns of `--read-only` and `--hide`: normalised by the server, and matched by the local driver."""

import os
import re
from collections.abc import Iterable

from stockade.model.errors import InvalidInput
from stockade.model.text import quoted

_TOKEN = re.compile(r"(?<![^/])\*\*/|\*+|\?|\[!?[^\]/\[\\]+\]|\\?.", re.DOTALL)
_RANGE = re.compile(r"(.)-(.)")


def escape(path: str) -> str:
    return re.sub(r"[*?\[\\]", r"\\\g<0>", path)


def of_files(files: Iterable[str | os.PathLike[str]], workspace: str) -> list[str]:
    """Globs for those of `files` that lie in the workspace, and for each link there that leads to one."""
    top, found = os.path.realpath(workspace), []
    for file in map(os.path.abspath, files):
        steps = [file[:at] for at, each in enumerate(f"{file}/") if each == "/" and os.path.islink(file[:at])]
        found += [os.path.join(os.path.realpath(os.path.dirname(each)), os.path.basename(each)) for each in steps]
        found.append(os.path.realpath(file))
    return [f"./{escape(each.removeprefix(f'{top}/'))}" for each in found if each.startswith(f"{top}/")]


def within(workspaces: list[str], glob: str, option: str) -> str:
    """The glob as it is kept: from the workspace's top, which has the given paths and /workspace."""
    path = glob
    for top in (*workspaces, *map(escape, workspaces), "/workspace"):
        if path.startswith(f"{top}/"):
            path = "./" + path.removeprefix(f"{top}/")
    names = [name for name in path.split("/") if name not in ("", ".")]
    while names[1:] and names[-1] == "**":
        names.pop()  # A folder covers all that is in it.
    if path.startswith(("/", "~")) or not names or ".." in names or not path.isprintable() or len(path) > 1024:
        raise InvalidInput(f"{option} {quoted(glob)} is no path in the workspace; write one like src/keys or '*.pem'")
    brackets = [token[1:-1] for token in _TOKEN.findall(path) if token[0] == "[" and token != "["]
    if any(first > last for each in brackets for first, last in _RANGE.findall(each)):
        raise InvalidInput(f"{option} {quoted(glob)} has a range that runs backwards; write one like [a-z]")
    anywhere = "/" not in path.rstrip("/") and any(token[0] in "*?" for token in _TOKEN.findall(path))
    return "/".join(["**", *names] if anywhere else names)


def expression(glob: str) -> str:
    """A regular expression that POSIX and Python read alike."""
    return "".join(map(_translated, _TOKEN.findall(glob)))


def _translated(token: str) -> str:
    if token == "**/":
        return "(.*/)?"
    if token[0] in "*?":
        return "[^/]*" if token[0] == "*" else "[^/]"
    if token[0] == "[" and token != "[":
        return f"[^{token[2:-1]}/]" if token[1] == "!" and token != "[!]" else token
    return f"\\{token[-1]}" if token[-1] in ".[\\(){*+?|^$" else token[-1]
