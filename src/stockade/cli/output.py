"""Prints messages, tables, JSON and progress for all commands. Text from a sandbox is escaped for the terminal."""

import json
import os
import select
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TextIO

from stockade.model.text import printable

OWN_FAILURE = 125  # For the commands that pass on a program's exit status.


def say(message: str) -> None:
    try:
        for line in message.split("\n"):
            print(f"stockade: {printable(line)}", file=sys.stderr, flush=True)
    except OSError:  # A message that cannot be shown must not change the exit status.
        discard(sys.stderr)


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


def discard(stream: TextIO) -> None:
    """For a stream that has failed: Python would try to flush it again when it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def cell(value: object) -> str:
    if isinstance(value, Mapping):
        value = [f"{key}={each}" for key, each in value.items()]
    if isinstance(value, list | tuple):
        value = ",".join(map(str, value))
    return "-" if value in (None, "") else printable(str(value))


def print_rows(rows: Iterable[Sequence[object]], widths: list[int] | None = None) -> None:
    """`widths` only grows, so that rows printed later line up."""
    cells = [list(map(cell, row)) for row in rows]
    widths = [] if widths is None else widths
    for at, column in enumerate(zip(*cells, strict=True)):
        widths[at : at + 1] = [max([*widths[at : at + 1], *(min(len(each), 60) for each in column)])]
    for row in cells:
        print("  ".join(each.ljust(width) for each, width in zip(row, widths, strict=True)).rstrip())


def print_list(items: list[dict[str, Any]], as_json: bool, *columns: str) -> None:
    if as_json:
        return print_json(items)
    heads = [each.upper().replace("_", " ") for each in columns]
    print_rows([heads, *([_short(name, item[name]) for name in columns] for item in items)])


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def size(amount: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if amount < 1024:
            return f"{amount:.4g} {unit}"
        amount /= 1024
    return f"{amount:.4g} TiB"


def _short(column: str, value: Any) -> object:
    if column in ("created", "updated", "expires", "pulled", "time"):
        return f"{value[:19]}Z"
    if column in ("size", "used") and value is not None:
        return size(value)
    return value[:19] if column == "digest" else value


class Progress:
    """One line that is rewritten on a terminal. Elsewhere, a line for each step, and then every few seconds.

    A text that ends its line stays."""

    def __init__(self) -> None:
        self._count = 0

    def __enter__(self) -> "Progress":
        return self

    def __call__(self, text: str) -> None:
        if text.endswith("\n"):
            self.__exit__()
            self._count = 0
            return say(text[:-1])
        if sys.stderr.isatty():
            print(f"\r\x1b[Kstockade: {printable(text)}", end="", file=sys.stderr, flush=True)
        elif "downloaded" not in text or self._count % 10 == 1:
            say(text)
        self._count += 1

    def __exit__(self, *_: object) -> None:
        if self._count and sys.stderr.isatty():
            print(file=sys.stderr)
