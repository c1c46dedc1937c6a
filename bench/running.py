"""What every benchmark does: take turns, report, and exit with 1 if a target is missed."""

import argparse
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn, TypeVar

import lab
from bench import page
from bench.processes import BenchError

T = TypeVar("T")


def in_turn(names: list[str], number: int) -> list[str]:
    """Each round begins with another contender, so that drift falls on all alike."""
    first = number % len(names) if names else 0
    return names[first:] + names[:first]


def take_turns(trials: Mapping[str, Callable[[], T]], rounds: int, before: Callable[[], object]) -> dict[str, list[T]]:
    results: dict[str, list[T]] = {name: [] for name in trials}
    for number in range(rounds):
        for name in in_turn(list(trials), number):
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
