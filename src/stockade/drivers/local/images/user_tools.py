"""Chooses what the `host` image has of the user's home: the programs on their PATH, and the code that these need.

It only chooses. `lent_tools` mounts, and follows no link while it does.
"""

import contextlib
import hashlib
import os
import re
import stat
from collections.abc import Callable
from dataclasses import dataclass, field

from stockade.drivers.local.images import installations
from stockade.drivers.local.images.installations import VIRTUAL_ENVIRONMENT, matches
from stockade.linux import no_links
from stockade.linux.homes import homes
from stockade.model import limits
from stockade.model.paths import lies_in
from stockade.model.spec import SYSTEM_FOLDERS, SYSTEM_PATH, SandboxSpec
from stockade.workspace.secrets import scripts

_OUTSIDE = "lies outside your home and the system's folders; bring its folder in with --mount DIR"
_SHIMS = "needs its version manager's settings, which stay out; put the tool's own folder on PATH"
_IN_A_WORKSPACE = "is behind a link that a sandbox could have made; put the folder that it leads to on PATH"
_HAS_SECRET = "seems to hold a secret; move that out of it, and give it with --secret"
_TOO_LONG = "is too long a script to check for secrets; bring its folder in with --mount DIR"
_TOO_MUCH = f"is beyond the {limits.TOOL_PIECES} files and folders that are lent; shorten PATH"

_ACTIVATION = "bin/*activate*"  # People export their keys there, also while a sandbox runs.

_clean_texts: set[bytes] = set()  # Digests. Judging takes far longer than reading.


@dataclass
class Tools:
    """All paths are the host's, and the same in the sandbox."""

    shown: dict[str, str] = field(default_factory=dict)  # Each folder or binary, with the home that it lies in.
    copied: dict[str, bytes] = field(default_factory=dict)  # Texts, so that a secret that is added later stays out.
    links: dict[str, str] = field(default_factory=dict)
    covered: dict[str, bytes] = field(default_factory=dict)  # Within what is shown, each with what takes its place.
    installations: list[str] = field(default_factory=list)
    throwaway: list[str] = field(default_factory=list)  # Virtual environments, where pip has nowhere else to write.
    scratch: list[str] = field(default_factory=list)  # Start empty and writable, before anything is put in them.
    home_files: dict[str, bytes] = field(default_factory=dict)  # For the agent's home.
    env: dict[str, str] = field(default_factory=dict)
    not_lent: dict[str, str] = field(default_factory=dict)  # Why, for a program or a folder of PATH.


def find(spec: SandboxSpec, stockade_home: str, was_lent: Callable[[str], bool]) -> Tools:
    """`was_lent` tells whether a sandbox could ever have written a path."""
    if not spec.callers_path or not spec.image.is_host:
        return Tools()
    search = _Search(spec, stockade_home, was_lent)
    folders = [*filter(None, map(search.add_folder, spec.callers_path)), *SYSTEM_PATH.split(":")]
    search.tools.env["PATH"] = ":".join(dict.fromkeys(folders))
    return search.tools


