"""What a request's body means: found by the proxy's inspectors, judged by a policy, and kept in the record."""

from dataclasses import dataclass, field
from enum import StrEnum

from msgspec import UNSET, UnsetType

from stockade.model.push import Push

TOOL, METHOD = "tool", "method"  # The kinds of MCP's operations.
GRAPHQL_KINDS = ("query", "mutation", "subscription")


class Language(StrEnum):
    """A protocol whose requests are lists of operations. Its value is its key in a rule."""

    GRAPHQL = "graphql"
    MCP = "mcp"


class Api(StrEnum):
    """A provider's model API, which other servers may offer too."""

    ANTHROPIC = "anthropic"
    OPENAI = "openai"
    GEMINI = "gemini"


@dataclass(frozen=True, slots=True, order=True)
class Operation:
    """A root field of a GraphQL operation, the call of an MCP tool, or another method of MCP's."""

    kind: str
    name: str

    def __str__(self) -> str:
        return self.name if self.kind == TOOL else f"{self.kind} {self.name}"


@dataclass(frozen=True, slots=True)
class Selection:
    """A GraphQL root field's arguments and the leaves beneath it, by dotted paths. No record holds them."""

    arguments: tuple[tuple[str, str], ...] = ()
    fields: tuple[str, ...] | None = ()  # None if they are too many to read.


@dataclass(frozen=True, slots=True)
class Operations:
    """All that one GraphQL or MCP request asks for, with repeats."""

    language: Language
    items: tuple[Operation, ...] = ()
    selections: tuple[Selection, ...] | UnsetType = field(default=UNSET, compare=False)  # GraphQL's, for each item.

    def __str__(self) -> str:
        return f"{self.language} {', '.join(map(str, dict.fromkeys(self.items)))}".rstrip()


@dataclass(frozen=True, slots=True)
class ModelCall:
    """A request to a model API. `tools` are what the provider would do itself, and not the agent's own."""

    api: Api
    models: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.api} {', '.join(self.models)}".rstrip() + (f" with {', '.join(self.tools)}" * bool(self.tools))


@dataclass(frozen=True, slots=True)
class NotReadYet:
    """Stands for the most harmless body that a request could have. What is refused with it is refused with any."""


NOT_READ_YET = NotReadYet()

BodyFacts = Push | Operations | ModelCall | NotReadYet
