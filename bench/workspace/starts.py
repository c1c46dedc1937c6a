"""A folder's first sandbox and its later ones, beside `cp -a`."""

import contextlib
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import lab
from bench.processes import BenchError, output_of, settle
from bench.running import take_turns
from bench.workspace import checkout

LATER_STARTS = 3  # In each round.


class Starts(contextlib.ExitStack):
    """It removes no install until it is closed, since ext4 is slow to make files just after many were removed."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        self.figures: defaultdict[str, list[float]] = defaultdict(list)
        self.install: lab.Stockade
        self.twin: Path  # The latest result of `cp -a`.

    def round(self) -> None:
        """With an install that has never seen the folder, and whose server is warm."""
        if self.figures:
            self.install.ok("server", "stop")
        self.install = self.enter_context(lab.Stockade())
        self.twin = Path(tempfile.mkdtemp(), "twin")
        self.install.ok("run", "--rm", "--workspace", tempfile.mkdtemp(), "--", "true")
        trials = [("cp", self._copy), ("first", lambda: self._run("first", "--workspace", self.folder))]
        take_turns(dict(trials[:: -1 if len(self.figures["cp"]) % 2 else 1]), 1, rest)
        self.figures["disk"].append(int(output_of(["du", "-sk", str(self.install.home)]).split()[0]) * 1024)
        trials = [
            ("later", lambda: self._run("later", "--workspace", self.folder)),
            ("bare", lambda: self._run("bare")),
        ]
        take_turns(dict(trials), LATER_STARTS, rest)

    def _copy(self) -> None:
        began = time.perf_counter()
        checkout.copy(self.folder, self.twin)
        self.figures["cp"].append(time.perf_counter() - began)

    def _run(self, name: str, *options: object) -> None:
        began = time.perf_counter()
        with self.install.popen("run", "--rm", *options, "--", "echo") as command:
            command.stdout.readline()
            self.figures[name].append(time.perf_counter() - began)
            said = command.stderr.read()
        self.figures[f"{name} to exit"].append(time.perf_counter() - began)
        if command.returncode or said:
            raise BenchError(f"a sandbox exited with {command.returncode}: {said}")


def rest() -> None:
    """So that no trial pays for the writes of the one before, or meets a server that is still busy."""
    output_of(["sync", "--file-system", tempfile.gettempdir()])
    time.sleep(0.6)
    settle()
