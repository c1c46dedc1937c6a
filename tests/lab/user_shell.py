"""A user's interactive shell in tmux, from which tests start, leave and return to commands."""

import shlex
import tempfile

from lab.tmux import Tmux
from lab.waiting import eventually

DETACH = "C-\\"


class UserShell(Tmux):
    def __init__(self, install, cwd, columns=120, rows=40):
        self._folder = tempfile.TemporaryDirectory(prefix="tmux-")  # Short, as a Unix socket's path must be.
        super().__init__(self._folder.name, {**install.env, "PS1": "host> "})
        self.start(["env", "PS1=host> ", "HISTFILE=", "bash", "--norc"], cwd, columns, rows)
        self.wait_for("host>")

    def run(self, *argv):
        """Its exit status then appears as `status N.`"""
        self.enter(f"clear; {shlex.join(map(str, argv))}; echo status $?.")

    def enter(self, line):
        self.type(line)
        self.keys("Enter")

    def modes(self):
        """Alternate screen, visible cursor, mouse and cursor keys, as tmux has them."""
        return self("display", "-p", "#{alternate_on} #{cursor_flag} #{mouse_any_flag} #{keypad_cursor_flag}").strip()

    def client(self):
        """The process id of what the shell runs."""
        pid = self("display", "-p", "#{pane_pid}").strip()
        for _ in range(2):
            pid = eventually(lambda pid=pid: _children(pid))[0]
        return int(pid)

    def close(self):
        super().close()
        self._folder.cleanup()


def _children(pid):
    with open(f"/proc/{pid}/task/{pid}/children") as file:
        return file.read().split()
