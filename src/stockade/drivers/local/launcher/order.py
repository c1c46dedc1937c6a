"""Writes a command as the launcher reads it: `struct order` in `launcher.c`, its lists, and their strings."""

import itertools
import posixpath
import struct

from stockade.drivers.driver import Command
from stockade.model.spec import HOME

_POINTER = 8
_FIELDS = 4


def of(command: Command) -> bytes | None:
    """None for what only the runtime does or explains."""
    env = {**command.env, "HOME": command.env.get("HOME", HOME)}  # A runtime looks that up in /etc/passwd.
    if not env["HOME"]:  # runc fills it in, and crun does not.
        return None
    lists = _places(command.argv[0], env.get("PATH", "")), command.argv, [f"{x}={y}" for x, y in env.items()]
    try:
        texts = [each.encode() for each in (command.workdir, *itertools.chain(*lists))]
    except UnicodeEncodeError:
        return None
    if not command.workdir.startswith("/") or any(b"\0" in each for each in texts):
        return None
    *starts, end = itertools.accumulate((_POINTER * (len(each) + 1) for each in lists), initial=_POINTER * _FIELDS)
    offsets = itertools.accumulate((len(each) + 1 for each in texts), initial=end)
    pointers = [next(offsets), *starts]
    for each in lists:
        pointers += [*itertools.islice(offsets, len(each)), 0]
    return struct.pack(f"{len(pointers)}Q", *pointers) + b"\0".join(texts) + b"\0"


def _places(program: str, path: str) -> list[str]:
    """Where it is looked for, up to the first folder that is relative: runtimes differ on those."""
    if "/" in program:
        return [program]
    return [f"{folder}/{program}" for folder in itertools.takewhile(posixpath.isabs, path.split(":"))]
