"""Removes, measures and opens up the folder trees of disks and images. It uses `find`, since Python's walks overflow
on deep ones.
"""

from pathlib import Path

from stockade.concurrency.threads import start_thread
from stockade.drivers.local import programs


def remove(tree: Path) -> None:
    _find(tree, "-delete")


def size_of(tree: Path) -> int:
    return sum(map(int, _find(tree, "!", "-type", "d", "-printf", r"%s\n").split()))


def open_to_the_agent(image: Path) -> None:
    """An image is built for a user of its own, often root, with tools in that home. And a sandbox may not set the
    set-gid bit, so `chmod` and `cp -a`, which keep it, would fail on a folder that has it."""
    _find(image, "-type", "d", "-perm", "-g=s", "-exec", "chmod", "g-s", "{}", "+")
    for home in (image / "root", image / "home"):
        if not home.is_symlink() and home.is_dir():
            _find(home, "-maxdepth", "0", "-exec", "chmod", "-R", "a+rX", "{}", "+")


def _find(tree: Path, *expression: str) -> str:
    def run() -> str:
        programs.pass_privileges_on()  # For folders that their owner may not enter.
        return programs.run(["find", str(tree), "-xdev", *expression])

    return start_thread(run).result()
