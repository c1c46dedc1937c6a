"""Removes and measures the folder trees of disks and images. It uses `find`, since Python's walks overflow on deep
ones.
"""

from pathlib import Path

from stockade.concurrency.threads import start_thread
from stockade.drivers.local import programs


def remove(tree: Path) -> None:
    _find(tree, "-delete")


def size_of(tree: Path) -> int:
    return sum(map(int, _find(tree, "!", "-type", "d", "-printf", r"%s\n").split()))


def _find(tree: Path, *expression: str) -> str:
    def run() -> str:
        programs.pass_privileges_on()  # For folders that their owner may not enter.
        return programs.run(["find", str(tree), "-xdev", *expression])

    return start_thread(run).result()
