"""Runs the user's own pip, npm, cargo, go and git so that the workspace has no say in what runs, or in its answer.

The workspace is a stranger's repository, and an agent writes to it. So a tool runs in the root folder, where it finds
no project's settings, and without the variables and the folders of PATH that lead into the workspace.
"""

import contextlib
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Mapping

from stockade.model import limits
from stockade.model.paths import lies_in

# `npm run` and `npx` hand the project's own .npmrc to their children in these.
_FROM_NPM = re.compile(r"npm_config_.*")
_PATH_IN_A_VALUE = re.compile(r"(?<![\w/.])/[^\s:;,\"']+")


class NoAnswer(Exception):
    """A tool or an index did not say what was asked. The message holds none of its output, which may be secret."""


class HostTools:
    """The user's programs and variables, less those of one workspace."""

    def __init__(self, workspace: str | None) -> None:
        self.home = os.path.expanduser("~")
        self._untrusted = [] if workspace is None else self._with_its_repository(os.path.realpath(workspace))
        is_under_npm = "npm_execpath" in os.environ
        self.env = {
            name: value
            for name, value in os.environ.items()
            if not (is_under_npm and _FROM_NPM.fullmatch(name))
            and not any(map(self.is_untrusted, [*value.split(":"), *_PATH_IN_A_VALUE.findall(value)]))
        }
        folders = (each for each in os.get_exec_path() if os.path.isabs(each) and not self.is_untrusted(each))
        self.env["PATH"] = ":".join(folders) or os.devnull

    def _with_its_repository(self, workspace: str) -> list[str]:
        """The rest of a repository is the same stranger's. One that holds the home is the user's own."""
        folders, folder, home = [workspace], workspace, os.path.realpath(self.home)
        while not lies_in(home, folder := os.path.dirname(folder)):
            folders += [folder] if os.path.exists(f"{folder}/.git") else []
        return folders

    def is_untrusted(self, path: str) -> bool:
        """Also if it only passes through: a link in the workspace can be made to lead anywhere."""
        pending, seen = [path] if self._untrusted and os.path.isabs(path) else [], set[str]()
        while pending:
            if (step := pending.pop()) in seen or len(seen) > limits.LIST_ITEMS:
                continue
            seen.add(step)
            if any(lies_in(os.path.normpath(step), each) for each in self._untrusted):
                return True
            pending.append(folder := os.path.dirname(step))
            with contextlib.suppress(OSError):
                target = os.readlink(step)
                pending.append(os.path.normpath(os.path.join(os.path.realpath(folder), target)))
        return bool(seen) and any(lies_in(os.path.realpath(path), each) for each in self._untrusted)

    def find(self, *names: str) -> str | None:
        found = (shutil.which(name, path=folder) for name in names for folder in self.env["PATH"].split(":"))
        return next((each for each in found if each and not self.is_untrusted(each)), None)

    def settings_file(self, path: str) -> str:
        """`path`, unless an agent could have written it."""
        if self.is_untrusted(path := os.path.join("/", path)):
            raise NoAnswer(f"its settings in {path} lie in the workspace; keep them elsewhere")
        return path

    def read(self, path: str) -> str:
        """A file of settings. Empty if there is none."""
        try:
            with open(self.settings_file(path), errors="replace") as file:
                return file.read()
        except (FileNotFoundError, NotADirectoryError):
            return ""
        except OSError as error:
            raise NoAnswer(f"cannot read {path}: {error.strerror}") from None

    def output(self, program: str, *arguments: str, env: Mapping[str, str] | None = None) -> str:
        done = self.run(program, *arguments, env=env)
        if done.returncode:
            raise NoAnswer(f"`{os.path.basename(program)} {' '.join(arguments)}` failed; run it in / to see why")
        return done.stdout

    def run(
        self, program: str, *arguments: str, env: Mapping[str, str] | None = None, given: str = ""
    ) -> "subprocess.CompletedProcess[str]":
        """In a session of its own, so it has no terminal to ask on."""
        pipe, name = subprocess.PIPE, os.path.basename(program)
        try:
            process = subprocess.Popen(
                [program, *arguments],
                cwd="/",
                env={**self.env, **(env or {})},
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                errors="surrogateescape",
                start_new_session=True,
            )
        except OSError as error:
            raise NoAnswer(f"cannot run {program}: {error.strerror}") from None
        with process:
            try:
                output, errors = process.communicate(given, limits.ASKED_TOOL_SECONDS)
            except subprocess.TimeoutExpired:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                raise NoAnswer(f"{name} did not answer in {limits.ASKED_TOOL_SECONDS} seconds") from None
        return subprocess.CompletedProcess(name, process.returncode, output, errors)
