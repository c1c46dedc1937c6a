"""A project's `stockade.yaml`: a profile that `stockade agent` reads once the user has confirmed it.

A cloned repository is not trusted, and these options can hand out the user's secrets and folders. So a confirmation
holds for one folder, one text, the text of the policy that it names, and the places that its paths lead to.
"""

import contextlib
import hashlib
import json
import os
from dataclasses import dataclass
from typing import Any

from stockade.client.local_files import read_text
from stockade.client.profile import parse_profile
from stockade.install import home
from stockade.model.errors import InvalidInput
from stockade.model.options import AGENT_OPTIONS, OPTIONS

NAMES = ("stockade.yaml", "stockade.yml")
_OF_RUN = ("command", "rm")  # The file can serve `run --profile` too.


@dataclass(frozen=True, slots=True)
class ProjectFile:
    """As it was read, once. What is confirmed is what is used."""

    path: str
    text: str
    options: dict[str, Any]
    policy_text: str | None

    @classmethod
    def of(cls, path: str, text: str) -> "ProjectFile":
        is_blank = all(line.lstrip().startswith("#") for line in text.splitlines() if line.strip())
        options = {} if is_blank else parse_profile(text, path)
        folder = os.path.dirname(path)
        if os.path.realpath(options.pop("workspace", folder)) != folder:
            raise InvalidInput(f"{path}: the workspace is the file's own folder; remove `workspace`")
        options = {name: value for name, value in options.items() if name not in _OF_RUN}
        options |= {"mounts": list(map(os.path.realpath, options["mounts"]))} if "mounts" in options else {}
        policy = options.get("policy", "")
        return cls(path, text, options, _read(policy, "policy") if os.path.isabs(policy) else None)

    @property
    def as_flags(self) -> list[str]:
        """What it comes to, with no comment or layout to mislead, and with each link followed."""
        flags = []
        for name, value in self.options.items():
            flag = (OPTIONS | AGENT_OPTIONS)[name].flags[-1]
            if isinstance(value, bool):
                flags += [flag] * value
            elif isinstance(value, dict):
                flags += [f"{flag} {key}={each}" for key, each in value.items()]
            elif isinstance(value, list):
                flags += [f"{flag} {each}" for each in value]
            else:
                flags.append(f"{flag} {value}")
        return flags

    @property
    def is_confirmed(self) -> bool:
        with contextlib.suppress(FileNotFoundError), open(self._note, "rb") as note:
            return note.read() == self._digest
        return not self.options

    def confirm(self) -> None:
        os.makedirs(os.path.dirname(self._note), 0o700, exist_ok=True)
        with open(self._note, "wb") as note:
            note.write(self._digest)

    @property
    def was_confirmed_before(self) -> bool:
        return os.path.exists(self._note)

    @property
    def _note(self) -> str:
        folder = home.make_home(home.home_folder())
        return os.path.join(folder, "confirmed", hashlib.sha256(os.fsencode(self.path)).hexdigest())

    @property
    def _digest(self) -> bytes:
        return hashlib.sha256(json.dumps([self.text, self.options, self.policy_text]).encode()).hexdigest().encode()


def in_folder(folder: str) -> ProjectFile | None:
    """The folder's own, or else the nearest above it in its repository."""
    folders, users_home = [os.path.realpath(folder)], os.path.realpath(os.path.expanduser("~"))
    while not os.path.lexists(f"{folders[-1]}/.git"):
        if (parent := os.path.dirname(folders[-1])) in (folders[-1], users_home):
            del folders[1:]
            break
        folders.append(parent)
    return next(filter(None, map(_in, folders)), None)


def _in(folder: str) -> ProjectFile | None:
    paths = [path for name in NAMES if os.path.lexists(path := os.path.join(folder, name))]
    if len(paths) > 1:
        raise InvalidInput(f"{folder} has both {' and '.join(NAMES)}; keep one")
    return ProjectFile.of(paths[0], _read(paths[0], "project's options")) if paths else None


def _read(path: str, what: str) -> str:
    if os.path.exists(path) and not os.path.isfile(path):  # A link to a terminal or a pipe would keep us waiting.
        raise InvalidInput(f"{path} is not a regular file; replace it with one")
    return read_text(path, what)
