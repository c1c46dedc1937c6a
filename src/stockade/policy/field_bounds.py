"""The `arguments`, `fields` and `lookup` of a `graphql` entry, which bound what a root field is given and selects."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase

from stockade.model import limits
from stockade.model.bodies import Selection
from stockade.model.errors import InvalidInput
from stockade.model.text import quoted
from stockade.policy.git import option_pattern

_BRACES = re.compile(r"\{([^{}]*)\}")
_PATH = re.compile(r"(?:\w+\.)*(?:\w+|\*)", re.ASCII)


@dataclass(frozen=True, slots=True)
class Lookup:
    """A query that the proxy puts to the server first, for an id that does not tell what it belongs to."""

    argument: str
    query: str  # It gets the argument as `$value`...
    equals: tuple[str, ...]  # ...and each value in its answer must be one of these.
    value: str = ""  # Set in a decision, as is the next.
    rule: str = ""


@dataclass(frozen=True, slots=True)
class FieldBounds:
    """What a root field must keep to, for its entry to allow it."""

    arguments: tuple[tuple[str, tuple[str, ...]], ...] = ()  # Each must be given, with a value that a pattern matches.
    fields: frozenset[str] | None = None
    lookup: Lookup | None = None

    def objection(self, selection: Selection) -> str | None:
        """It follows `allows query NAME`."""
        given = dict(selection.arguments)
        for name, patterns in self.arguments:
            if name not in given or not any(fnmatchcase(given[name], option_pattern(each)) for each in patterns):
                return f"only if {name} is {' or '.join(patterns)}"
        if self.lookup is not None and self.lookup.argument not in given:
            return f"only with one plain value for {self.lookup.argument}"
        if self.fields is None:
            return None
        if selection.fields is None:
            return "only with fewer fields in one request"
        for path in selection.fields:
            if path not in self.fields and "".join(path.rpartition(".")[:2]) + "*" not in self.fields:
                return f"only without the field {path}"
        return None

    @property
    def meaning(self) -> list[object]:
        return [sorted(self.arguments), None if self.fields is None else sorted(self.fields), repr(self.lookup)]


def argument_name(text: str) -> str:
    if not _PATH.fullmatch(text) or "*" in text:
        raise InvalidInput(f"{quoted(text)} is not an argument's name; write one like owner, or input.title")
    return text


def field_paths(text: str) -> set[str]:
    """`a.{b,c.*}` stands for `a.b` and `a.c.*`. An empty choice, as in `{,a}.b`, leaves its step out."""
    if len(text) > limits.FIELD_PATTERN:
        raise InvalidInput(f"{quoted(text)} has over {limits.FIELD_PATTERN} characters; split it into several")
    found, pending, steps = set[str](), [text.replace(" ", "")], 0
    while pending:
        if (steps := steps + 1) > limits.FIELD_PATTERN:
            raise InvalidInput(f"{quoted(text)} stands for too many fields; split it into several")
        if braces := _BRACES.search(each := pending.pop()):
            pending += [each[: braces.start()] + choice + each[braces.end() :] for choice in braces[1].split(",")]
        elif _PATH.fullmatch(path := ".".join(filter(None, each.split(".")))):
            found.add(path)
        else:
            raise InvalidInput(f'{quoted(text)} is not a path of fields; write one like owner.login, or "{{a,b}}.*"')
    return found
