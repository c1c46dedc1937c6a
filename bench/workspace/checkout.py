"""The folder that is measured: a fresh clone's source and packed history, beside a large ignored file."""

import os
import random
import subprocess
from collections.abc import Iterator
from pathlib import Path

from bench.processes import BenchError, output_of

DATA, DATA_BYTES = "data.bin", 4 << 30
FILE_BYTES = 5000
FILES_IN_A_FOLDER = 20
TESTS = 200  # Each is a file, and imports a module of the source.


def make(folder: Path, files: int) -> Path:
    output_of(["git", "init", "--quiet", "--initial-branch=main", str(folder)])
    with subprocess.Popen(["git", "fast-import", "--quiet"], cwd=folder, stdin=subprocess.PIPE) as git:
        assert git.stdin is not None
        git.stdin.write(b"commit refs/heads/main\ncommitter Dev <dev@example.com> 1 +0000\ndata 0\n")
        for path, text in _sources(files):
            git.stdin.write(f"M 644 inline {path}\ndata {len(text)}\n{text}\n".encode())
    if git.returncode:
        raise BenchError("git could not make the repository")
    output_of(["git", "-C", str(folder), "reset", "--quiet", "--hard"])
    with open(folder / DATA, "wb") as data:
        os.posix_fallocate(data.fileno(), 0, DATA_BYTES)
    output_of(["git", "-C", str(folder), "status"])
    return folder


def copy(folder: Path, to: Path) -> None:
    """The yardstick: `cp -a` of all but the data."""
    to.mkdir()
    output_of(["cp", "-a", *(str(each) for each in folder.iterdir() if each.name != DATA), str(to)])


def _sources(files: int) -> Iterator[tuple[str, str]]:
    chance = random.Random(0)
    lines = [f"def f{each}(x): return x * {chance.getrandbits(30)} + {each}".ljust(49) + "\n" for each in range(1000)]
    yield ".gitignore", f"/{DATA}\n.venv\nnode_modules\n__pycache__\n"
    for number in range(files - TESTS - 1):
        folder = number // FILES_IN_A_FOLDER
        text = "".join(lines[(start := chance.randrange(900)) : start + FILE_BYTES // 50 - 1])
        path = f"src/p{folder // FILES_IN_A_FOLDER}/q{folder % FILES_IN_A_FOLDER}/m{number}"
        yield f"{path}.py", f"NUMBER = {number}".ljust(49) + f"\n{text}"
        if number < TESTS:
            test = f"from {path.replace('/', '.')} import NUMBER\ndef test(): assert NUMBER == {number}\n"
            yield f"tests/test_{number}.py", test
