"""What every benchmark does: take turns, report, and exit with 1 if a target is missed."""

import argparse
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn, TypeVar

import lab
from bench import page
from bench.processes import BenchError

T = TypeVar("T")


def take_turns(trials: Mapping[str, Callable[[], T]], rounds: int, before: Callable[[], object]) -> dict[str, list[T]]:
    """Each round begins with another contender, so that drift falls on all alike."""
    names = list(trials)
    results: dict[str, list[T]] = {name: [] for name in names}
    for number in range(rounds if names else 0):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            before()
            results[name].append(trials[name]())
    return results


def publish(
    name: str, arguments: argparse.Namespace, heads: Sequence[str], rows: Sequence[Sequence[str]], setting: str = ""
) -> int:
    """Returns the exit status."""
    print(text := f"{page.table(heads, rows)}\n\n{f'{setting} {page.machine()}'.strip()}.")
    if arguments.write:
        page.write(name, text)
    return int(page.MISSED in text)


def exit_with(main: Callable[[], int]) -> NoReturn:
    try:
        sys.exit(main())
    except (BenchError, lab.LabError) as error:
        sys.exit(f"bench: {error}")
