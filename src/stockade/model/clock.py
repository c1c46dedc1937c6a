"""Timestamps, which are microseconds since 1970 in records and in the database, and their text for people."""

import time
from datetime import UTC, datetime, timedelta

from stockade.model.errors import InvalidInput
from stockade.model.quantities import parse_duration
from stockade.model.text import quoted

SECOND = 1_000_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def now() -> int:
    return time.time_ns() // 1000


def format_time(moment: int) -> str:
    """RFC 3339, in UTC."""
    return (_EPOCH + timedelta(microseconds=moment)).isoformat(timespec="microseconds")[:-6] + "Z"


def parse_time(text: str, what: str) -> int:
    """A date and time (in UTC unless it says otherwise), or how long ago."""
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        try:
            return now() - int(parse_duration(text, what, needs_unit=True) * SECOND)
        except InvalidInput:
            fix = "write one like 2026-01-31T09:00:00Z or 2026-01-31, or how long ago, like 10m"
            raise InvalidInput(f"{what}: {quoted(text)} is not a time; {fix}") from None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
