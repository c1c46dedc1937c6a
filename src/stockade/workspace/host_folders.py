"""Which folders of the host may be shown to a sandbox. For the local driver, and for a remote server's client."""

import contextlib
import json
import os
import threading
from pathlib import Path

from stockade.linux.homes import homes
from stockade.linux.no_links import way_to
from stockade.model.errors import InvalidInput
from stockade.model.paths import lies_in

_NEVER_WITHIN = ("/proc", "/sys", "/dev", "/etc", "/boot")
_NEVER_WHOLE: tuple[str, ...] = ("/run", "/var", "/var/lib", "/var/log", "/usr", "/usr/local", "/home")
_NEVER_WHOLE += tuple(f"{top}/{name}" for top in ("", "/usr") for name in ("bin", "sbin", "lib", "lib64"))
_LINKS = 40  # The kernel's own limit.


class HostFolders:
    def __init__(self, stockade_home: Path) -> None:
        self.stockade_home = os.path.realpath(stockade_home)
        self._lent_file = stockade_home / "workspaces"
        self._lock = threading.Lock()
        self._lent: set[str] = set()
        with contextlib.suppress(FileNotFoundError), self._lent_file.open() as lines:
            for line in lines:
                with contextlib.suppress(ValueError):  # Cut short by a crash, so it was never lent.
                    self._lent.add(json.loads(line))

    def check(self, given: str, option: str) -> str:
        """The folder's real path. Raises InvalidInput if it must not be shown."""
        if not os.path.isabs(given):
            raise InvalidInput(f"{option} {given}: give an absolute path")
        folder = self.resolve(given, option)
        if not os.path.isdir(folder):
            fault = "is not a folder" if os.path.exists(folder) else "does not exist"
            raise InvalidInput(f"{option} {given} {fault}; name an existing folder")
        if problem := self._objection(folder):
            raise InvalidInput(f"{option} {folder} {problem}")
        return folder

    def lend(self, folder: str) -> None:
        """Remember, before an agent gets to write there, that links in this folder may be an agent's."""
        with self._lock:
            if folder not in self._lent:
                with self._lent_file.open("a") as lines:
                    lines.write(f"\n{json.dumps(folder)}")
                self._lent.add(folder)

    def was_lent(self, path: str) -> bool:
        """Whether a sandbox could have put this there."""
        return any(str(parent) in self._lent for parent in Path(path).parents)

    def is_trusted(self, folder: str) -> bool:
        """As an entry of PATH: no sandbox could have put a program there."""
        links, end = way_to(folder)
        return os.path.isabs(folder) and not any(map(self.was_lent, (*links, f"{end}/program")))

    def _objection(self, folder: str) -> str | None:
        for home in homes():
            if _holds(folder, home):
                relation = "is a whole home" if _holds(home, folder) else f"holds the whole home {home}"
                return f"{relation}, with its keys and logins; name a folder inside it, such as the project's"
        if _holds(folder, self.stockade_home):
            return f"holds STOCKADE_HOME ({self.stockade_home}); name another folder, or move STOCKADE_HOME"
        if _holds(self.stockade_home, folder):
            return f"lies in STOCKADE_HOME ({self.stockade_home}); name a folder outside it"
        if folder in _NEVER_WHOLE or any(lies_in(folder, each) for each in _NEVER_WITHIN):
            return "is one of the system's own folders; name the folder of a project or a toolchain"
        return None

    def resolve(self, given: str, option: str) -> str:
        """Like realpath, but invariant 8 forbids following a link that a sandbox could have made."""
        resolved, pending, links = "/", given.split("/"), 0
        while pending:
            step = os.path.normpath(os.path.join(resolved, pending.pop(0)))
            if not os.path.islink(step):
                resolved = step
                continue
            if self.was_lent(step):
                raise InvalidInput(
                    f"{option} {given}: {step} is a link in a folder that a sandbox could write to; "
                    f"if you mean {os.path.realpath(given)}, name that"
                )
            if (links := links + 1) > _LINKS:
                raise InvalidInput(f"{option} {given} is a loop of links; name the folder itself")
            destination = os.readlink(step)
            pending[:0] = destination.split("/")
            resolved = "/" if destination.startswith("/") else resolved
        return resolved


def _holds(outer: str, inner: str) -> bool:
    """By identity, not by name, so that a bind mount of a folder counts as that folder."""
    return any(os.path.samefile(outer, each) for each in (Path(inner), *Path(inner).parents))
