"""Puts results into the manual, between the comments `<!-- NAME -->` and `<!-- /NAME -->`."""

import argparse
import os
import platform
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from bench.processes import BenchError

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs" / "internals" / "performance.md"
README = ROOT / "README.md"
MISSED = "MISSED"
_VERDICT = re.compile(r" \[target: [^]]*\]")


def add_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--write", action="store_true", help="put the results into docs/internals/performance.md")


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = f"{len(os.sched_getaffinity(0))} cores ({model[1] if model else platform.machine()})"
    return f"{cores}, Linux {platform.release().partition('-')[0]}, Python {platform.python_version()}"


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(["| " + " | ".join(heads) + " |", "|---" * len(heads) + "|", *map(_row, rows)])


def verdict(target: str, met: bool) -> str:
    """To follow a figure. It is printed, and left out of the manual."""
    return f" [target: {target}, {'met' if met else MISSED}]"


def write(name: str, text: str, file: Path = PAGE) -> None:
    before, opening, rest = file.read_text().partition(f"<!-- {name} -->\n")
    _, closing, after = rest.partition(f"<!-- /{name} -->\n")
    if not closing:
        raise BenchError(f"{file} has no place for these results: add the lines <!-- {name} --> and <!-- /{name} -->")
    file.write_text(f"{before}{opening}{_VERDICT.sub('', text)}\n{closing}{after}")


def _row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(cells) + " |"
