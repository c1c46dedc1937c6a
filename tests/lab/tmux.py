"""A real terminal for one program: tmux, with a server and a socket of its own."""

import subprocess
import time
from pathlib import Path


class Tmux:
    def __init__(self, folder, env):
        self._command = ["tmux", "-u", "-f", "/dev/null", "-S", str(Path(folder) / "tmux.sock")]
        self._env = {name: str(value) for name, value in env.items() if name != "TMUX"}

    def __call__(self, *words):
        argv = [*self._command, *map(str, words)]
        return subprocess.run(argv, env=self._env, check=True, capture_output=True, text=True).stdout

    def start(self, argv, cwd, columns=120, rows=40):
        """The screen stays when the program ends, and shows `exit status N`."""
        script = '"$@"; echo "exit status $?"; exec sleep 600'
        self("new-session", "-d", "-x", columns, "-y", rows, "-c", cwd, "sh", "-c", script, "sh", *argv)

    def screen(self):
        return self("capture-pane", "-p", "-J")

    def wait_for(self, text, seconds=60):
        deadline = time.monotonic() + seconds
        while text not in (screen := self.screen()):
            assert time.monotonic() < deadline, f"{text!r} did not appear on this screen:\n{screen}"
            time.sleep(0.1)
        return screen

    def keys(self, *keys):
        """By tmux's names for them, such as Enter and C-c."""
        self("send-keys", *keys)

    def type(self, text):
        self("send-keys", "-l", text)

    def close(self):
        subprocess.run([*self._command, "kill-server"], env=self._env, capture_output=True, check=False)
