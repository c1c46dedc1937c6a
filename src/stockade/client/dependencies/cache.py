"""Remembers what tools and indexes have answered, in STOCKADE_HOME, so that a start need not ask again.

It holds no login: an answer that has one is asked for each time.
"""

import contextlib
import hashlib
import json
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterable
from typing import Any

from stockade.client.dependencies.host_tools import HostTools
from stockade.client.dependencies.urls import has_key_in_path
from stockade.install.home import home_folder, make_home

DAY = 24 * 3600
_FOLDER = "tool-answers"
_UNUSED_SECONDS = 90 * DAY
_LOGIN = re.compile(r"://[^/\s]*@|\?")


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def recall(key: object) -> tuple[Any, bool]:
    """The value or None, and whether it is still fresh."""
    try:
        with open(f"{make_home(home_folder())}/{_FOLDER}/{digest(key)}") as file:
            value, until = json.load(file)
        return value, time.time() < until
    except (OSError, ValueError, TypeError):
        return None, False


def keep(key: object, value: object, seconds: float) -> None:
    folder = f"{make_home(home_folder())}/{_FOLDER}"
    with contextlib.suppress(OSError):  # Then it is asked for again.
        os.makedirs(folder, 0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as file:
            json.dump([value, time.time() + seconds], file)
        os.replace(file.name, f"{folder}/{digest(key)}")
        for each in list(os.scandir(folder)):
            if each.stat().st_mtime < time.time() - _UNUSED_SECONDS:
                os.unlink(each.path)


def answer(
    tools: HostTools, program: str, variables: str, files: Iterable[str], ask: Callable[[], dict[str, str]]
) -> dict[str, str]:
    """Kept until the program, a variable that matches or one of the files changes. For a day at most, since a
    version manager's shim can come to stand for another program unseen.
    """
    env = sorted(each for each in tools.env.items() if re.fullmatch(f"PATH|HOME|{variables}", each[0], re.IGNORECASE))
    key = [program, env, [(each, _stamp(each)) for each in (program, *map(tools.settings_file, files))]]
    value, is_fresh = recall(key)
    if not is_fresh:
        value = ask()
        if not any(_LOGIN.search(each) or has_key_in_path(each) for each in value.values()):
            keep(key, value, DAY)
    return dict(value)


def _stamp(path: str) -> tuple[int, int, int] | None:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_ctime_ns
