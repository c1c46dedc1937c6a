"""Reads a sandbox's calls back from its audit records, for `policy learn` and `policy replay`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from stockade.model.facts import Facts, facts_of
from stockade.model.record import Kind, Reason, Transport, Verdict
from stockade.policy.calls import Call
from stockade.policy.trials import Trial


@dataclass(frozen=True, slots=True)
class Recorded:
    """One distinct call, with its recorded verdict and how often it was made."""

    trial: Trial
    allowed: bool
    reason: Reason
    transport: Transport | None
    credentials: frozenset[str]
    facts: Facts
    count: int

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> "Recorded":
        call, facts = Call(row["host"], row["port"], row["method"], row["path"]), facts_of(row)
        return cls(
            Trial(call, None if facts.truncated else facts.push or facts.operations or facts.model, facts.tcp),
            row["verdict"] == Verdict.ALLOW,
            Reason(row["reason"]),
            row["transport"] and Transport(row["transport"]),
            frozenset(filter(None, (row["credentials"] or "").split(","))),
            facts,
            row["count"],
        )


def recorded_calls(rows: Iterable[Mapping[str, Any]]) -> list[Recorded]:
    """Without the lookups and connections that only led up to another call, and without notes of failures."""
    rows = [row for row in rows if row["kind"] != Kind.USAGE]
    unresolved = {row["host"] for row in rows if facts_of(row).failure == "origin-unresolved"}
    connected = {row["host"] for row in rows if row["kind"] != Kind.DNS}
    requested = {(row["host"], row["port"]) for row in rows if row["kind"] == Kind.HTTP}

    def is_a_call(row: Mapping[str, Any]) -> bool:
        if row["verdict"] == Verdict.DENY or row["kind"] == Kind.HTTP:
            return True
        if row["kind"] == Kind.DNS:
            return row["host"] not in connected and row["host"] not in unresolved and row["reason"] != Reason.APPROVAL
        if row["transport"] == Transport.DIRECT:
            return facts_of(row).failure is None
        return (row["host"], row["port"]) not in requested and row["reason"] != Reason.APPROVAL

    return [Recorded.of(row) for row in rows if is_a_call(row)]
