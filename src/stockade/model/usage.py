"""Tokens that model calls have used, and the budgets that bound them."""

import re
from dataclasses import dataclass

from stockade.model.errors import InvalidInput

_BUDGET = re.compile(r"(\d{1,3}(?:[,_ ]\d{3}){1,4}|\d{1,15})(?:(?:\.(\d{1,3}))? ?([km]))? ?(?:tokens?)?", re.I | re.A)


@dataclass(frozen=True, slots=True)
class TokenUsage:
    """Of one call, or the sum of several."""

    input: int = 0  # All of the prompt, from the provider's cache or not.
    output: int = 0  # With the model's reasoning.
    cached: int = 0  # The part of `input` that was read from the cache.
    estimated: int = 0  # The part of the total that no provider reported.
    calls: int = 0

    @property
    def total(self) -> int:
        return self.input + self.output

    def __add__(self, other: "TokenUsage") -> "TokenUsage":
        return TokenUsage(
            self.input + other.input,
            self.output + other.output,
            self.cached + other.cached,
            self.estimated + other.estimated,
            self.calls + other.calls,
        )

    def __sub__(self, other: "TokenUsage") -> "TokenUsage":
        return self + TokenUsage(-other.input, -other.output, -other.cached, -other.estimated, -other.calls)

    def summary(self, in_all: "TokenUsage", budget: int | None) -> str:
        """The line at a command's end. `in_all` is its sandbox's."""
        line = f"{self.calls:,} model call{'s' * (self.calls != 1)} used {self}"
        return line if budget is None else f"{line}; {max(budget - in_all.total, 0):,} of {budget:,} are left"

    def __str__(self) -> str:
        cached, estimated = f" ({self.cached:,} cached)", f", of which {self.estimated:,} estimated"
        parts = f"{self.input:,} in{cached * bool(self.cached)}, {self.output:,} out"
        return f"{self.total:,} tokens: {parts}{estimated * bool(self.estimated)}"


NO_USAGE = TokenUsage()


def parse_budget(text: str, what: str) -> int:
    """Tokens, from `2000000 tokens`, `2,000,000` or `1.5M`."""
    if found := _BUDGET.fullmatch(text.strip()):
        whole, fraction, unit = re.sub(r"\D", "", found[1]), found[2] or "", (found[3] or "").lower()
        if tokens := int(whole + fraction) * {"": 1, "k": 1000, "m": 1000_000}[unit] // int("1" + "0" * len(fraction)):
            return tokens
    raise InvalidInput(f"{what}: {text[:40]!a} is not a number of tokens above 0; write one like 2000000 tokens, or 2M")
