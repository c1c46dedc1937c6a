"""Drives the real `stockade` command, on an install of its own."""

import atexit
import functools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


@functools.cache
def _folder_with(program):
    """As pipx leaves it. With its whole environment on PATH, sandboxes might get that Python."""
    folder = Path(tempfile.mkdtemp(prefix="bin-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    folder.chmod(0o755)
    (folder / program.name).symlink_to(program.absolute())
    return folder


class Stockade:
    PROGRAM = Path(sys.executable).with_name("stockade")
    VARIABLES = {}  # noqa: RUF012 - For every install. A variant of the suite changes these two.

    def __init__(self, ca_file=None, env=None, program=None, home=None):
        self.program = Path(program or self.PROGRAM)
        self.home = Path(home or tempfile.mkdtemp(prefix="stockade-"))  # Short, as a Unix socket's path must be.
        self.env = {
            **os.environ,
            "PATH": f"{_folder_with(self.program)}{os.pathsep}{os.environ['PATH']}",
            "STOCKADE_HOME": str(self.home),
            **self.VARIABLES,
            **({"STOCKADE_EXTRA_CA": str(ca_file)} if ca_file else {}),
        }
        self.env = self._environment(env)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def __call__(self, *args, env=None, input=None, timeout=60, cwd=None, text=True):
        return subprocess.run(
            [self.program, *map(str, args)],
            env=self._environment(env),
            input=input,
            stdin=subprocess.DEVNULL if input is None else None,
            capture_output=True,
            timeout=timeout,
            cwd=cwd,
            text=text,
        )

    def ok(self, *args, **options):
        """The output of a command that must succeed."""
        result = self(*args, **options)
        assert result.returncode == 0, f"stockade {args} exited with {result.returncode}:\n{result.stderr}"
        return result.stdout

    def popen(self, *args, env=None, **options):
        """Start a command, by default with no input, and with its output and errors on text pipes."""
        pipe = subprocess.PIPE
        options = {"stdin": subprocess.DEVNULL, "stdout": pipe, "stderr": pipe, "text": True, **options}
        return subprocess.Popen([self.program, *map(str, args)], env=self._environment(env), **options)

    def json(self, *args, **options):
        return json.loads(self.ok(*args, *([] if "--json" in args else ["--json"]), **options))

    def audit(self, *filters):
        return [json.loads(line) for line in self.ok("audit", "--json", *filters).splitlines()]

    def sh(self, script, *run_options, **options):
        return self("run", "--rm", *run_options, "--", "sh", "-c", script, **options)

    def logs(self):
        file = self.home / "server.log"
        return file.read_text(errors="replace") if file.exists() else ""

    def close(self):
        """Delete every sandbox, stop the server and remove the home. Fails if the server logged a crash."""
        if not self.home.exists():
            return
        if any(self.home.iterdir()):
            self._shut_down()
        log = self.logs()
        # A mount that is left could lead to a workspace, whose files are not ours to remove.
        if f" {self.home}/" not in Path("/proc/self/mountinfo").read_text():
            subprocess.run(["chmod", "-Rf", "u+rwX", self.home / "folders"], check=False)  # An agent may close some.
            subprocess.run(["rm", "-rf", self.home], check=True)  # Of any depth.
        assert "Traceback" not in log, f"the server logged a traceback:\n{log}"
        assert "blocked the event loop" not in log, log

    def _shut_down(self):
        try:
            listing = self("sandbox", "list", "--json")  # Fails where a test keeps the server from starting.
            if listing.returncode == 0 and (sandboxes := json.loads(listing.stdout)):
                self.ok("sandbox", "delete", *(sandbox["name"] for sandbox in sandboxes))
        finally:
            self("server", "stop", "--force")

    def _environment(self, changes):
        """`self.env` with some changes; None removes a variable."""
        merged = {**self.env, **(changes or {})}
        return {name: str(value) for name, value in merged.items() if value is not None}
