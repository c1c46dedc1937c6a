"""Reads a sandbox's calls back from its audit records, for `policy learn` and `policy replay`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from stockade.model.push import Push
from stockade.model.record import Kind, Reason, Transport, Verdict
from stockade.policy.calls import Call
from stockade.policy.effective import ANY_BYTES
from stockade.policy.git import PUSH_PATH
from stockade.policy.trials import Trial


@dataclass(frozen=True, slots=True)
class Recorded:
    """One distinct call, with its recorded verdict and how often it was made."""

    trial: Trial
    allowed: bool
    reason: Reason
    transport: Transport | None
    credentials: frozenset[str]
    detail: str
    count: int

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> "Recorded":
        call, detail = Call(row["host"], row["port"], row["method"], row["path"]), row["detail"] or ""
        push = Push.in_record(detail) if (call.path or "").endswith(PUSH_PATH) else None
        return cls(
            Trial(call, push, detail == ANY_BYTES),
            row["verdict"] == Verdict.ALLOW,
            Reason(row["reason"]),
            row["transport"] and Transport(row["transport"]),
            frozenset(filter(None, (row["credentials"] or "").split(","))),
            detail,
            row["count"],
        )


def recorded_calls(rows: Iterable[Mapping[str, Any]]) -> list[Recorded]:
    """Without the lookups and connections that only led up to another call, and without notes of failures."""
    rows = list(rows)
    unresolved = {row["host"] for row in rows if (row["detail"] or "").startswith("origin-unresolved")}
    connected = {row["host"] for row in rows if row["kind"] != Kind.DNS}
    requested = {(row["host"], row["port"]) for row in rows if row["kind"] == Kind.HTTP}

    def is_a_call(row: Mapping[str, Any]) -> bool:
        if row["verdict"] == Verdict.DENY or row["kind"] == Kind.HTTP:
            return True
        if row["kind"] == Kind.DNS:
            return row["host"] not in connected and row["host"] not in unresolved and row["reason"] != Reason.APPROVAL
        if row["transport"] == Transport.DIRECT:
            return row["detail"] in (None, ANY_BYTES)
        return (row["host"], row["port"]) not in requested and row["reason"] != Reason.APPROVAL

    return [Recorded.of(row) for row in rows if is_a_call(row)]
