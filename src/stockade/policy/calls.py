"""The values of an approval: the network call, the question that an `ask` rule raises about it, and the answer."""

import re
from dataclasses import dataclass, field
from enum import StrEnum

from stockade.model.errors import InvalidInput
from stockade.model.text import quoted
from stockade.policy.hosts import Host, join_port
from stockade.policy.paths import RequestPath

_METHOD = re.compile(r"[A-Z][A-Z_-]{0,31}")


@dataclass(frozen=True, slots=True)
class Call:
    """One network call: an HTTP request; without method and path, a connection; without a port too, a DNS lookup."""

    host: str
    port: int | None = None
    method: str | None = None
    path: str | None = None
    operation: str | None = None  # The one in its body that a `graphql` or `mcp` rule asks about.

    @classmethod
    def parse(cls, host: str, port: int | None, method: str | None = None, path: str | None = None) -> "Call":
        if port is not None and not 0 < port < 65536:
            raise InvalidInput(f"{port} is not a port; write a number from 1 to 65535")
        if method is None and path is None:
            return cls(Host.parse(host).text, port)
        if method is None or path is None or port is None:
            raise InvalidInput("a request needs a port, a method and a path; for a whole host, give no method or path")
        if not _METHOD.fullmatch(method.upper()):
            raise InvalidInput(f"{quoted(method)} is not an HTTP method; write GET, POST or the like")
        return cls(Host.parse(host).text, port, method.upper(), RequestPath.parse(path).raw)

    @property
    def place(self) -> str:
        return self.host if self.port is None else join_port(self.host, self.port)

    def __str__(self) -> str:
        line = f"{self.method} {self.place}{self.path}" if self.method else self.place
        return f"{line} [{self.operation}]" if self.operation else line


@dataclass(frozen=True, slots=True)
class RequestSummary:
    """What an approver is shown of a waiting request. Its texts are cut short, and secrets masked."""

    method: str
    path: str
    query: str | None
    headers: str  # One on each line.
    body: str | None
    body_size: int
    is_whole: bool  # False for a stream, of which more can follow the answer.
    identity: str  # Equal only for requests that are the same in every byte.

    @property
    def only_reads(self) -> bool:
        return self.method in ("GET", "HEAD") and not self.query and self.body is None and self.is_whole


@dataclass(frozen=True, slots=True)
class Question:
    """A call that needs approval, and the rule that says so. It stays equal when the rule moves to another line."""

    call: Call
    by_ceiling: bool
    rule: str = field(compare=False)
    seconds: float = field(compare=False)  # To answer in.


class Answer(StrEnum):
    """How a request for approval ended."""

    ONCE = "once"  # For the calls that are waiting.
    SANDBOX = "sandbox"
    DENY = "deny"
    NONE = "none"  # In time.
    TOO_MANY = "too-many"
