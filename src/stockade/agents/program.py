"""Finds an agent's program on the host, and the folders that a sandbox needs for it. It never runs the program."""

import os
import re
import shutil

from stockade.agents.preset import Preset
from stockade.client.dependencies.host_tools import HostTools
from stockade.model.errors import NotFound
from stockade.model.paths import lies_in
from stockade.model.spec import SYSTEM_FOLDERS


def find(preset: Preset, workspace: str) -> tuple[str, list[str]]:
    """Its path, and what to mount. The host image has the system's folders and the tools in a home already."""
    found = shutil.which(os.path.expanduser(preset.program))
    if found is None:
        how = f"install it with `{preset.install}`" if preset.install else "install it"
        raise NotFound(f"{preset.about} is not on your PATH as `{preset.program}`; {how}")
    is_the_projects = HostTools(workspace).is_untrusted
    if is_the_projects(found := os.path.abspath(found)):  # Its links and its first line must not choose what is lent.
        return found, []
    path, mounts = _lent(found)
    if (interpreter := _interpreter(path)) and not is_the_projects(interpreter := os.path.abspath(interpreter)):
        mounts += _lent(interpreter)[1]
    return path, list(dict.fromkeys(mounts))


def _lent(found: str) -> tuple[str, list[str]]:
    real, home = os.path.realpath(found), os.path.realpath(os.path.expanduser("~"))
    folder = os.path.realpath(os.path.dirname(found))
    if any(lies_in(real, each) for each in SYSTEM_FOLDERS):
        return real, []
    if lies_in(real, home) and lies_in(folder, home) and folder in map(os.path.realpath, os.get_exec_path()):
        return os.path.join(folder, os.path.basename(found)), []
    return real, [_installation_of(real)]


def _installation_of(path: str) -> str:
    before, packages, _ = path.partition("/node_modules/")
    if packages:
        return f"{before}/node_modules"
    folder = os.path.dirname(path)
    prefix = os.path.dirname(folder)
    return prefix if os.path.isfile(f"{prefix}/pyvenv.cfg") or os.path.isdir(f"{prefix}/include/node") else folder


def _interpreter(path: str) -> str | None:
    try:
        with open(path, "rb") as file:
            line = re.match(rb"#![ \t]*(?:/usr/bin/env[ \t]+(?:-S[ \t]+)?)?([^\s\0]+)", file.read(256))
    except OSError:
        return None
    return shutil.which(os.fsdecode(line[1])) if line else None
