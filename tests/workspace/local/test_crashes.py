"""The host side alone, on real folders, ended at any of its calls to the system."""

import contextlib
import os
import random
import subprocess
import sys

import pytest

from lab.project import REPOSITORY, Project
from stockade.workspace import commands
from stockade.workspace.session import Session
from stockade.workspace.settings import Settings
from stockade.workspace.state.folder import FolderState

START = "echo old | tee gone to-folder to-link .envrc; mkdir -p to-file/d; echo old > to-file/d/f; git add .\n"
WORK = """
echo new > src/a.txt; rm -r gone to-folder to-link to-file; mkdir -p to-folder/d; echo new > to-folder/d/f
ln -s src/a.txt to-link; echo new > to-file; chmod +x src/b.txt; git add .; git commit -qm work; git branch other
echo new > .envrc
"""


def ends_after(calls, work):
    """In a process of its own. Returns how many calls it made, if it came to its end."""
    reading, writing = os.pipe()
    if not (pid := os.fork()):
        made = 0

        def count(_, event, function):
            nonlocal made
            is_system = event == "c_call" and function.__name__ in CHANGING
            if is_system and (made := made + 1) > calls:
                os._exit(0)

        try:
            sys.setprofile(count)
            work()
            sys.setprofile(None)
            os.write(writing, str(made).encode())
            os._exit(0)
        finally:
            os._exit(1)
    os.close(writing)
    with open(reading) as pipe:
        assert os.waitpid(pid, 0)[1] == 0
        return int(pipe.read() or 0)


CHANGING = set(
    "open write writelines flush rename unlink mkdir rmdir symlink link chmod fsync executemany fork_exec".split()
)


class Bench:
    """A repository, and a copy in which the work has been done."""

    def __init__(self, stack):
        self.project = project = stack.enter_context(
            contextlib.closing(Project(None, owner=(os.getuid(), os.getgid())))
        )
        project.sh(REPOSITORY + START + "git commit -qm start")
        self.before = self.host()
        self.state = FolderState(f"{project.base}/state")
        with contextlib.closing(self.state.begin("run", Settings(str(project.path), "box", lends=False))) as run:
            with Session(self.state, run) as session:
                session.open()
            self.copy = f"{run.copy}/files"
        subprocess.run(["bash", "-ec", WORK], cwd=self.copy, check=True)

    def host(self):
        return self.project.files(), self.project.git_state()

    def do(self, action):
        return commands.carry_out(self.state, action, None, [])


def is_whole(files, *states):
    """A draft may be left until the next step."""
    paths = [path for path in {*files, *states[0]} if ".stockade-" not in path]
    return all(any(files.get(path) == each.get(path) for each in states) for path in paths)


@pytest.mark.slow
@pytest.mark.parametrize("steps", [["release"], ["release", "apply"], ["release", "undo"]], ids=lambda steps: steps[-1])
def test_each_file_stays_whole_and_the_step_can_be_finished_and_undone(steps):
    def prepared():
        bench = Bench(stack)
        for step in steps[:-1]:
            bench.do(step)
        return bench

    with contextlib.ExitStack() as stack:
        bench = prepared()
        start = bench.host()
        total = ends_after(sys.maxsize, lambda bench=bench: bench.do(steps[-1]))
        end = bench.project.files()
        assert end != start[0]

    for calls in random.Random(1).sample(range(total), min(total, int(os.environ.get("CRASH_POINTS", 12)))):
        with contextlib.ExitStack() as stack:
            bench = prepared()
            ends_after(calls, lambda bench=bench: bench.do(steps[-1]))
            assert is_whole(bench.project.files(), start[0], end), calls

            is_undone = bench.do("log")["runs"][0]["undone"]
            if not is_undone:
                bench.do(steps[-1])
            assert bench.project.files() == end, calls
            bench.project.sh("git fsck --strict")
            if steps[-1] == "undo":
                bench.do("undo")
                assert bench.project.files() == start[0], calls
            assert bench.project.sh("git log --format=%s other") == "work\nstart\nfirst\n", calls
            assert (bench.do("undo")["kept"], bench.host()) == ([], bench.before), calls
