"""Writes the files in a sandbox's home that hold placeholders: credentials' login files, and an agent's first settings.

Invariant 8: the sandbox's own user writes them.
"""

import asyncio
import contextlib
import json
import posixpath
import re

from stockade.drivers.driver import Command
from stockade.model import limits
from stockade.model.errors import SandboxFailed, StockadeError
from stockade.model.spec import FILE_TOOLS, WORKSPACE
from stockade.server.registry import Sandbox

_PRIVATE = "/dev/shm/.logins"  # No volume can be mounted there.
# $0 is busybox, $1 the path, and $2 its folder.
_REPLACE = 'umask 077; $0 mkdir -p "$2" && $0 rm -f "$1" && exec $0 cat >"$1"'
# Sandboxes that share a volume make the same link in it, and each finds its own file behind that.
_LINK = f"""umask 077; own="{_PRIVATE}$1"; $0 mkdir -p "$2" "{_PRIVATE}$2" && $0 cat >"$own" || exit 1
    [ "$($0 readlink "$1")" = "$own" ] || $0 ln -fnsT "$own" "$1" || [ "$($0 readlink "$1")" = "$own" ]"""
_IF_MISSING = """[ -e "$1" -o -L "$1" ] && exec $0 cat >/dev/null
    umask 077; $0 mkdir -p "$2" && new=$($0 mktemp "$1.XXXXXX") && $0 cat >"$new" && exec $0 mv -T "$new" "$1" """
# The input is a script for sed, $1 is the workspace, and settings files follow.
_RENEW = """new=$($0 cat); old=$(echo "$new" | $0 cut -d '|' -f 2); top=$1; shift
    for file in "$top"/.env* "$top"/*/.env* "$@"; do
        [ -f "$file" -a ! -L "$file" ] && $0 head -c 1048576 "$file" | $0 grep -qF -e "$old" && $0 sed -i "$new" "$file"
    done; exit 0"""
_DISTINCT = 16  # A shorter end of a placeholder may stand in a file by chance.
_MARK = re.compile(r"\{\{(\w+)(?::([1-9][0-9]{0,3}))?\}\}")


async def write_new(sandbox: Sandbox) -> None:
    """The login files that it has not been given since its start. Raises SandboxFailed."""
    for path, text in sandbox.login_files.items():
        if sandbox.access is not None and sandbox.written_files.get(path) != text:
            is_shared = any(path.startswith(f"{each.path}/") for each in sandbox.stored.spec.volumes)
            await _write(sandbox, _LINK if is_shared else _REPLACE, path, text, "login file")
            sandbox.written_files[path] = text


async def write_first_settings(sandbox: Sandbox) -> None:
    """Those that the home lacks."""
    for path, template in sandbox.stored.spec.first_settings.items():
        await _write(sandbox, _IF_MISSING, path, filled(sandbox, template), "settings file")


def filled(sandbox: Sandbox, template: str) -> str:
    """`{{VAR}}` becomes a placeholder, `{{VAR:20}}` its end, and `{{workdir}}` a JSON string. Other marks stay."""
    spec = sandbox.stored.spec
    values = {**sandbox.variables, "workdir": json.dumps(spec.workdir or spec.workspace_paths[-1], ensure_ascii=False)}
    return _MARK.sub(lambda mark: values[mark[1]][-int(mark[2] or 0) :] if mark[1] in values else mark[0], template)


async def replace_former_placeholders(sandbox: Sandbox) -> None:
    """A snapshot's `.env` files and first settings hold the placeholders of the sandbox that it was taken of."""
    spec = sandbox.stored.spec
    pairs = {name: (old, new) for name, old in spec.former_placeholders.items() if (new := sandbox.variables.get(name))}
    if not pairs:
        return
    marks = (mark for template in spec.first_settings.values() for mark in _MARK.finditer(template))
    ends = [(pairs[mark[1]], int(mark[2])) for mark in marks if mark[1] in pairs and int(mark[2] or 0) >= _DISTINCT]
    changes = [*pairs.values(), *((old[-length:], new[-length:]) for (old, new), length in ends)]
    script = "".join(f"s|{old}|{new}|g\n" for old, new in changes)  # No placeholder has a `|`, `&` or backslash.
    await _write(sandbox, _RENEW, WORKSPACE, script, "new placeholders in", tuple(spec.first_settings))


async def _write(
    sandbox: Sandbox, script: str, path: str, text: str, what: str, further: tuple[str, ...] | None = None
) -> None:
    assert sandbox.access is not None
    further = (posixpath.dirname(path),) if further is None else further
    command = Command((FILE_TOOLS, "sh", "-c", script, FILE_TOOLS, path, *further), {}, "/")
    try:
        with contextlib.closing(await sandbox.access.exec(command)) as process:
            async with asyncio.timeout(limits.STOP_SECONDS):
                await process.write(text.encode(errors="replace"))
                process.end_input()
                problem = await process.wait() and "something in the home is in its way"
    except (StockadeError, OSError) as error:
        problem = f"{str(error) or 'it took too long'} (this needs a static busybox on the host)"
    if problem:
        raise SandboxFailed(f"cannot write the {what} {path}: {problem}")
