"""Short ways to use the SDK against one of the lab's installs."""

import contextlib
import os
from pathlib import Path
from unittest import mock

from stockade import Sandbox


def pointed_at(install):
    """For a `with` block in which the SDK reaches `install`."""
    return mock.patch.dict(os.environ, install.env, clear=True)


def create(install, **options):
    """A sandbox that stays until it is deleted, or the install is closed."""
    with pointed_at(install):
        return Sandbox.create(keep=True, **options)


def output(box, command, **options):
    """The text that a command prints. It must succeed."""
    result = box.exec(command, **options)
    assert result.exit_code == 0, result
    return result.stdout.decode().strip()


def first_processes(install):
    """Of the install's sandboxes and spares, by their ids in the lab."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (folder / "cmdline").read_bytes().startswith(b"/.stockade/init"):
                name = (folder / "root/etc/hostname").read_text().strip().removeprefix("box-")
                found += [int(folder.name) for _ in install.home.glob(f"sandboxes/{name}*")]
    return found
