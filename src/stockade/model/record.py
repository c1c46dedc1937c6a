"""The fields of an audit record. The proxy and the server write records, and the store chains them."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from msgspec.structs import replace

from stockade.model.facts import NO_FACTS, Facts


class Kind(StrEnum):
    """What a record is about."""

    DNS = "dns"
    CONNECT = "connect"
    HTTP = "http"
    USAGE = "usage"  # The tokens of one model call. It follows that call's own record, once they are known.
    LIFECYCLE = "lifecycle"
    ADMIN = "admin"


class Verdict(StrEnum):
    ALLOW = "allow"
    DENY = "deny"


class Reason(StrEnum):
    """Why a call was allowed or denied. Users see these words in records and in a denial's response."""

    RULE = "rule"
    NO_RULE = "no-rule"
    HTTP_RULE = "http-rule"
    UNKNOWN_PROTOCOL = "unknown-protocol"
    ADDRESS_GUARD = "address-guard"
    NAME_MISMATCH = "name-mismatch"
    NOT_UPSTREAM = "not-upstream"
    POLICY_UNRESOLVED = "policy-unresolved"
    UNAUTHENTICATED = "unauthenticated"
    INSECURE_CREDENTIAL = "insecure-credential"
    FOREIGN_CREDENTIAL = "foreign-credential"
    ORIGIN_TLS = "origin-tls"
    MALFORMED = "malformed"
    LIMIT = "limit"
    HALTED = "halted"
    APPROVAL = "approval"
    RATE = "rate"
    BUDGET = "budget"


class Transport(StrEnum):
    """How an allowed connection is carried: intercepted by the proxy (`upstream`), or relayed unread (`direct`)."""

    UPSTREAM = "upstream"
    DIRECT = "direct"


@dataclass(frozen=True, slots=True)
class Subject:
    """The sandbox that a record is about. Empty in a record that concerns none."""

    sandbox: str | None = None
    sandbox_id: str | None = None
    owner: str | None = None
    policy: str | None = None


class Event(NamedTuple):
    """What happened. A tuple, because one is made for every request and equal denials are folded by key."""

    kind: Kind
    verdict: Verdict
    reason: Reason
    host: str | None = None
    port: int | None = None
    method: str | None = None
    path: str | None = None
    status: int | None = None
    transport: Transport | None = None
    rule: str | None = None
    credentials: tuple[str, ...] = ()
    actor: str | None = None
    detail: str | None = None  # For people. It is printed and searched, and never parsed.
    action: str | None = None  # For lifecycle and admin records: `sandbox.create` and the like.
    facts: Facts | None = None

    def with_facts(self, **facts: Any) -> "Event":
        """With these fields of `Facts`, beside those that it has."""
        return self._replace(facts=replace(self.facts or NO_FACTS, **facts))
