"""A rule's `rate`: how many calls it lets pass in any span of time."""

import re
from dataclasses import dataclass, field

from stockade.model import limits
from stockade.model.errors import InvalidInput
from stockade.model.text import quoted

_SPANS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400}
_SHORT = {"s": "second", "sec": "second", "m": "minute", "min": "minute", "h": "hour", "hr": "hour", "d": "day"}
_RATE = re.compile(r"(\d{1,9})(?: ?/ ?| per )([a-z]+?)s?", re.ASCII)


@dataclass(frozen=True, slots=True)
class Rate:
    """Each sandbox has its own count for it."""

    count: int
    span: str
    counted: str  # The rule's hosts and requests. So the count outlasts a change to other lines of the policy.
    where: str = field(compare=False)

    @classmethod
    def parse(cls, text: str, counted: str, where: str) -> "Rate":
        found = _RATE.fullmatch(text.strip().lower())
        if found is None or (span := _SHORT.get(found[2], found[2])) not in _SPANS or found[0].endswith("ms"):
            raise InvalidInput(f"{quoted(text)} is not a rate; write one like 5/second, 60/minute or 1000/day")
        if not 0 < int(found[1]) <= limits.RATE_MOST:
            raise InvalidInput(f"a rate counts from 1 to {limits.RATE_MOST:,} calls; choose another span, or `deny`")
        return cls(int(found[1]), span, counted, where)

    @property
    def seconds(self) -> int:
        return _SPANS[self.span]

    def __str__(self) -> str:
        return f"{self.count}/{self.span}"
