"""A user's folder on the host, and what that user does in it."""

import contextlib
import json
import os
import subprocess
import tempfile
from pathlib import Path

from lab.box import Box

REPOSITORY = """
git init -q -b main; git config user.name Dev; git config user.email dev@example.com
mkdir src; echo one > src/a.txt; echo two > src/b.txt; printf '.env\\nnode_modules\\n' > .gitignore
git add .; git commit -qm first
"""


class Project:
    """As root, it belongs to another user, whose shell `sh` is."""

    def __init__(self, stockade, owner=None):
        self.stockade = stockade
        self.owner = owner or ((os.getuid(), os.getgid()) if os.getuid() else (4321, 4322))
        self.base = Path(tempfile.mkdtemp(prefix="project-")).resolve()
        self.path = self.base / "my project"
        self.path.mkdir()
        for each in (self.base, self.path):
            os.chown(each, *self.owner)
        self._stack = contextlib.ExitStack()

    def close(self):
        self._stack.close()
        subprocess.run(["chmod", "-R", "u+rwX", self.base], check=False)
        subprocess.run(["rm", "-rf", self.base], check=True)

    def __truediv__(self, name):
        return self.path / name

    def sh(self, script, cwd=None):
        """The output of a script that must succeed."""
        who = {} if os.getuid() else {"user": self.owner[0], "group": self.owner[1], "extra_groups": []}
        env = {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": str(self.base), "LANG": "C.UTF-8"}
        done = subprocess.run(
            ["bash", "-ec", script],
            cwd=cwd or self.path,
            env=env,
            capture_output=True,
            text=True,
            errors="replace",
            **who,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def run(self, script, *options, **given):
        """One sandbox from its start to its deletion. The script must succeed."""
        result = self.stockade("run", "--rm", "--workspace", self.path, *options, "--", "bash", "-ec", script, **given)
        assert result.returncode == 0, result.stderr
        return result

    def box(self, *options, **given):
        return self._stack.enter_context(Box(self.stockade, "--workspace", self.path, *options, **given))

    def command(self, *arguments):
        return self.stockade("workspace", *arguments, cwd=self.path)

    def ok(self, *arguments):
        return self.stockade.ok("workspace", *arguments, cwd=self.path)

    def held(self, *arguments):
        """Each path's reason."""
        return {each["path"]: each["reason"] for each in json.loads(self.ok("diff", "--json", *arguments))}

    def files(self):
        """All that is outside `.git`, as it would matter to a program."""
        found = {}
        for path in self.path.rglob("*"):
            if ".git" not in path.relative_to(self.path).parts:
                content = os.readlink(path) if path.is_symlink() else path.read_bytes() if path.is_file() else None
                found[str(path.relative_to(self.path))] = path.lstat().st_mode, content
        return found

    def git_state(self):
        return self.sh("git for-each-ref; cat .git/HEAD; git ls-files --stage; git stash list; git status --short")
