"""A policy's `graphql:` and `mcp:` rules, which allow, deny or ask about the operations in a request's body."""

import re
import unicodedata
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property

from stockade.model.bodies import GRAPHQL_KINDS, METHOD, TOOL, Language, Operation, Selection
from stockade.model.errors import InvalidInput
from stockade.model.text import quoted
from stockade.policy.field_bounds import FieldBounds, Lookup
from stockade.policy.git import option_pattern
from stockade.policy.paths import PathPattern, RequestPath
from stockade.policy.rates import Rate

USUAL_PATHS = {
    Language.GRAPHQL: ("/graphql", "/api/graphql", "/v1/graphql"),
    Language.MCP: ("/mcp", "/api/mcp", "/v1/mcp", "/"),
}
HTTP_METHODS = {Language.GRAPHQL: ("GET", "POST"), Language.MCP: ("GET", "POST", "DELETE")}

# What a client of MCP needs before and around a tool's call. These pass unless a rule names them.
_HOUSEKEEPING = re.compile(
    r"initialize|ping|server/discover|subscriptions/listen|logging/setLevel|notifications/[\w/]+"
    r"|(?:tools|prompts|resources|resources/templates|tasks)/list|tasks/(?:get|result|cancel)"
)
_FIELD = re.compile(r"[\w*]+", re.ASCII)


def parse_operation(language: Language, text: str) -> Operation:
    """Reads `mutation createIssue`, `search_*` or `method resources/read`. In GraphQL, the kind `*` is any."""
    words = text.split()
    if language is Language.MCP:
        if len(words) == 2 and words[0].lower() in (METHOD, TOOL):
            return Operation(words[0].lower(), words[1])
        if len(words) == 1 and "," not in text:
            return Operation(TOOL, words[0])
        raise InvalidInput(f"{quoted(text)} is not one tool's name; write search_*, [one, other] or `method NAME`")
    kind, *names = ["*", "*"] if words == ["*"] else words or [""]
    if kind.lower() not in (*GRAPHQL_KINDS, "*") or len(names) != 1 or not _FIELD.fullmatch(names[0]):
        fix = "write `query *`, `mutation createIssue`, or a list of such"
        raise InvalidInput(f"{quoted(text)} is not an operation's type and one root field; {fix}")
    return Operation(kind.lower(), names[0])


def is_housekeeping(operation: Operation) -> bool:
    return operation.kind == METHOD and _HOUSEKEEPING.fullmatch(operation.name) is not None


@dataclass(frozen=True, slots=True)
class OperationRule:
    """One entry under `graphql:` or `mcp:`."""

    allows: bool
    pattern: Operation
    where: str
    ask_seconds: float | None = None
    is_quiet: bool = False
    rate: Rate | None = None
    bounds: FieldBounds | None = None  # Only in an `allow` under `graphql:`.

    def objection(self, selection: Selection | None) -> str | None:
        """A call that is judged again from its record has no selection."""
        return None if self.bounds is None or selection is None else self.bounds.objection(selection)

    def matches(self, operation: Operation) -> bool:
        """A deny and an ask are wider than an allow, since a server may find a name in any case."""
        if self.pattern.kind not in ("*", operation.kind):
            return False
        if self.allows and self.ask_seconds is None:
            return fnmatchcase(operation.name, option_pattern(self.pattern.name))
        return fnmatchcase(_folded(operation.name), option_pattern(_folded(self.pattern.name)))

    @property
    def name(self) -> str:
        return f"{self.where} {self}"

    def __str__(self) -> str:
        return f"{'deny' if not self.allows else 'allow' if self.ask_seconds is None else 'ask'} {self.pattern}"


@dataclass(frozen=True)
class OperationRules:
    """One rule's `graphql:` or `mcp:`, with the paths at which the server takes such requests."""

    language: Language
    rules: tuple[OperationRule, ...]
    paths: tuple[str, ...]

    def concerns(self, path: RequestPath) -> bool:
        """As wide as a deny. Rails also finds /graphql as /graphql.json."""
        return any(each.matches_any_reading(path) for each in self._loosely)

    def names(self, method: str, path: RequestPath) -> bool:
        return method in HTTP_METHODS[self.language] and any(each.matches_literally(path) for each in self._exactly)

    def first_for(self, operation: Operation, selection: Selection | None = None) -> OperationRule | None:
        return next((each for each in self.rules if each.matches(operation) and not each.objection(selection)), None)

    def lookup_for(self, operation: Operation, selection: Selection | None) -> Lookup | None:
        """That of the deciding entry. It also takes the answers of those next in line that look up the same."""
        found: Lookup | None = None
        for rule in (each for each in self.rules if each.matches(operation) and not each.objection(selection)):
            own = rule.bounds and rule.bounds.lookup
            if not own or selection is None or (found and (found.argument, found.query) != (own.argument, own.query)):
                break
            found = found or replace(own, equals=(), value=dict(selection.arguments)[own.argument], rule=rule.name)
            found = replace(found, equals=found.equals + own.equals)
        return found

    @cached_property
    def _exactly(self) -> tuple[PathPattern, ...]:
        stems = [each.rstrip("/") for each in self.paths]
        return tuple(PathPattern.parse(each) for stem in stems for each in (stem or "/", f"{stem}/"))

    @cached_property
    def _loosely(self) -> tuple[PathPattern, ...]:
        stems = [stem for each in self.paths if (stem := each.rstrip("/")) and not stem.endswith("*")]
        return (*self._exactly, *(PathPattern.parse(f"{each}.*") for each in stems))


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()
