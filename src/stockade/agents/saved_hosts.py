"""Adds a host to `allow:` in a project's `stockade.yaml`, for `stockade allow --save`. The rest stays as it was typed."""

import json
import os
import re
import stat

import yaml

from stockade.agents import project_file
from stockade.agents.project_file import ProjectFile
from stockade.model.errors import InvalidInput

_PLAIN = re.compile(r"[a-z][a-z0-9.-]*\.[a-z]+(:[0-9]+)?")


def save(folder: str, host: str) -> ProjectFile:
    """A file that the user had confirmed stays confirmed, and one that they had not does not become so."""
    path = os.path.join(os.path.realpath(folder), project_file.NAMES[0])
    before = project_file.in_folder(folder) or ProjectFile.of(path, "")
    if host in (hosts := before.options.get("allow", [])):
        return before
    by_hand = InvalidInput(f"cannot edit {before.path} safely; add {host} under `allow:` there yourself")
    try:
        after = ProjectFile.of(
            before.path, _with_host(before.text, host if _PLAIN.fullmatch(host) else json.dumps(host))
        )
    except InvalidInput:
        raise by_hand from None
    is_as_meant = (after.options, after.policy_text) == (
        {**before.options, "allow": [*hosts, host]},
        before.policy_text,
    )
    if not is_as_meant or os.path.islink(before.path):
        raise by_hand
    was_confirmed = before.is_confirmed
    _replace(before.path, after.text)
    if was_confirmed:
        after.confirm()
    return after


def _with_host(text: str, host: str) -> str:
    newline = "\r\n" if "\r\n" in text else "\n"
    root = yaml.compose(text, yaml.CBaseLoader)
    pairs = root.value if isinstance(root, yaml.MappingNode) else ()
    hosts = next((value for key, value in pairs if key.value.lower().lstrip("-") == "allow"), None)
    if hosts is None:
        ended = text if text.endswith("\n") or not text else text + newline
        indent = " " * root.start_mark.column if root else ""
        return f"{ended}{indent}allow:{newline}{indent}  - {host}{newline}"
    start, end = hosts.start_mark.index, hosts.end_mark.index
    if isinstance(hosts, yaml.ScalarNode):
        return f"{text[:start]}[{text[start:end]}, {host}]{text[end:]}"
    if hosts.flow_style:
        at = hosts.value[-1].end_mark.index if hosts.value else start + 1
        return f"{text[:at]}{', ' * bool(hosts.value)}{host}{text[at:]}"
    at = hosts.value[-1].end_mark.index
    at += len(re.split(r"\r?\n", text[at:], maxsplit=1)[0])  # Past its comment.
    return f"{text[:at]}{newline}{' ' * hosts.start_mark.column}- {host}{text[at:]}"


def _replace(path: str, text: str) -> None:
    """In one step, and with the owner that it has, or that its folder has: the caller may be root."""
    like = os.stat(path if os.path.exists(path) else os.path.dirname(path))
    draft = f"{path}.{os.urandom(4).hex()}"
    with open(draft, "x", encoding="utf-8", newline="") as file:
        try:
            file.write(text)
            file.flush()
            if os.geteuid() == 0:
                os.fchown(file.fileno(), like.st_uid, like.st_gid)
            if stat.S_ISREG(like.st_mode):
                os.fchmod(file.fileno(), stat.S_IMODE(like.st_mode))
            os.replace(draft, path)
        except OSError:
            os.unlink(draft)
            raise
