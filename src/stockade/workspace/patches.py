"""Shows a held change to the user as a patch, from what the host has now. No secret of the host's is in it."""

import contextlib
import difflib
import os
from collections.abc import Callable, Iterable

from stockade.model import limits
from stockade.model.text import printable
from stockade.workspace.git import config, values
from stockade.workspace.git.values import CONFIG, INDEX
from stockade.workspace.host_access import HostAccess, is_value
from stockade.workspace.state.run import Held
from stockade.workspace.versions import Changed, Kind, Refused, Version

_MATCHED_LINES = 5000  # difflib can take quadratic time. Beyond this, all the old lines go and all the new ones come.
_COMMITS = 20


def patch_of(access: HostAccess, change: Held, content: Callable[[Held], Iterable[bytes]]) -> str:
    """Each line is printable, but for tabs."""
    if change.after is not None and change.after.kind is Kind.UNREAD:
        return ""
    try:
        lines = _of_value(access, change) if is_value(change.item) else _of_file(access, change, content)
    except (Changed, Refused, OSError):
        lines = ["(it cannot be shown, since it is changing or has gone)"]
    return "".join("\t".join(map(printable, line.split("\t"))) + "\n" for line in lines)


def _of_file(access: HostAccess, change: Held, content: Callable[[Held], Iterable[bytes]]) -> list[str]:
    item, before, after, _ = change
    modes = [f"{side} {_mode(each)}" for side, each in (("old mode", before), ("new mode", after)) if each]
    lines = [] if before and after and _mode(before) == _mode(after) else modes
    if any(each is not None and each.size > limits.PATCH_BYTES for each in (before, after)):
        return [
            *lines,
            f"(too large to show: {before.size if before else 0:,} to {after.size if after else 0:,} bytes)",
        ]
    old, new = (os.fsencode(each.content) if each and each.kind is Kind.LINK else b"" for each in (before, after))
    if after is not None and after.kind is Kind.FILE:
        new = b"".join(content(change))
    if before is not None and before.kind is Kind.FILE:
        if item.repository is not None:
            old = access.tree_of(item).read(item.name, limits.PATCH_BYTES) or b""
        elif (shown := access.inbound.read(item.name)) is None or access.inbound.is_hidden(item.name):
            lines.append("(the host's version is secret, and all of it would be replaced)")
        else:
            old = shown.data or b""
    if old == new:
        return lines
    lines += [f"--- {f'a/{item.path}' if before else '/dev/null'}", f"+++ {f'b/{item.path}' if after else '/dev/null'}"]
    if b"\0" in old + new:
        return [*lines, f"(binary: {len(old):,} to {len(new):,} bytes)"]
    was, now = (
        each.decode(errors="backslashreplace").removesuffix("\n").split("\n") if each else [] for each in (old, new)
    )
    if max(len(was), len(now)) > _MATCHED_LINES:
        return [*lines, f"@@ -1,{len(was)} +1,{len(now)} @@", *(f"-{x}" for x in was), *(f"+{x}" for x in now)]
    return lines + list(difflib.unified_diff(was, now, lineterm=""))[2:]


def _of_value(access: HostAccess, change: Held) -> list[str]:
    (name, top), before, after, _ = change
    if name.startswith(CONFIG):
        key = name.removeprefix(CONFIG)
        old = config.entering({key: before.content}, {}).get(key, "(the host's own)\0") if before else ""
        texts = ("-", old), ("+", after.content if after else "")
        return [f"{sign}{key} = {each}" for sign, text in texts for each in text.split("\0")[:-1]]
    if name.startswith(INDEX):
        return [f"{'+' if after else '-'}{name.removeprefix(INDEX)}"]
    lines = [
        f"{sign}{line}" for sign, each in (("-", before), ("+", after)) if each for line in each.content.split("\n")
    ]
    with contextlib.suppress(Refused):
        if tips := values.objects_of(name, after):
            options = ("--no-show-signature", f"-{_COMMITS}", "--format= %h %<(70,trunc)%s", *tips, "--not", "--all")
            lines += [each.rstrip() for each in access.objects(str(top)).checked.text("log", *options).splitlines()]
    return lines


def _mode(version: Version) -> str:
    return {Kind.FOLDER: f"040{version.mode:03o}", Kind.LINK: "120000"}.get(version.kind, f"100{version.mode:03o}")
