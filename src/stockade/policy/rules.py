"""A parsed policy: its rules in order, each with its place in the file. `loader` makes it, and
`layers` evaluates it.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import ClassVar

from stockade.model.errors import InvalidInput
from stockade.model.record import Transport
from stockade.model.text import quoted
from stockade.policy.git import GitRule
from stockade.policy.models import ModelRule
from stockade.policy.operations import OperationRules
from stockade.policy.paths import PathPattern, RequestPath
from stockade.policy.patterns import HostPattern
from stockade.policy.rates import Rate

# A closed list, so that a misspelt method in a deny is an error and not a rule that never matches.
METHODS = frozenset(
    {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "CONNECT", "QUERY", "PURGE"}
    | {"PROPFIND", "PROPPATCH", "MKCOL", "COPY", "MOVE", "LOCK", "UNLOCK", "REPORT", "SEARCH", "ACL"}
    | {"MKACTIVITY", "MKCALENDAR", "CHECKOUT", "MERGE", "BIND", "REBIND", "UNBIND", "LINK", "UNLINK"}
)


@dataclass(frozen=True, slots=True)
class HttpRule:
    """One entry under `http:`, which allows, denies or asks about requests by method and path."""

    allows: bool
    methods: frozenset[str] | None  # None is every method.
    path: PathPattern
    where: str
    ask_seconds: float | None = None  # Set in an `ask`, which allows once a person does.
    is_quiet: bool = False
    rate: Rate | None = None

    @classmethod
    def parse(cls, text: str, *, allows: bool, where: str) -> "HttpRule":
        """Read `GET,POST /path` or `* /path`."""
        *words, path = text.split() or [""]
        if not words or any("/" in word for word in words):
            raise InvalidInput(f'{quoted(text)} is not methods and one path; write "GET /a/**" or "* /a/**"')
        methods = set(re.findall(r"[^,| ]+", " ".join(words).upper()))
        if methods == {"*"}:
            return cls(allows, None, PathPattern.parse(path), where)
        if not methods or not methods <= METHODS:
            unknown = quoted(min(methods - METHODS, default=""))
            raise InvalidInput(f"{unknown} is not an HTTP method; write GET, POST and the like, or * alone")
        if "GET" in methods:
            methods.add("HEAD")
        return cls(allows, frozenset(methods), PathPattern.parse(path), where)

    def matches(self, method: str, path: RequestPath) -> bool:
        if self.methods is not None and method not in self.methods:
            return False
        if self.allows and self.ask_seconds is None:
            return self.path.matches_literally(path)
        return self.path.matches_any_reading(path)

    @property
    def name(self) -> str:
        return f"{self.where} {self}"

    def covers(self, other: "HttpRule") -> bool:
        methods = self.methods is None or (other.methods is not None and other.methods <= self.methods)
        return methods and self.path.covers(other.path)

    def __str__(self) -> str:
        methods = self.methods or {"*"}
        shown = methods - {"HEAD"} if "GET" in methods else methods
        return f"{_verb(self)} {','.join(sorted(shown))} {self.path}"


@dataclass(frozen=True, slots=True)
class Rule:
    """One entry under `rules:`, with its host patterns, its verdict, and what applies to allowed connections."""

    allows: bool
    patterns: tuple[HostPattern, ...]
    where: str  # `policy.yaml:4`, or the option that made the rule.
    transport: Transport = Transport.UPSTREAM
    credentials: frozenset[str] = frozenset()
    http: tuple[HttpRule, ...] | None = None  # With no rules for requests of any kind, every request passes.
    from_option: bool = False
    any_bytes: bool = False
    git: tuple[GitRule, ...] | None = None
    ask_seconds: float | None = None
    allows_foreign_credentials: bool = False
    is_fallback: bool = False  # From `--secret`: it counts only for a host that no other rule allows on any port.
    is_quiet: bool = False  # A denial that is recorded, and left out of what the user is told.
    otherwise: str | None = None  # Of an added rule: the one that passes its other requests, with no `credentials`.
    models: tuple[ModelRule, ...] = ()
    operations: tuple[OperationRules, ...] = ()  # Its `graphql` and its `mcp`.
    rate: Rate | None = None
    asks_about_requests: bool = field(init=False, compare=False)

    def __post_init__(self) -> None:
        asks = any(each.ask_seconds for each in self.http or ())
        asks = asks or any(each.ask_seconds for listed in self.operations for each in listed.rules)
        object.__setattr__(self, "asks_about_requests", asks)

    @property
    def judges_bodies(self) -> bool:
        """Other than a push's, which is read under any rule."""
        return bool(self.models or self.operations)

    @property
    def judges_requests(self) -> bool:
        return self.http is not None or self.git is not None or self.judges_bodies

    def name(self, pattern: HostPattern) -> str:
        """The rule as decisions and warnings cite it, by the one pattern that concerns them."""
        place = self.where if self.from_option else f"{self.where} {_verb(self)}"
        return f"{place} {pattern}"


@dataclass(frozen=True, slots=True)
class Policy:
    """An ordered list of rules. The first that matches decides."""

    rules: tuple[Rule, ...]

    EMPTY: ClassVar["Policy"]

    @property
    def credentials(self) -> frozenset[str]:
        return frozenset(name for rule in self.rules for name in rule.credentials)

    def where_credential(self, name: str) -> str:
        """The place of the first rule that lists one of `credentials`."""
        for rule in self.rules:
            if name in rule.credentials:
                return rule.where
        raise KeyError(name)

    def allowing(self, patterns: Iterable[str], origin: str = "--allow", *, as_fallback: bool = False) -> "Policy":
        """This policy, followed by an allow rule for each pattern."""
        try:
            parsed = map(HostPattern.parse, patterns)
            added = [Rule(True, (each,), origin, from_option=True, is_fallback=as_fallback) for each in parsed]
        except InvalidInput as error:
            raise InvalidInput(f"{origin}: {error}") from None
        return Policy((*self.rules, *added))


Policy.EMPTY = Policy(())


def _verb(rule: Rule | HttpRule) -> str:
    return "deny" if not rule.allows else "allow" if rule.ask_seconds is None else "ask"
