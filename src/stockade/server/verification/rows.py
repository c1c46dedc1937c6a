"""The results of `stockade verify`, which the API returns and the command prints."""

from dataclasses import dataclass
from typing import Literal

from stockade.model.text import printable


@dataclass(frozen=True, slots=True)
class Row:
    """Whether one guarantee holds."""

    guarantee: str
    status: Literal["pass", "warn", "fail"]  # `warn`: this install does not offer it, or it could not be tried.
    detail: str


def judged(guarantee: str, holds: str, faults: dict[str, object]) -> Row:
    """It fails if any of `faults` is true, and names those."""
    found = [printable(fault) for fault, is_so in faults.items() if is_so]
    return Row(guarantee, "fail", "; ".join(found)) if found else Row(guarantee, "pass", holds)