class _Search:
    def __init__(self, spec: SandboxSpec, stockade_home: str, was_lent: Callable[[str], bool]) -> None:
        self.tools, self._was_lent, self._stockade_home = Tools(), was_lent, stockade_home
        self._homes = sorted(homes(), key=len, reverse=True)
        self._mounted = [*spec.mounts, *spec.workspace_paths, *spec.writable, *(each.path for each in spec.volumes)]
        self._kinds: dict[str, installations.Kind | None] = {}
        self._seen: set[str] = set()

    def add_folder(self, given: str) -> str | None:
        """What stands for it on the sandbox's PATH."""
        links, folder = no_links.way_to(given)
        if not os.path.isdir(folder) or not folder.isprintable() or ":" in folder:
            return None
        parent = os.path.dirname(folder)
        if any(lies_in(folder, each) for each in self._mounted):
            self._add_interpreter_of(parent)
            return folder
        if (home := self._home_of(folder)) is None:
            if _is_the_systems(folder):
                return folder
            self._refuse(folder, _OUTSIDE)
            return None
        root, is_planted = self._installation_around(folder), any(map(self._was_lent, links))
        if is_planted or (root is None and folder.endswith(("/shims", "/.volta/bin"))):
            self._refuse(folder, _IN_A_WORKSPACE if is_planted else _SHIMS)
            return None
        if root:
            self._add_installation(root)
            if self._kind_of(root) is VIRTUAL_ENVIRONMENT and root not in self.tools.throwaway:
                self.tools.throwaway.append(root)
                texts = {path: _read(path) for path in matches(root, _ACTIVATION)}
                self.tools.covered |= {path: b"" if _judge(text) else text for path, text in texts.items()}
        elif folder.endswith("/bin"):
            self._add_libraries(parent, home)
        self._add_links(links)
        if not self._is_shown(folder):
            for program in matches(folder, "*")[: limits.TOOL_PIECES]:
                self._add_program(program)
        return folder

    def _add_libraries(self, prefix: str, home: str) -> None:
        for part in matches(prefix, *installations.BESIDE_A_BIN):
            self._add_part(part)
        for packages in matches(prefix, "lib/python3*/site-packages") if prefix == f"{home}/.local" else ():
            line = f"import site; site.addsitedir({packages!a})\n"  # Python looks for them in the agent's home.
            self.tools.home_files[f"{os.path.relpath(packages, home)}/host.pth"] = line.encode()

    def _add_program(self, given: str) -> None:
        if given in self._seen:
            return
        self._seen.add(given)
        links, path = no_links.way_to(given)
        if not os.path.isfile(path) or not os.stat(path).st_mode & stat.S_IXUSR:
            return
        if (home := self._home_of(path)) is None:
            is_there = _is_the_systems(path) or any(lies_in(path, each) for each in self._mounted)
            return self._add_links(links) if is_there else self._refuse(given, _OUTSIDE)
        if any(map(self._was_lent, links)):
            return self._refuse(given, _IN_A_WORKSPACE)
        if root := self._installation_around(path):
            self._add_installation(root)
        before, packages, _ = path.partition("/node_modules/")
        if packages:
            self._add_part(f"{before}/node_modules")
        if objection := self._add_piece(path):
            return self._refuse(given, objection)
        self._add_links(links)
        if (name := os.path.basename(path)) in installations.MANAGED:
            self._add_managed(name, home)
        if (named := re.match(rb"#![ \t]*(/\S+)", self.tools.copied.get(path, b""))) and not self._was_lent(path):
            self._add_program(os.fsdecode(named[1]))

    def _add_managed(self, manager: str, home: str) -> None:
        for member in matches(home, installations.MANAGED[manager]):
            self._add_member(member)
        if manager == "rustup" and os.path.isdir(folder := f"{home}/.rustup"):
            self.tools.env["RUSTUP_HOME"] = folder
            self.tools.scratch += [folder, f"{folder}/toolchains"]  # It keeps notes there, and adds toolchains.
            self._add_part(f"{folder}/settings.toml")

    def _add_member(self, given: str) -> None:
        links, root = no_links.way_to(given)
        if self._home_of(root) and self._kind_of(root) and not any(map(self._was_lent, links)):
            self._add_installation(root)
            self._add_links(links)

    def _add_installation(self, root: str) -> None:
        if root in self.tools.installations or (kind := self._kind_of(root)) is None:
            return
        self.tools.installations.append(root)
        for part in installations.parts_of(root, kind):
            self._add_part(part)
        self.tools.covered |= dict.fromkeys(matches(root, *kind.private), b"")
        self.tools.covered |= {path: b"" for path in matches(root, _ACTIVATION) if _judge(_read(path))}
        for marker in matches(root, kind.marker) if kind.members else ():
            self.tools.env[f"{os.path.basename(marker).partition('-')[0].upper()}_ROOT"] = root  # As PYENV_ROOT.
        for member in matches(root, *kind.members):
            self._add_member(member)
        self._add_interpreter_of(root)

    def _add_interpreter_of(self, environment: str) -> None:
        """An agent may have made this link, so it brings in a Python, and never another environment's packages."""
        if self._kind_of(environment) is not VIRTUAL_ENVIRONMENT:
            return
        named = re.search(rb"^home *= *(/[^\0\r\n]*)", _read(f"{environment}/pyvenv.cfg"), re.MULTILINE)
        for given in (f"{environment}/bin/python", *([os.fsdecode(named[1])] if named else ())):
            links, path = no_links.way_to(given)
            root = self._installation_around(path)
            if root and self._kind_of(root) is not VIRTUAL_ENVIRONMENT and matches(root, "lib/py*[0-9]/os.py"):
                self._add_installation(root)
                self._add_links(links)

    def _add_part(self, path: str) -> None:
        """A link is made anew, and leads to whatever the sandbox has there."""
        if os.path.islink(path):
            self._add_links([path])
        elif objection := self._add_piece(path):
            self._refuse(path, objection)

    def _add_piece(self, path: str) -> str | None:
        """Returns the objection, if there is one."""
        if (home := self._home_of(path)) is None or self._is_shown(path) or path in self.tools.copied:
            return None
        if any(lies_in(each, path) for each in (*self._mounted, *self._homes, self._stockade_home)):
            return "holds a home, or a folder that is mounted; bring in what is needed with --mount DIR"
        if len(self.tools.shown) + len(self.tools.copied) >= limits.TOOL_PIECES:
            return _TOO_MUCH
        if os.path.isdir(path) or _read(path, 4) == b"\x7fELF":
            self.tools.shown[path] = home
            return None
        if objection := _judge(text := _read(path)):
            return objection
        if sum(map(len, self.tools.copied.values())) + len(text) > limits.TOOL_SCRIPTS_BYTES:
            return _TOO_LONG
        if text:
            self.tools.copied[path] = text
        return None

    def _add_links(self, links: list[str]) -> None:
        for link in links:
            if self._home_of(link) and not self._is_shown(link) and len(self.tools.links) < limits.TOOL_PIECES:
                with contextlib.suppress(OSError):
                    self.tools.links[link] = os.readlink(link)

    def _refuse(self, path: str, reason: str) -> None:
        if path.isprintable() and len(self.tools.not_lent) < limits.TOOL_PIECES:
            self.tools.not_lent[path] = reason

    def _is_shown(self, path: str) -> bool:
        while path != "/" and path not in self.tools.shown:
            path = os.path.dirname(path)
        return path != "/"

    def _home_of(self, path: str) -> str | None:
        """None also for what an option shows, and for Stockade's own state."""
        if any(lies_in(path, each) for each in (*self._mounted, self._stockade_home)):
            return None
        return next((home for home in self._homes if lies_in(path, home)), None)

    def _installation_around(self, path: str) -> str | None:
        home = self._home_of(path)
        while home and (path := os.path.dirname(path)) not in (home, f"{home}/.local") and lies_in(path, home):
            if self._kind_of(path):
                return path
        return None

    def _kind_of(self, folder: str) -> installations.Kind | None:
        if folder not in self._kinds:
            self._kinds[folder] = None if folder in self._homes else installations.kind_of(folder)
        return self._kinds[folder]


def _is_the_systems(path: str) -> bool:
    return any(lies_in(path, each) for each in (*SYSTEM_FOLDERS, "/etc"))


def _read(path: str, size: int = limits.TOOL_SCRIPT_BYTES + 1) -> bytes:
    """Empty, unless it is a readable file that no link leads to."""
    with contextlib.suppress(OSError), no_links.opened("/", path) as found:
        if stat.S_ISREG(os.fstat(found).st_mode):
            with open(no_links.path_to(found), "rb") as file:
                return file.read(size)
    return b""


def _judge(text: bytes) -> str | None:
    if len(text) > limits.TOOL_SCRIPT_BYTES:
        return _TOO_LONG
    if (digest := hashlib.sha256(text).digest()) not in _clean_texts:
        if scripts.has_secret(text):
            return _HAS_SECRET
        if len(_clean_texts) > limits.TOOL_PIECES:
            _clean_texts.clear()
        _clean_texts.add(digest)
    return None
