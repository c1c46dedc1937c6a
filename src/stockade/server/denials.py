"""What was denied while a command ran, and what would allow it."""

from dataclasses import dataclass
from typing import Any

from stockade.model.record import Reason
from stockade.policy.hosts import join_port


@dataclass(frozen=True, slots=True)
class Denial:
    call: str
    reason: str
    fix: str


def explain(records: list[dict[str, Any]]) -> list[Denial]:
    return list(dict.fromkeys(Denial(_call(record), record["reason"], _fix(record)) for record in records))


def _call(record: dict[str, Any]) -> str:
    host, port = record["host"], record["port"]
    if host is None:
        return "a lookup" if record["kind"] == "dns" else "a connection"
    place = host if port is None else join_port(host, port)
    return f"{record['method']} {place}{record['path']}" if record["method"] else str(place)


def _fix(record: dict[str, Any]) -> str:
    reason, rule, detail = record["reason"], record["rule"], record["detail"] or ""
    if detail.startswith("the ceiling policy"):
        return f"{detail}; an admin can change that with `stockade policy ceiling`"
    if record["kind"] == "dns" and (record["host"] or "").endswith((".in-addr.arpa", ".ip6.arpa")):
        return "a reverse lookup gets no answer under any rule, and programs seldom need one"
    if reason == Reason.NO_RULE:
        usual = record["port"] in (None, 80, 443) and ":" not in record["host"]
        pattern = record["host"] if usual or record["port"] is None else join_port(record["host"], record["port"])
        return f"to allow it, add --allow {pattern}"
    if reason == Reason.HTTP_RULE and "has no HTTP rule" in detail:
        return f"to allow it, add `- allow: {record['method']} {record['path']}` under `http:` of [{rule}]"
    if reason in (Reason.RULE, Reason.HTTP_RULE) and rule:
        return f"to allow it, remove or narrow [{rule}]"
    return str(detail)
